from torch import Tensor

from art_od.core.batching import Size
from art_od.core.constants import constant
from art_od.estimators.capabilities import Candidates
from art_od.estimators.exported.layouts.base import Layout, cells, corners, expect

_STRIDE = 16


class FastestDet(Layout):
    """FastestDet: one map of objectness, raw box and class probabilities."""

    size, order, every_label, confidence = 352, "bgr", False, 0.65
    clips = False

    def decode(self, outputs: list[Tensor], size: Size) -> Candidates:
        maps, grid = outputs[0], tuple(side // _STRIDE for side in size)
        expect(len(outputs) == 1 and maps.shape[2:] == grid and maps.shape[1] > 5, "(1, 5 + classes, rows, columns)")
        objectness, offsets, sides, scores = maps[0].flatten(1).T.split([1, 2, 2, maps.shape[1] - 5], 1)
        places, _ = cells(size, [_STRIDE], maps)
        boxes = corners((places + offsets.tanh()) * _STRIDE, sides.sigmoid() * constant(size[::-1], maps))
        # A fractional power has an infinite slope at zero.
        return Candidates.from_scores(boxes, (objectness + 1e-20) ** 0.6 * (scores + 1e-20) ** 0.4, objectness[:, 0])
