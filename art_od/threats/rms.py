"""A bound on the size of the whole change. Unlike L-inf, it can go below one level, where detectors differ."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from art_od.core.errors import ProtocolViolation
from art_od.threats.base import Evidence, Threat, difference


@dataclass(frozen=True)
class RmsThreat(Threat):
    """One of its two terms is given."""

    rms: float | None = None
    """The root mean square of the change over all of an image's values, in levels."""
    l2: float | None = None
    """The change's length, for values from 0 to 1."""

    kind = "rms"

    @property
    def label(self) -> str:
        return f"L2 {self.l2:.10g}" if self.rms is None else f"RMS {self.rms:.10g}"

    def levels_for(self, values: int) -> float:
        """The largest RMS of an image with so many values."""
        return self.rms or 255 * (self.l2 or 0) / math.sqrt(values)

    def check(self, original: Tensor, changed: Tensor, evidence: Evidence) -> None:
        parts = difference(original, changed).flatten().split(2**22)  # A photograph's squares would fill gigabytes.
        squares = sum(int(part.int().square_().sum(dtype=torch.int64)) for part in parts)
        measured, most = math.sqrt(squares / original.numel()), self.levels_for(original.numel())
        if measured > most * (1 + 1e-9):
            raise ProtocolViolation(
                f"the attack broke the RMS bound: in 8 bits its change has {measured:.6g} levels of {most:.6g}"
            )

    def fields(self, sizes: Sequence[Sequence[int]]) -> dict[str, Any]:
        """A radius is one RMS only if all images have as many pixels."""
        bounds = {self.levels_for(3 * height * width) for height, width in sizes}
        return {"epsilon": None, "rms": bounds.pop() if len(bounds) == 1 else None, "l2_radius": self.l2}


def psnr_of(rms: float) -> float:
    return 20 * math.log10(255 / rms)
