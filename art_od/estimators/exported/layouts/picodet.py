from torch import Tensor

from art_od.core.batching import Size
from art_od.core.detections import Detections
from art_od.estimators.capabilities import Candidates
from art_od.estimators.exported.layouts.base import Layout, cells, expect, rows_of, strides_for
from art_od.estimators.exported.layouts.nanodet import boxes_around, joined_levels
from art_od.estimators.exported.preparation import IMAGENET


class PicoDet(Layout):
    """PaddleDetection's PicoDet: rows of label, score and corners; or, if exported without NMS, what NMS would take."""

    size, interpolation, nms, confidence = 320, "cubic", 0.6, 0.4
    mean, std = IMAGENET["mean"], IMAGENET["std"]

    def decode(self, outputs: list[Tensor], size: Size) -> Candidates | Detections:
        if len(outputs) == 8:
            scores, bins = joined_levels(outputs)
            places, strides = cells(size, strides_for(len(scores), size), scores)
            return Candidates.from_scores(boxes_around((places + 0.5) * strides, bins, strides), scores)
        first, *rest = sorted(outputs, key=lambda each: -each.ndim)
        if first.ndim == 2:
            expect(first.shape[1] == 6 and all(each.numel() == 1 for each in rest), "(detections, 6) and their count")
            return rows_of(first[:, 2:], first[:, 1], first[:, 0])
        is_pair = len(rest) == 1 and first.shape[::2] == (1, 4) and rest[0].shape[::2] == first.shape[:2]
        expect(is_pair, "(detections, 6) and their count, or (1, boxes, 4) and (1, classes, boxes)")
        return Candidates.from_scores(first[0], rest[0][0].T)
