"""Corruptions: what weather, optics and compression do to a picture, with no attacker."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Final, Literal

from torch import Tensor
from torchvision.ops import box_area

from art_od.core.boxes import rescale
from art_od.core.detections import Detections
from art_od.core.errors import UsageError
from art_od.threats.base import Evidence, Threat
from art_od.threats.camera import distant_place

CORRUPTIONS = (
    *("gaussian_noise", "shot_noise", "impulse_noise"),
    *("defocus_blur", "glass_blur", "motion_blur", "zoom_blur"),
    *("snow", "frost", "fog", "brightness"),
    *("contrast", "elastic_transform", "pixelate", "jpeg_compression"),
)
"""Those of COCO-C (Michaelis et al., Benchmarking Robustness in Object Detection, 2019)."""
DISTANCE = "distance"
CAMERA = ("low_light", "rain", "glare", "soiling", DISTANCE)
GROUPS = {"all": CORRUPTIONS, "camera": CAMERA}
"""By the names that stand for several."""
SEVERITIES = (1, 2, 3, 4, 5)
MIXED: Final = "mixed"
"""In place of a severity: each image gets one of the five."""
Severity = int | Literal["mixed"] | None


def mixed_severity(corruption: str, draw: int) -> int:
    """For an image whose random number is `draw`. Over the kinds of a family, it gets each severity equally often."""
    kinds = (*CORRUPTIONS, *CAMERA)
    place = kinds.index(corruption) if corruption in kinds else 0
    return SEVERITIES[(draw + place) % len(SEVERITIES)]


def family_of(corruption: str) -> str:
    """Means are taken within a family, so that COCO-C's compare with published ones."""
    if corruption in CORRUPTIONS:
        return "COCO-C"
    return "camera" if corruption in CAMERA else "own"


@dataclass(frozen=True)
class CorruptionThreat(Threat):
    corruption: str
    severity: Severity
    """`None` for one that has a single strength."""

    kind = "corruption"

    def __post_init__(self) -> None:
        if self.severity not in (*SEVERITIES, MIXED, None):
            raise UsageError(f"a severity is a whole number from 1 to 5, not {self.severity}")

    @property
    def label(self) -> str:
        if self.severity == MIXED:
            return f"{self.corruption} at mixed severities"
        return self.corruption if self.severity is None else f"{self.corruption} at severity {self.severity}"

    def check(self, original: Tensor, changed: Tensor, evidence: Evidence) -> None:
        """It has no limit to break: the image is what the corruption makes of it."""

    def evidence(self, attack: Any, count: int) -> list[Evidence]:
        if self.severity != MIXED:
            return super().evidence(attack, count)
        return [{"severity": each} for each in attack.severities[-count:]]

    def moved(self, objects: Detections, size: Sequence[int], evidence: Evidence) -> Detections:
        """Each keeps its area in the clean image, so that a size group has the same objects before and after."""
        if self.corruption != DISTANCE or self.severity is None:
            return objects
        place = distant_place(size, evidence.get("severity", self.severity))
        corner = objects.boxes.new_tensor([place.left, place.top] * 2)
        area = box_area(objects.boxes) if objects.area is None else objects.area
        return replace(objects, boxes=corner + rescale(objects.boxes, size, (place.height, place.width)), area=area)

    def fields(self, sizes: Sequence[Sequence[int]]) -> dict[str, Any]:
        severity = None if self.severity == MIXED else self.severity
        return {"corruption": self.corruption, "severity": severity, "epsilon": None}


@dataclass(frozen=True)
class OwnCorruptionThreat(Threat):
    """Whatever a user's subclass of the corruption attack makes of the image. It has no name or severity."""

    made_by: str

    kind = "own-corruption"

    @property
    def label(self) -> str:
        return f"any change by {self.made_by}"

    def check(self, original: Tensor, changed: Tensor, evidence: Evidence) -> None:
        """It has no limit to break."""

    def fields(self, sizes: Sequence[Sequence[int]]) -> dict[str, Any]:
        return {"epsilon": None}
