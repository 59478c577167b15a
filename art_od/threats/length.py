"""A part of the L-inf threat: changes that are also short, in L2 or another norm."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from art_od.core.errors import ProtocolViolation
from art_od.threats.base import Evidence
from art_od.threats.linf import LInfThreat

_SLACK = 1.001  # For float32 sums over a whole image.


@dataclass(frozen=True)
class LengthThreat(LInfThreat):
    order: float
    radius: float | None
    """With values from 0 to 1. `None` is the L2 length of uniform noise within `levels`."""

    rounds_each_value = False

    @property
    def kind(self) -> str:  # type: ignore[override]
        return f"l{self.order:g}"

    @property
    def label(self) -> str:
        radius = "of uniform noise" if self.radius is None else f"{self.radius:g}"
        return f"L{self.order:g} {radius} within {super().label}"

    def check(self, original: Tensor, changed: Tensor, evidence: Evidence) -> None:
        super().check(original, changed, evidence)
        if not self._fits(changed.float() - original):
            raise ProtocolViolation(f"the attack's change is longer than {self.label}")

    def rounded(self, original: Tensor, changed: Tensor) -> Tensor:
        """Rounding can double a faint change, so this takes the largest multiple that still fits afterwards."""
        change = changed - original
        if self._fits(change.round()) or not self._fits(change):
            return super().rounded(original, changed)
        low, high = 0.0, 1.0
        for _ in range(16):
            middle = (low + high) / 2
            low, high = (middle, high) if self._fits((middle * change).round(), slack=1) else (low, middle)
        return super().rounded(original, original + (low * change).round())

    def _fits(self, change: Tensor, slack: float = _SLACK) -> bool:
        most = self.levels * math.sqrt(change.numel() / 3) if self.radius is None else 255 * self.radius
        return float(torch.linalg.vector_norm(change, self.order, dtype=torch.float64)) <= slack * most
