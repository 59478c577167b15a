"""Differentiable versions of the steps that frameworks run on pictures before the network."""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from art_od.core.batching import LARGE
from art_od.core.constants import constant
from art_od.core.devices import sent


def resize(images: Tensor, size: Sequence[int], *, antialias: bool, mode: str = "bilinear") -> Tensor:
    """Stretch to (height, width). Pillow's resizing is `antialias=True`, and OpenCV's is `False`."""
    if tuple(images.shape[-2:]) == tuple(size):
        return images
    if (
        images.shape[1] == 3 and math.prod(images.shape[-2:]) > LARGE
    ):  # The CPU's kernel for three channels copies them first.
        return resize(images.flatten(0, 1)[:, None], size, antialias=antialias, mode=mode).unflatten(0, (-1, 3))[
            :, :, 0
        ]
    # When enlarging, the bilinear filter is the same either way, and the plain one is faster.
    enlarging = mode == "bilinear" and size[0] >= images.shape[-2] and size[1] >= images.shape[-1]
    return interpolate(images, tuple(size), mode=mode, align_corners=False, antialias=antialias and not enlarging)


def resize_picture(levels: Tensor, size: Sequence[int], mode: str) -> Tensor:
    """Pillow's resizing of 8-bit images. Torch has it only on the CPU, so other devices get the same whole numbers."""
    if levels.is_cpu:
        return interpolate(levels, tuple(size), mode=mode, antialias=True)
    for length in reversed(size):  # Rows first, each pass rounded to 8 bits.
        if levels.shape[-1] != length:
            places, weights, bits = _taps(levels.shape[-1], length, mode, levels.device)
            sums = (levels[..., places] * weights).sum(-1, dtype=torch.int32)
            levels = (sums + 2 ** (bits - 1)).div(2**bits, rounding_mode="floor").clamp(0, 255).byte()
        levels = levels.mT
    return levels


@lru_cache(maxsize=256)
def _taps(old: int, new: int, mode: str, device: torch.device) -> tuple[Tensor, Tensor, int]:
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


def normalise(images: Tensor, mean: Sequence[float], std: Sequence[float]) -> Tensor:
    return (images - constant(mean, images).view(-1, 1, 1)) / constant(std, images).view(-1, 1, 1)
