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


def overlaps(regions: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """IoU, and the share of each box that lies in the region. Both broadcast, which torchvision's IoU does not."""
    shared, own = _shared_area(regions, boxes), _area(boxes[..., 2:] - boxes[..., :2]) + 1e-6
    return shared / (own + _area(regions[..., 2:] - regions[..., :2]) - shared), shared / own


def generalised_iou(first: Tensor, second: Tensor) -> Tensor:
    """Pair by pair. torchvision's picks by a mask, which makes a device wait."""
    shared = _shared_area(first, second)
    union = _area(first[..., 2:] - first[..., :2]) + _area(second[..., 2:] - second[..., :2]) - shared
    hull = _area(torch.maximum(first[..., 2:], second[..., 2:]) - torch.minimum(first[..., :2], second[..., :2]))
    return shared / (union + 1e-7) - (hull - union) / (hull + 1e-7)


def _shared_area(first: Tensor, second: Tensor) -> Tensor:
    return _area(torch.minimum(first[..., 2:], second[..., 2:]) - torch.maximum(first[..., :2], second[..., :2]))


def _area(sides: Tensor) -> Tensor:
    width, height = sides.clamp(min=0).unbind(-1)
    return width * height


def coverage(boxes: Tensor, size: Sequence[int], weights: Tensor | None = None) -> Tensor:
    """(H, W): for each pixel, the summed `weights` (by default 1) of the boxes (K, 4) that touch it."""
    rows, columns = (
        (ticks + 1 > boxes[:, axis, None]) & (ticks < boxes[:, axis + 2, None])
        for ticks, axis in zip((torch.arange(side, device=boxes.device) for side in size), (1, 0), strict=True)
    )
    return rows.T.float() @ (columns.float() if weights is None else columns * weights[:, None])
