"""Operators that pick values by index, rank or overlap. The gradient reaches the values that are picked."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torchvision.ops import box_convert, nms

from art_od.estimators.exported.onnx.operators.table import OPERATORS, operator

_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin", "mean": "mean"}


def _from_the_start(indices: Tensor, length: int) -> Tensor:
    return indices.long().where(indices >= 0, indices.long() + length)


def _one(value: Any) -> Any:
    return value[0] if isinstance(value, list) else value


OPERATORS |= {
    "NonZero": lambda x: x.nonzero().T,
    "GatherElements": lambda x, indices, axis=0: x.gather(axis, _from_the_start(indices, x.shape[axis])),
}


@operator("Gather")
def gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    axis %= x.ndim
    if not indices.ndim and not indices.is_cpu:  # Torch would wait for the device, to read it as a number.
        return gather(x, indices[None], axis).squeeze(axis)
    return x[(slice(None),) * axis + (indices.long(),)]


@operator("GatherND")
def gather_nd(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    batch = [
        torch.arange(side, device=x.device).view(-1, *[1] * (indices.ndim - 2 - axis))
        for axis, side in enumerate(x.shape[:batch_dims])
    ]
    return x[(*batch, *indices.long().unbind(-1))]


@operator("ScatterElements", "Scatter")
def scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, reduction: str = "none") -> Tensor:
    indices = _from_the_start(indices, x.shape[axis])
    if reduction == "none":
        return x.scatter(axis, indices, updates)
    return x.scatter_reduce(axis, indices, updates, _REDUCTIONS[reduction])


@operator("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, reduction: str = "none") -> Tensor:
    if reduction in ("none", "add"):
        return x.index_put(indices.long().unbind(-1), updates, accumulate=reduction == "add")
    places = torch.arange(x.numel(), device=x.device).view(x.shape)[indices.long().unbind(-1)]
    return scatter_elements(x.flatten(), places.flatten(), updates.flatten(), 0, reduction).view(x.shape)


@operator("TopK")
def top_k(x: Tensor, k: Any, axis: int = -1, largest: int = 1) -> list[Tensor]:
    # Of equal values, ONNX takes the first, which torch does not promise.
    indices = x.detach().argsort(dim=axis, descending=bool(largest), stable=True).narrow(axis, 0, _one(k))
    return [x.gather(axis, indices), indices]


def _position(find: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(x: Tensor, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        if select_last_index:
            return x.shape[axis] - 1 - find(x.flip(axis), axis, bool(keepdims))
        return find(x, axis, bool(keepdims))

    return run


OPERATORS |= {"ArgMax": _position(torch.argmax), "ArgMin": _position(torch.argmin)}


@operator("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_boxes_per_class: Any = 0,
    iou_threshold: Any = 0.0,
    score_threshold: Any = -torch.inf,
    center_point_box: int = 0,
    keeps_suppressed: bool = False,
) -> Tensor:
    """Rows of image, class and box.

    `keeps_suppressed` is art-od's: where a gradient is taken, the boxes that lose follow those that win, so that the
    graph goes on to gather the candidates. An attack must lower them too, or they take the winners' places.
    """
    keeps_suppressed &= scores.requires_grad
    boxes, scores = boxes.detach().cpu(), scores.detach().cpu()  # On a device, each class would wait for it.
    if center_point_box:
        boxes = box_convert(boxes, "cxcywh", "xyxy")
    boxes = torch.cat([boxes[..., :2].minimum(boxes[..., 2:]), boxes[..., :2].maximum(boxes[..., 2:])], -1)
    passes, rows = scores > _one(score_threshold), [torch.zeros(0, 3, dtype=torch.int64, device=boxes.device)]
    for image, label in passes.any(2).nonzero().tolist():
        own = scores[image, label]
        order = own.argsort(descending=True, stable=True)[: int(passes[image, label].sum())]
        kept = order[nms(boxes[image, order], own[order], _one(iou_threshold))]
        if keeps_suppressed:
            kept = torch.cat([kept, order[~torch.isin(order, kept)]])
        kept = kept[: _one(max_output_boxes_per_class)]
        rows.append(torch.stack([torch.full_like(kept, image), torch.full_like(kept, label), kept], 1))
    return torch.cat(rows)
