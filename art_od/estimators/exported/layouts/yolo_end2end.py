from torch import Tensor

from art_od.core.batching import Size
from art_od.core.detections import Detections
from art_od.estimators.exported.layouts.base import Layout, expect, rows_of, strides_for


class YoloEndToEnd(Layout):
    """YOLOv10, YOLO26 and Ultralytics' exports with NMS inside: rows of corners, score and label."""

    fit, pad, nms, confidence = "letterbox", 114.0, None, 0.25

    def decode(self, outputs: list[Tensor], size: Size) -> Detections:
        rows = outputs[0]
        expect(rows.ndim == 3 and len(rows) == 1 and rows.shape[2] >= 6, "(1, detections, 6)")
        return rows_of(rows[0, :, :4], rows[0, :, 4], rows[0, :, 5])

    def recognises(self, outputs: list[Tensor], size: Size) -> bool:
        rows = outputs[0][0]
        has_extras = self.metadata.get("task") in ("segment", "pose")
        is_in_shares = len(rows) and 0 < rows[:, :4].max() < 2
        return (rows.shape[1] == 6 or has_extras) and not is_in_shares and not strides_for(len(rows), size, anchors=3)
