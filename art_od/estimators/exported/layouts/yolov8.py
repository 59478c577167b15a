import math

from torch import Tensor

from art_od.core.batching import Size
from art_od.estimators.capabilities import Candidates
from art_od.estimators.exported.layouts.base import Layout, corners, expect, has_a_box_a_cell, strides_for
from art_od.estimators.exported.layouts.ultralytics import stated_layouts


class YoloV8(Layout):
    """Ultralytics' YOLOv8 and later: columns of centre, size and class scores."""

    fit, pad, nms, confidence = "letterbox", 114.0, 0.7, 0.25

    def decode(self, outputs: list[Tensor], size: Size) -> Candidates:
        # YOLOv9 gives its auxiliary head first.
        columns = outputs[1] if len(outputs) > 1 and outputs[1].shape == outputs[0].shape else outputs[0]
        expect(columns.ndim == 3, "(1, 4 + classes, boxes)")
        rows = columns[0] if _is_transposed(columns, size) else columns[0].T
        end = rows.shape[1] - mask_channels(outputs) - math.prod(self.metadata.get("kpt_shape") or [0])
        expect(end > 4, "(1, 4 + classes, boxes)")
        centres, sides, scores = rows[:, :end].split([2, 2, end - 4], 1)
        return Candidates.from_scores(corners(centres, sides), scores)

    def recognises(self, outputs: list[Tensor], size: Size) -> bool:
        columns = outputs[0]
        if len(outputs) > 1 and outputs[1].shape == (*columns.shape[:2], 4):  # A DETR's boxes follow its logits.
            return False
        return has_a_box_a_cell(columns[0], size) or bool(strides_for(columns.shape[2], size))

    def is_named_by_metadata(self) -> bool:
        return "yolov8" in stated_layouts(self.metadata)


def _is_transposed(columns: Tensor, size: Size) -> bool:
    return len(strides_for(columns.shape[1], size)) > 2 and not strides_for(columns.shape[2], size)


def mask_channels(outputs: list[Tensor]) -> int:
    """A segmenting YOLO gives its masks' prototypes second, and each box ends in a weight for each."""
    return outputs[1].shape[1] if len(outputs) == 2 and outputs[1].ndim == 4 else 0
