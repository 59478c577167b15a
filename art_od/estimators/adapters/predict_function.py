"""A detector of which only the predictions can be seen, such as the client of a service."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from art_od.core.detections import Detections
from art_od.core.errors import UsageError, one_line
from art_od.estimators.capabilities import Pass
from art_od.estimators.detector import Detector

UNCOUNTED = tuple(str(label) for label in range(2048))
"""The class names of a detector whose number of labels is unknown: more than LVIS has."""

_FIELDS = ("boxes", "labels", "scores")


class OpaqueDetector(Detector):
    """A detector that has applied its own thresholds already, so that all that it reports is passed on."""

    score_threshold = -1.0
    max_detections = 2**31

    def parsed(self, results: Any, count: int) -> list[Detections]:
        """`results` for `count` images in ART's form, checked."""
        if not isinstance(results, list | tuple | np.ndarray):
            raise UsageError(f"{self.name} must return a list with a dict for each image, not {type(results).__name__}")
        if len(results) != count:
            raise UsageError(f"{self.name} returned {len(results)} results for {count} images")
        try:
            return [self._parsed(result) for result in results]
        except (TypeError, ValueError) as error:
            raise UsageError(f"{self.name} returned unusable detections: {one_line(error)}") from error

    def _parsed(self, result: Any) -> Detections:
        if not isinstance(result, Mapping) or any(result.get(field) is None for field in _FIELDS):
            raise UsageError("each image needs a dict with 'boxes', 'labels' and 'scores'")
        labels = result["labels"]
        labels = np.asarray(labels.detach().cpu() if isinstance(labels, torch.Tensor) else labels)
        if labels.dtype.kind not in "iuf" or (labels % 1 != 0).any():
            raise UsageError("labels must be whole numbers, which index class_names")
        if len(unnamed := labels[(labels < 0) | (labels >= len(self.class_names))]):
            raise UsageError(
                f"label {int(unnamed[0])} has no name in class_names, which covers 0 to {len(self.class_names) - 1}"
            )
        found = Detections.from_dict({field: result[field] for field in _FIELDS})
        if not ((found.scores >= 0) & (found.scores <= 1)).all():
            raise UsageError("scores must lie between 0 and 1")
        return found


class FunctionPass(Pass):
    def predictions(self) -> list[Detections]:
        detector = self.detector
        found = detector.parsed(detector.function(self.images.detach().cpu().numpy().copy()), len(self.images))
        check_pixels(found, self.size, detector.name)
        return found


def check_pixels(found: list[Detections], size: tuple[int, int], name: str) -> None:
    """Refuse boxes that cannot be corners in the pixels of an image of this size."""
    for boxes in (each.boxes for each in found if len(each)):
        sides = boxes[:, 2:] - boxes[:, :2]
        if (sides < 0).any():
            raise UsageError(f"{name} returned a box that ends before it starts; use x1, y1, x2, y2")
        # A box that is clipped to a line at the border says nothing about the unit.
        if boxes.max() <= 1.5 and (sides > 0).all() and min(size) >= 16:
            raise UsageError(f"{name} returned boxes as shares of the image; they must be in pixels")


class FunctionDetector(OpaqueDetector):
    pass_type = FunctionPass

    def __init__(self, function: Callable[[np.ndarray], Any], *, class_names: Sequence[str]) -> None:
        name = getattr(function, "__name__", type(function).__name__)
        super().__init__(nn.Module(), class_names=class_names, name=name)
        self.function = function
