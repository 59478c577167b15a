"""No threat at all: that of a row with only clean scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from art_od.core.errors import ProtocolViolation
from art_od.threats.base import Evidence, Threat


@dataclass(frozen=True)
class Unchanged(Threat):
    kind = "unchanged"

    @property
    def label(self) -> str:
        return "no change"

    def check(self, original: Tensor, changed: Tensor, evidence: Evidence) -> None:
        if not torch.equal(original, changed):
            raise ProtocolViolation("the image was changed")

    def fields(self, sizes: Sequence[Sequence[int]]) -> dict[str, Any]:
        return {"epsilon": None}
