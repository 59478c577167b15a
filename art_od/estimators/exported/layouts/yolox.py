from torch import Tensor

from art_od.core.batching import Size
from art_od.estimators.capabilities import Candidates
from art_od.estimators.exported.layouts.base import Layout, are_decoded, cells, corners, expect, strides_for

_LARGEST_EXPONENT = 20


class YoloX(Layout):
    """YOLOX: a row for each cell, of offset, logarithm of the size, objectness and class scores."""

    fit, pad, order, std = "top-left", 114.0, "bgr", 1.0
    nms, every_label = 0.65, False

    def decode(self, outputs: list[Tensor], size: Size) -> Candidates:
        rows = outputs[0]
        expect(rows.ndim == 3 and rows.shape[2] > 5 and strides_for(rows.shape[1], size), "(1, cells, 5 + classes)")
        boxes = boxes_of_cells(rows[0, :, :4], size)
        return Candidates.from_scores(boxes, rows[0, :, 4:5] * rows[0, :, 5:], rows[0, :, 4])

    def recognises(self, outputs: list[Tensor], size: Size) -> bool:
        return len(outputs) == 1 and len(strides_for(outputs[0].shape[1], size)) > 1


def boxes_of_cells(raw: Tensor, size: Size) -> Tensor:
    places, strides = cells(size, strides_for(len(raw), size), raw)
    decoded = corners((raw[:, :2] + places) * strides, raw[:, 2:].clamp(max=_LARGEST_EXPONENT).exp() * strides)
    # With `decode_in_inference`, the file has done this already.
    return corners(raw[:, :2], raw[:, 2:]).where(are_decoded(raw[:, :2], size), decoded)
