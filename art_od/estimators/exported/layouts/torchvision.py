from torch import Tensor

from art_od.core.batching import Size
from art_od.core.detections import Detections
from art_od.estimators.exported.layouts.base import Layout, expect, rows_of


class Torchvision(Layout):
    """torchvision's detectors, which resize and normalise by themselves: boxes, labels and scores."""

    fit, interpolation, nms, confidence = "none", "smooth", None, 0.5

    def decode(self, outputs: list[Tensor], size: Size) -> Detections:
        shapes = "boxes (detections, 4), whole labels and scores"
        expect(len(outputs) >= 3 and outputs[0].shape[1:] == (4,), shapes)
        labels, scores = sorted(outputs[1:3], key=Tensor.is_floating_point)  # The families differ in their order.
        expect(labels.shape == scores.shape == outputs[0].shape[:1], shapes)
        return rows_of(outputs[0], scores, labels)
