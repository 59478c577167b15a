from collections.abc import Mapping
from typing import Any

from torch import Tensor

from art_od.core.batching import Size
from art_od.estimators.capabilities import Candidates
from art_od.estimators.exported.layouts.base import Layout, are_final, corners, expect, has_a_box_a_cell, strides_for
from art_od.estimators.exported.layouts.yolov8 import mask_channels


class YoloV5(Layout):
    """YOLOv5, v6 and v7: rows of centre, size, objectness and class scores."""

    fit, pad, nms, confidence = "letterbox", 114.0, 0.65, 0.25

    def __init__(self, metadata: Mapping[str, Any] | None = None, classes: int | None = None) -> None:
        super().__init__(metadata, classes)
        self._is_v5 = "stride" in self.metadata  # The other two write no metadata.
        if self._is_v5:
            self.nms = 0.6

    def decode(self, outputs: list[Tensor], size: Size) -> Candidates:
        rows, end = outputs[0], outputs[0].shape[-1] - mask_channels(outputs)
        expect(rows.ndim == 3 and end > 5, "(1, boxes, 5 + classes)")
        centres, sides, objectness, classes = rows[0, :, :end].split([2, 2, 1, end - 5], 1)
        # YOLOv7 never trains the score of a single class. YOLOv6, which has no anchors, has its whole score there.
        has_anchors = len(strides_for(len(centres), size)) < 3
        scores = objectness if end == 6 and has_anchors and not self._is_v5 else objectness * classes
        return Candidates.from_scores(corners(centres, sides), scores, objectness[:, 0])

    def recognises(self, outputs: list[Tensor], size: Size) -> bool:
        rows = outputs[0][0]
        has_anchors = bool(strides_for(len(rows), size, anchors=3)) and not are_final(rows)
        # A YOLOX that decodes its boxes looks like YOLOv6, so the user is asked.
        return has_anchors or has_a_box_a_cell(rows, size)
