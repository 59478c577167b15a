"""What every kind of threat has: a check, a label and a key."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from art_od.core.detections import Detections

Evidence = Mapping[str, Any]
"""What is stored of one attacked image, such as the view that it shows."""


@dataclass(frozen=True)
class Threat:
    """What an attack may change. Images here are (3, H, W), in 8-bit levels."""

    kind: ClassVar[str]
    rounds_each_value: ClassVar[bool] = True
    """Whether `rounded` is plain rounding, which can be done for a batch on its device."""

    @property
    def label(self) -> str:
        """For people. Different threats have different labels."""
        raise NotImplementedError

    def check(self, original: Tensor, changed: Tensor, evidence: Evidence) -> None:
        """Raise `ProtocolViolation` unless the 8-bit image `changed` is allowed."""
        raise NotImplementedError

    @property
    def key(self) -> dict[str, Any]:
        """For the store: `kinds.from_key` makes the threat again."""
        return {"kind": self.kind, **asdict(self)}

    def fields(self, sizes: Sequence[Sequence[int]]) -> dict[str, Any]:
        """What it adds to a row of `results.json`, whose images have these `sizes`."""
        return {}

    def compares_with(self, limit: Any) -> bool:
        """Whether a figure under this threat counts as one under the protocol's `limit` of the same kind."""
        return self == limit

    def rounded(self, original: Tensor, changed: Tensor) -> Tensor:
        """An attack's image in 8 bits. Truncating would turn 10 levels into 11."""
        return changed.round().clamp_(0, 255).to(torch.uint8)

    def evidence(self, attack: Any, count: int) -> list[Evidence]:
        """What `attack` must tell about each of the images that it has just made."""
        return [{}] * count

    def moved(self, objects: Detections, size: Sequence[int], evidence: Evidence) -> Detections:
        """Where the objects of the clean image are in the attacked one."""
        return objects


def difference(original: Tensor, changed: Tensor) -> Tensor:
    """The absolute one, without leaving 8 bits."""
    return torch.maximum(original, changed).sub_(torch.minimum(original, changed))


def changed_pixels(original: Tensor, changed: Tensor) -> int:
    return int((original != changed).any(0).count_nonzero())
