"""Patches: a share of the pixels may take any value."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from art_od.core.errors import ProtocolViolation
from art_od.threats.base import Evidence, Threat, changed_pixels


@dataclass(frozen=True)
class PatchThreat(Threat):
    share: float

    kind = "patch"

    def __post_init__(self) -> None:
        if not 0 <= self.share <= 1:
            raise ProtocolViolation(f"changed_share is a share of the pixels, from 0 to 1, and not {self.share!r}")

    @property
    def label(self) -> str:
        return f"patches on {100 * self.share:g} % of the pixels"

    def check(self, original: Tensor, changed: Tensor, evidence: Evidence) -> None:
        if (share := changed_pixels(original, changed) / original[0].numel()) > self.share + 1e-9:
            raise ProtocolViolation(f"the attack changed {share:.2%} of the pixels, and declared {self.share:.2%}")

    def fields(self, sizes: Sequence[Sequence[int]]) -> dict[str, Any]:
        return {"patch_share": 100 * self.share, "epsilon": None}

    def compares_with(self, limit: "PatchThreat") -> bool:
        return self.share <= limit.share + 1e-9
