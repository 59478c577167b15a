"""The IoU losses, for boxes (..., 4) that broadcast. torchvision's pick by a mask, which makes a device wait."""

import math

import torch
from torch import Tensor

_TINY = 1e-7


def area(boxes: Tensor) -> Tensor:
    width, height = _sides(boxes).clamp(min=0).unbind(-1)
    return width * height


def iou(first: Tensor, second: Tensor) -> Tensor:
    shared, union = _shared_and_union(first, second)
    return shared / (union + _TINY)


def _sides(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2]


def _shared_and_union(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    shared = area(torch.cat([first[..., :2].maximum(second[..., :2]), first[..., 2:].minimum(second[..., 2:])], -1))
    return shared, area(first) + area(second) - shared


def _hull(first: Tensor, second: Tensor) -> Tensor:
    return torch.cat([first[..., :2].minimum(second[..., :2]), first[..., 2:].maximum(second[..., 2:])], -1)


def _generalised(found: Tensor, wanted: Tensor) -> Tensor:
    hull = area(_hull(found, wanted))
    return 1 - iou(found, wanted) + (hull - _shared_and_union(found, wanted)[1]) / (hull + _TINY)


def _distance(found: Tensor, wanted: Tensor) -> Tensor:
    apart = (found[..., :2] + found[..., 2:] - wanted[..., :2] - wanted[..., 2:]) / 2
    return 1 - iou(found, wanted) + apart.square().sum(-1) / (_sides(_hull(found, wanted)).square().sum(-1) + _TINY)


def _complete(found: Tensor, wanted: Tensor) -> Tensor:
    ours, theirs = (torch.atan2(*_sides(each).clamp(min=_TINY).unbind(-1)) for each in (found, wanted))
    shape = 4 / math.pi**2 * (ours - theirs).square()
    return _distance(found, wanted) + shape * (shape / (1 - iou(found, wanted) + shape + _TINY)).detach()


IOU_LOSSES = {
    "iou": lambda found, wanted: 1 - iou(found, wanted),
    "giou": _generalised,
    "diou": _distance,
    "ciou": _complete,
}
