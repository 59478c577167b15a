"""Differentiable versions of the steps that frameworks run on pictures before the network."""

import math
from collections.abc import Sequence

from torch import Tensor
from torch.nn.functional import interpolate

from art_od.core.batching import LARGE
from art_od.core.constants import constant


def resize(images: Tensor, size: Sequence[int], *, antialias: bool, mode: str = "bilinear") -> Tensor:
    """Stretch to (height, width). Pillow's resizing is `antialias=True`, and OpenCV's is `False`."""
    if tuple(images.shape[-2:]) == tuple(size):
        return images
    if images.shape[1] == 3 and math.prod(images.shape[-2:]) > LARGE:
        # The CPU's kernel for three channels copies them first.
        planes = resize(images.flatten(0, 1)[:, None], size, antialias=antialias, mode=mode)
        return planes.unflatten(0, (-1, 3))[:, :, 0]
    # When enlarging, the bilinear filter is the same either way, and the plain one is faster.
    enlarging = mode == "bilinear" and size[0] >= images.shape[-2] and size[1] >= images.shape[-1]
    return interpolate(images, tuple(size), mode=mode, align_corners=False, antialias=antialias and not enlarging)


def normalise(images: Tensor, mean: Sequence[float], std: Sequence[float]) -> Tensor:
    return (images - constant(mean, images).view(-1, 1, 1)) / constant(std, images).view(-1, 1, 1)
