import torch
from torch import Tensor

from art_od.core.batching import Size
from art_od.estimators.capabilities import Candidates
from art_od.estimators.exported.layouts.base import Layout, expect, strides_for
from art_od.estimators.exported.layouts.yolox import boxes_of_cells

_SHAPES = "class, objectness, box and landmarks for each of three levels"


class YuNet(Layout):
    """YuNet, for faces: a class score, objectness, a raw box and landmarks for each of three levels."""

    fit, order, std, confidence, class_names = "top-left", "bgr", 1.0, 0.7, ("face",)

    def decode(self, outputs: list[Tensor], size: Size) -> Candidates:
        expect(len(outputs) == 12 and all(each.ndim == 3 for each in outputs), _SHAPES)
        levels = sorted((each[0] for each in outputs), key=len, reverse=True)
        scores, raw = ([each for each in levels if each.shape[1] == width] for width in (1, 4))
        expect(len(scores) == 6 and len(raw) == 3 and strides_for(sum(map(len, raw)), size), _SHAPES)
        product = torch.cat(scores[::2]) * torch.cat(scores[1::2])
        # OpenCV's FaceDetectorYN reports the root, whose slope at zero is infinite.
        return Candidates.from_scores(boxes_of_cells(torch.cat(raw), size), (product + 1e-20).sqrt())
