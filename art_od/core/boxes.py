"""Box operations that torchvision lacks. Boxes are (..., 4) tensors of x1, y1, x2, y2; sizes are (height, width)."""

from collections.abc import Sequence

from torch import Tensor
from torchvision.ops import box_convert


def rescale(boxes: Tensor, source: Sequence[float], target: Sequence[float]) -> Tensor:
    """Boxes in an image of size `source`, moved to where they lie once it is stretched to `target`."""
    x, y = target[1] / source[1], target[0] / source[0]
    return boxes * boxes.new_tensor([x, y, x, y])


def to_centre_form(boxes: Tensor, size: Sequence[float]) -> Tensor:
    """Pixel corners to centre x, centre y, width and height as shares of the image, as DETR and YOLO use them."""
    return box_convert(rescale(boxes, size, (1, 1)), "xyxy", "cxcywh")


def from_centre_form(boxes: Tensor, size: Sequence[float]) -> Tensor:
    """The inverse of `to_centre_form`."""
    return rescale(box_convert(boxes, "cxcywh", "xyxy"), (1, 1), size)
