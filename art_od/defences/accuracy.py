"""Watching a detector's clean accuracy on held-out images while it is trained."""

import math

import torch

from art_od.core.classes import scored_as
from art_od.core.detections import Detections
from art_od.core.errors import UsageError
from art_od.datasets.base import Dataset
from art_od.estimators.detector import Detector
from art_od.metrics.accuracy_kept import accuracy_kept

_ONE_IN = 5
_MOST_IMAGES = 60


class AccuracyLost(UsageError):
    """No trained weights kept enough of the clean accuracy."""


def with_some_held_out(data: Dataset) -> tuple[Dataset, Dataset]:
    """The images to train on, and the last fifth, on which the weights are chosen."""
    if len(data) < 2:
        raise UsageError(f"{data.name}: it takes at least two images, since some are held out to check the accuracy")
    rest = len(data) - max(1, min(_MOST_IMAGES, len(data) // _ONE_IN))
    return data.select(range(rest)), data.select(range(rest, len(data)))


class AccuracyCheck:
    """`keep` is in percent. It raises if the original finds nothing in `images`, since nothing could then be lost."""

    def __init__(self, original: Detector, images: Dataset, keep: float, confidence: float) -> None:
        self.images = images
        self.keep = keep
        self.confidence = confidence
        self._table = scored_as(original.class_names, images.class_names) if images.annotated else None
        # With other names for its classes, it can still be held to its own detections.
        if self._table is not None and self._table.max() < 0:
            self._table = None
        self._truths = None if self._table is None else [sample.truth for sample in images if sample.truth is not None]
        self._original = self._found(original)
        if not self._kept(self._original):
            raise UsageError(
                f"{original.name} finds nothing in the {len(images)} images that are held out to check its accuracy; "
                "give more images, and let `art-od check` see whether it is loaded rightly"
            )

    def kept(self, detector: Detector) -> dict[str, float]:
        """By measure, in percent. One that the original lacks is left out."""
        try:
            return self._kept(self._found(detector))
        except UsageError:  # Its scores are NaN.
            return {"pooled AP50": 0}

    def _kept(self, found: list[Detections]) -> dict[str, float]:
        figures = accuracy_kept(self._truths, self._original, found, self.confidence)
        return {name: figure.value for name, figure in figures.items() if not math.isnan(figure.value)}

    @torch.no_grad()
    def _found(self, detector: Detector) -> list[Detections]:
        found = [detector.query(sample.image[None] / 255).predictions()[0].to("cpu") for sample in self.images]
        return found if self._table is None else [each.relabelled(self._table) for each in found]
