"""Resizing as OpenCV and Pillow do it: from an 8-bit picture to an 8-bit picture.

Their rounding is as large as a faint attack's whole change, so a score is the deployed one only if it is followed.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from art_od.core.batching import Size
from art_od.core.devices import sent
from art_od.estimators.resizing import resize

_OPENCV_SCALE = 2048  # Of its whole weights.


class Interpolation(NamedTuple):
    smooth: Callable[[Tensor, Size], Tensor]
    """For images in [0, 1], differentiably."""
    exact: Callable[[Tensor, Size], Tensor] | None = None
    """For 8-bit images, where that is more than rounding the result of `smooth`."""


def resize_picture(images: Tensor, size: Size, interpolation: str) -> Tensor:
    """An image on whole levels gets the library's own values, with the gradient of the unrounded filter."""
    smooth = INTERPOLATIONS[interpolation].smooth(images, size)
    # A few pixels mostly show that an attack's image lies between the levels. Asking would make a device wait.
    if images.shape[-2:] == size or (images.is_cpu and not _to_levels(images[..., ::16, ::16])[1].any()):
        return smooth
    levels, is_picture = _to_levels(images)
    with torch.no_grad():  # Not `detach`, which is switched off while some families run.
        rounding = (resize_levels(levels, size, interpolation) / 255 - smooth) * is_picture
    return smooth + rounding


def resize_levels(levels: Tensor, size: Size, interpolation: str) -> Tensor:
    """From 8 bits to 8 bits."""
    smooth, exact = INTERPOLATIONS[interpolation]
    if exact is not None:
        return exact(levels, size)
    return torch.cat([(255 * smooth(plane / 255, size)).round().byte() for plane in levels.split(1, 1)], 1)


@torch.no_grad()
def _to_levels(images: Tensor) -> tuple[Tensor, Tensor]:
    """The nearest 8-bit images, and for each whether it is the same image."""
    scaled = images * 255
    levels = scaled.round().clamp_(0, 255)
    # The CPU is four times as fast to make bytes from floats by way of shorts.
    return levels.short().byte(), scaled.sub_(levels).abs_().amax((1, 2, 3), keepdim=True) < 1e-4


def _cubic(images: Tensor, size: Size, *, antialias: bool) -> Tensor:
    return resize(images, size, antialias=antialias, mode="bicubic").clamp(0, 1)


def _area(images: Tensor, size: Size) -> Tensor:
    return _coverage(images.shape[-2], size[0], images) @ images @ _coverage(images.shape[-1], size[1], images).T


def _coverage(old: int, new: int, like: Tensor) -> Tensor:
    """(new, old): the share of each new pixel that each old one covers. Torch's `area` rounds these to whole pixels."""
    edges = torch.arange(new + 1, device=like.device, dtype=like.dtype)[:, None] * (old / new)
    covered = (edges - torch.arange(old, device=like.device)).clamp(0, 1).diff(dim=0)
    return covered / covered.sum(1, keepdim=True)


def _opencv_linear(levels: Tensor, size: Size) -> Tensor:
    """Its fixed-point arithmetic, which drops low bits between the two axes."""
    rows, row_weights = _opencv_taps(levels.shape[-2], size[0], levels.device, merges_edge=False)
    columns, column_weights = _opencv_taps(levels.shape[-1], size[1], levels.device, merges_edge=True)
    read = levels.index_select(2, rows)
    corners = read.gather(3, columns.expand(*read.shape[:3], -1)).int().mul_(column_weights)
    across = torch.add(*corners.chunk(2, 3)).bitwise_right_shift_(4)
    down = across.mul_(row_weights[:, None]).bitwise_right_shift_(16)
    return torch.add(*down.chunk(2, 2)).add_(2).bitwise_right_shift_(2).byte()  # 2 is half of what the shift drops.


@lru_cache(maxsize=256)
def _opencv_taps(old: int, new: int, device: torch.device, *, merges_edge: bool) -> tuple[Tensor, Tensor]:
    """Each (2 * new,): the first old pixel that each new one reads and then the second, and their whole weights."""
    centres = ((torch.arange(new, dtype=torch.float64) + 0.5) * (1 / (new / old)) - 0.5).float()
    if merges_edge:
        centres = centres.clamp(0, old - 1)
    first = centres.floor()
    places = torch.cat([first, first + 1]).long().clamp(0, old - 1)
    weights = (torch.cat([1 - (centres - first), centres - first]) * _OPENCV_SCALE).round().int()
    return sent(places, device), sent(weights, device)


def _pillow(levels: Tensor, size: Size, *, mode: str) -> Tensor:
    """Torch has it only on the CPU, so other devices work out the same whole numbers."""
    if levels.is_cpu:
        return interpolate(levels, tuple(size), mode=mode, antialias=True)
    for length in reversed(size):  # Rows first, each pass rounded to 8 bits.
        if levels.shape[-1] != length:
            places, weights, bits = _pillow_taps(levels.shape[-1], length, mode, levels.device)
            sums = (levels[..., places] * weights).sum(-1, dtype=torch.int32)
            levels = (sums + 2 ** (bits - 1)).div(2**bits, rounding_mode="floor").clamp(0, 255).byte()
        levels = levels.mT
    return levels


@lru_cache(maxsize=256)
def _pillow_taps(old: int, new: int, mode: str, device: torch.device) -> tuple[Tensor, Tensor, int]:
    """For each new pixel, the old ones that it reads and their whole weights, and the bits of their scale."""
    scale = old / new
    stretch = max(scale, 1)
    reach = stretch * (2 if mode == "bicubic" else 1)
    centres = (torch.arange(new, dtype=torch.float64)[:, None] + 0.5) * scale
    places = (centres - reach + 0.5).long().clamp(min=0) + torch.arange(2 * math.ceil(reach) + 1)
    x = ((places + 0.5 - centres) / stretch).abs()
    cubic = torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, -0.5 * (((x - 5) * x + 8) * x - 4)) * (x < 2)
    weights = (cubic if mode == "bicubic" else (1 - x).clamp(min=0)) * (places < old)
    weights /= weights.sum(1, keepdim=True)
    bits = next((bits for bits in range(22) if int(0.5 + weights.max() * 2 ** (bits + 1)) >= 2**15), 22)
    whole = (weights * 2**bits + weights.sign() / 2).int()
    return sent(places.clamp(max=old - 1), device), sent(whole, device), bits


INTERPOLATIONS = {
    "linear": Interpolation(partial(resize, antialias=False), _opencv_linear),
    "cubic": Interpolation(partial(_cubic, antialias=False)),
    "area": Interpolation(_area),
    "smooth": Interpolation(partial(resize, antialias=True), partial(_pillow, mode="bilinear")),
    "smooth-cubic": Interpolation(partial(_cubic, antialias=True), partial(_pillow, mode="bicubic")),
}
"""The first three are OpenCV's, and the others are Pillow's."""
