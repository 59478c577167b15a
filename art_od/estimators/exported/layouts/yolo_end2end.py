from torch import Tensor

from art_od.core.batching import Size
from art_od.core.detections import Detections
from art_od.estimators.exported.layouts.base import Layout, are_final, expect, rows_of
from art_od.estimators.exported.layouts.ultralytics import stated_layouts


class YoloEndToEnd(Layout):
    """YOLOv10, YOLO26, and exports of Ultralytics, YOLOv6 and YOLOv7 with NMS inside: a row for each detection."""

    fit, pad, nms, confidence = "letterbox", 114.0, None, 0.25

    def decode(self, outputs: list[Tensor], size: Size) -> Detections:
        rows = outputs[0]
        if rows.ndim == 2 and rows.shape[1] == 7:  # YOLOv7's start with the image's place in the batch.
            rows = rows[rows[:, 0] == 0]
            return rows_of(rows[:, 1:5], rows[:, 6], rows[:, 5])
        expect(rows.ndim == 3 and len(rows) == 1 and rows.shape[2] >= 6, "(1, detections, 6) or (detections, 7)")
        return rows_of(rows[0, :, :4], rows[0, :, 4], rows[0, :, 5])

    def recognises(self, outputs: list[Tensor], size: Size) -> bool:
        rows = outputs[0]
        if rows.ndim == 2:
            return bool((rows[:, 0] == rows[:, 0].round()).all()) and are_final(rows[:, [1, 2, 3, 4, 6, 5]])
        has_extras = self.metadata.get("task") in ("segment", "pose")
        return (rows.shape[2] == 6 or has_extras) and are_final(rows[0])

    def is_named_by_metadata(self) -> bool:
        return "yolo-end2end" in stated_layouts(self.metadata)
