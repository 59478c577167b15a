from torch import Tensor

from art_od.core.batching import Size
from art_od.core.boxes import rescale
from art_od.estimators.capabilities import Candidates
from art_od.estimators.exported.layouts.base import Layout, expect


class UltraFace(Layout):
    """Ultra-Light-Fast face detectors: a softmax of background and face, and corners as shares of the image."""

    size, mean, std, nms, confidence, class_names = (240, 320), 127.0, 128.0, 0.3, 0.7, ("face",)

    def decode(self, outputs: list[Tensor], size: Size) -> Candidates:
        shapes = sorted(each.shape[::2] for each in outputs)
        expect(shapes == [(1, 2), (1, 4)], "(1, boxes, 2) and (1, boxes, 4)")
        scores, boxes = sorted((each[0] for each in outputs), key=lambda each: each.shape[1])
        return Candidates.from_scores(rescale(boxes, (1, 1), size), scores[:, 1:])

    def recognises(self, outputs: list[Tensor], size: Size) -> bool:
        return all(each.shape[2] == 4 or (each.sum(2) - 1).abs().max() < 0.05 for each in outputs)
