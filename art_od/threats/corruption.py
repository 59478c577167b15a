"""Corruptions: what weather, optics and compression do to a picture, with no attacker."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from art_od.core.errors import UsageError, unknown_name
from art_od.threats.base import Evidence, Threat

CORRUPTIONS = (
    *("gaussian_noise", "shot_noise", "impulse_noise"),
    *("defocus_blur", "glass_blur", "motion_blur", "zoom_blur"),
    *("snow", "frost", "fog", "brightness"),
    *("contrast", "elastic_transform", "pixelate", "jpeg_compression"),
)
"""Those of COCO-C (Michaelis et al., Benchmarking Robustness in Object Detection, 2019)."""
SEVERITIES = (1, 2, 3, 4, 5)


@dataclass(frozen=True)
class CorruptionThreat(Threat):
    corruption: str
    severity: int

    kind = "corruption"

    def __post_init__(self) -> None:
        if self.corruption not in CORRUPTIONS:
            raise unknown_name("corruption", self.corruption, CORRUPTIONS)
        if self.severity not in SEVERITIES:
            raise UsageError(f"a severity is a whole number from 1 to 5, not {self.severity:g}")

    @property
    def label(self) -> str:
        return f"{self.corruption} at severity {self.severity}"

    def check(self, original: Tensor, changed: Tensor, evidence: Evidence) -> None:
        """It has no limit to break: the image is what the library makes of it."""

    def fields(self, sizes: Sequence[Sequence[int]]) -> dict[str, Any]:
        return {"corruption": self.corruption, "severity": self.severity, "epsilon": None}


@dataclass(frozen=True)
class OwnCorruptionThreat(Threat):
    """Whatever a user's subclass of the corruption attack makes of the image. It is none of COCO-C's."""

    made_by: str

    kind = "own-corruption"

    @property
    def label(self) -> str:
        return f"any change by {self.made_by}"

    def check(self, original: Tensor, changed: Tensor, evidence: Evidence) -> None:
        """It has no limit to break."""

    def fields(self, sizes: Sequence[Sequence[int]]) -> dict[str, Any]:
        return {"epsilon": None}
