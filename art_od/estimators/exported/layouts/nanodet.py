import torch
from torch import Tensor

from art_od.core.batching import Size
from art_od.estimators.capabilities import Candidates
from art_od.estimators.exported.layouts.base import Layout, cells, expect, strides_for
from art_od.estimators.exported.preparation import IMAGENET

_SHAPES = "class scores and 32 bins of distances for each cell"
_BINS = 32


class NanoDet(Layout):
    """NanoDet and NanoDet-Plus: class scores, and a distribution over the distance to each side of the box."""

    size, fit, order, interpolation, nms, confidence = 320, "letterbox", "bgr", "area", 0.6, 0.35
    mean, std = IMAGENET["mean"][::-1], IMAGENET["std"][::-1]

    def decode(self, outputs: list[Tensor], size: Size) -> Candidates:
        if len(outputs) > 1:
            scores, bins = joined_levels(outputs)
        else:
            expect(outputs[0].ndim == 3 and outputs[0].shape[2] > _BINS, _SHAPES)
            scores, bins = outputs[0][0, :, :-_BINS], outputs[0][0, :, -_BINS:]
        strides = strides_for(len(scores), size)
        expect(strides, _SHAPES)
        places, steps = cells(size, strides, scores)
        is_plus = len(outputs) == 1 and len(strides) == 4  # It measures from a cell's corner.
        centres = places * steps + (0 if is_plus else (steps - 1) / 2)
        return Candidates.from_scores(boxes_around(centres, bins, steps), scores)

    def recognises(self, outputs: list[Tensor], size: Size) -> bool:
        # Unlike the scores that end a YOLO's rows, the bins are logits.
        return len(outputs) == 6 or (len(outputs) == 1 and bool(outputs[0][..., -_BINS:].min() < 0))


def joined_levels(outputs: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Scores and bins of all levels. Exports differ in their names and order, but a level's scores come first."""
    expect(all(each.ndim in (2, 3) for each in outputs), _SHAPES)
    levels = sorted((each.flatten(0, -2) for each in outputs), key=len, reverse=True)
    scores, bins = levels[::2], levels[1::2]
    expect(list(map(len, scores)) == list(map(len, bins)) and all(each.shape[1] % 4 == 0 for each in bins), _SHAPES)
    expect(bins[0].shape[1] >= _BINS, _SHAPES)
    return torch.cat(scores), torch.cat(bins)


def boxes_around(centres: Tensor, bins: Tensor, strides: Tensor) -> Tensor:
    shares = bins.unflatten(1, (4, -1)).softmax(2)
    distances = shares @ torch.arange(shares.shape[2], device=bins.device, dtype=bins.dtype) * strides
    return torch.cat([centres - distances[:, :2], centres + distances[:, 2:]], 1)
