"""The standard threat: every value may move a little."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from art_od.core.errors import ProtocolViolation
from art_od.threats.base import Evidence, Threat, difference


@dataclass(frozen=True)
class LInfThreat(Threat):
    levels: int

    kind = "linf"

    @property
    def label(self) -> str:
        return f"L-inf {self.levels}/255"

    def check(self, original: Tensor, changed: Tensor, evidence: Evidence) -> None:
        if (largest := int(difference(original, changed).max())) > self.levels:
            raise ProtocolViolation(
                f"the attack broke the L-inf bound: a pixel moved {largest} levels of {self.levels}"
            )

    def fields(self, sizes: Sequence[Sequence[int]]) -> dict[str, Any]:
        return {"epsilon": self.levels}
