import math

from torch import Tensor

from art_od.core.batching import Size
from art_od.estimators.capabilities import Candidates
from art_od.estimators.exported.layouts.base import Layout, corners, expect, strides_for


class YoloV8(Layout):
    """Ultralytics' YOLOv8 and later: columns of centre, size and class scores."""

    fit, pad, nms, confidence = "letterbox", 114.0, 0.7, 0.25

    def decode(self, outputs: list[Tensor], size: Size) -> Candidates:
        columns = outputs[0]
        expect(columns.ndim == 3, "(1, 4 + classes, boxes)")
        end = columns.shape[1] - mask_channels(outputs) - math.prod(self.metadata.get("kpt_shape") or [0])
        expect(end > 4, "(1, 4 + classes, boxes)")
        centres, sides, scores = columns[0, :end].T.split([2, 2, end - 4], 1)
        return Candidates.from_scores(corners(centres, sides), scores)

    def recognises(self, outputs: list[Tensor], size: Size) -> bool:
        return bool(strides_for(outputs[0].shape[2], size))


def mask_channels(outputs: list[Tensor]) -> int:
    """A segmenting YOLO gives its masks' prototypes second, and each box ends in a weight for each."""
    return outputs[1].shape[1] if len(outputs) == 2 and outputs[1].ndim == 4 else 0
