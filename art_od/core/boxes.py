"""Box operations that torchvision lacks. Boxes are (..., 4) tensors of x1, y1, x2, y2; sizes are (height, width)."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.ops import box_convert

from art_od.core.constants import constant


def rescale(boxes: Tensor, source: Sequence[float], target: Sequence[float]) -> Tensor:
    """Boxes in an image of size `source`, moved to where they lie once it is stretched to `target`."""
    x, y = target[1] / source[1], target[0] / source[0]
    return boxes * constant([x, y, x, y], boxes)


def to_centre_form(boxes: Tensor, size: Sequence[float]) -> Tensor:
    """Pixel corners to centre x, centre y, width and height as shares of the image, as DETR and YOLO use them."""
    return box_convert(rescale(boxes, size, (1, 1)), "xyxy", "cxcywh")


def from_centre_form(boxes: Tensor, size: Sequence[float]) -> Tensor:
    """The inverse of `to_centre_form`."""
    return rescale(box_convert(boxes, "cxcywh", "xyxy"), (1, 1), size)


def enlarged(boxes: Tensor, factor: float) -> Tensor:
    """Each box scaled about its centre."""
    centres, halves = (boxes[..., :2] + boxes[..., 2:]) / 2, (boxes[..., 2:] - boxes[..., :2]) * factor / 2
    return torch.cat([centres - halves, centres + halves], -1)


def coverage(boxes: Tensor, size: Sequence[int], weights: Tensor | None = None) -> Tensor:
    """(H, W): for each pixel, the summed `weights` (by default 1) of the boxes (K, 4) that touch it."""
    rows, columns = (
        (ticks + 1 > boxes[:, axis, None]) & (ticks < boxes[:, axis + 2, None])
        for ticks, axis in ((torch.arange(size[0]).to(boxes), 1), (torch.arange(size[1]).to(boxes), 0))
    )
    return rows.T.float() @ (columns.float() if weights is None else columns * weights[:, None])
