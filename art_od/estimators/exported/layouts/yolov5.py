from torch import Tensor

from art_od.core.batching import Size
from art_od.estimators.capabilities import Candidates
from art_od.estimators.exported.layouts.base import Layout, corners, expect, strides_for
from art_od.estimators.exported.layouts.yolov8 import mask_channels


class YoloV5(Layout):
    """YOLOv5, v6 and v7: rows of centre, size, objectness and class scores."""

    fit, pad, nms, confidence = "letterbox", 114.0, 0.6, 0.25

    def decode(self, outputs: list[Tensor], size: Size) -> Candidates:
        rows, end = outputs[0], outputs[0].shape[-1] - mask_channels(outputs)
        expect(rows.ndim == 3 and end > 5, "(1, boxes, 5 + classes)")
        centres, sides, objectness, scores = rows[0, :, :end].split([2, 2, 1, end - 5], 1)
        return Candidates.from_scores(corners(centres, sides), objectness * scores, objectness[:, 0])

    def recognises(self, outputs: list[Tensor], size: Size) -> bool:
        # YOLOv6 has one box a cell. A YOLOX that decodes its boxes looks the same, so the user is asked.
        count, is_decoded = outputs[0].shape[1], bool(outputs[0][..., :2].mean() > min(size) / 4)
        return bool(strides_for(count, size, anchors=3)) or (is_decoded and len(strides_for(count, size)) > 2)
