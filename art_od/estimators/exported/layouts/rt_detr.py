from collections.abc import Mapping
from typing import Any

from torch import Tensor

from art_od.core.batching import Size
from art_od.core.boxes import from_centre_form
from art_od.core.detections import Detections
from art_od.estimators.capabilities import Candidates
from art_od.estimators.exported.layouts.base import Layout, expect, rows_of, strides_for
from art_od.estimators.exported.layouts.detr import has_logits, logits_and_boxes
from art_od.estimators.exported.layouts.ultralytics import stated_layouts


class RtDetr(Layout):
    """RT-DETR, D-FINE and other DETRs with a sigmoid a class, as their authors, transformers or Ultralytics export."""

    interpolation, nms = "smooth", None

    def __init__(self, metadata: Mapping[str, Any] | None = None, classes: int | None = None) -> None:
        super().__init__(metadata, classes)
        if self.is_named_by_metadata():  # Ultralytics resizes with OpenCV, and keeps each box's best label.
            self.interpolation = "linear"
            self.every_label = False

    def decode(self, outputs: list[Tensor], size: Size) -> Candidates | Detections:
        first = outputs[0]
        if _is_labels_boxes_and_scores(outputs):
            return rows_of(outputs[1][0], outputs[2][0], first[0])
        if not _is_ultralytics(outputs):
            logits, boxes = logits_and_boxes(outputs, size)
            return Candidates.from_sigmoid(boxes, logits)
        expect(first.ndim == 3 and first.shape[2] > 4, "(1, queries, 6), or (1, queries, classes) and (1, queries, 4)")
        boxes, rest = from_centre_form(first[0, :, :4], size), first[0, :, 4:]
        # Newer releases give a score and a label, and older ones a score for each class.
        if rest.shape[1] == 2 and (rest[:, 1] == rest[:, 1].round()).all():
            return rows_of(boxes, rest[:, 0], rest[:, 1])
        return Candidates.from_scores(boxes, rest)

    def recognises(self, outputs: list[Tensor], size: Size) -> bool:
        if _is_ultralytics(outputs):
            boxes = outputs[0][..., :4]
            return bool(0 <= boxes.min() < boxes.max() <= 1) and not _is_a_grid(outputs, size)
        return _is_labels_boxes_and_scores(outputs) or has_logits(outputs)

    def is_named_by_metadata(self) -> bool:
        return "rt-detr" in stated_layouts(self.metadata)


def _is_labels_boxes_and_scores(outputs: list[Tensor]) -> bool:
    return [each.ndim for each in outputs] == [2, 3, 2]


def _is_a_grid(outputs: list[Tensor], size: Size) -> bool:
    """A YOLO may give its boxes as shares too, but has a row, three rows or a column for each cell."""
    _, rows, columns = outputs[0].shape
    levels = strides_for(max(rows, columns), size) or strides_for(rows, size, anchors=3)
    return len(outputs) == 1 and len(levels) > 1


def _is_ultralytics(outputs: list[Tensor]) -> bool:
    """Its module in memory gives the decoder's layers too."""
    return len(outputs) == 1 or outputs[1].ndim == 4
