import torch
from torch import Tensor

from art_od.core.batching import Size
from art_od.estimators.capabilities import Candidates
from art_od.estimators.exported.layouts.base import Layout, cells, expect, strides_for
from art_od.estimators.exported.preparation import IMAGENET

_SHAPES = "class scores and 32 bins of distances for each cell"
_BINS = 32


class NanoDet(Layout):
    """NanoDet: class scores, and a distribution over the distance to each side of the box."""

    size, fit, order, nms, confidence = 320, "letterbox", "bgr", 0.6, 0.35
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
        centres = (places if _is_plus(outputs, size) else places + 0.5) * steps
        return Candidates.from_scores(boxes_around(centres, bins, steps), scores)

    def recognises(self, outputs: list[Tensor], size: Size) -> bool:
        return len(outputs) == 6 or (_ends_in_logits(outputs) and not _is_plus(outputs, size))


class NanoDetPlus(NanoDet):
    """NanoDet-Plus: NanoDet's outputs for four levels, joined, and measured from each cell's corner."""

    fit = "stretch"

    def recognises(self, outputs: list[Tensor], size: Size) -> bool:
        return _ends_in_logits(outputs) and _is_plus(outputs, size)


def _is_plus(outputs: list[Tensor], size: Size) -> bool:
    return len(outputs) == 1 and len(strides_for(outputs[0].shape[1], size)) == 4


def _ends_in_logits(outputs: list[Tensor]) -> bool:
    """The bins are logits, unlike the scores that end a YOLO's rows."""
    return len(outputs) == 1 and bool(outputs[0][..., -_BINS:].min() < 0)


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
