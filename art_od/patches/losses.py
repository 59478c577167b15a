"""Penalties that keep a patch printable. Each is a mean over `pixels` (3, S, S), so it does not depend on the size."""

import itertools

import torch
from torch import Tensor

# A stand-in for a measured gamut: printers reach neither full black, nor full white or saturation.
PRINTABLE = torch.tensor(list(itertools.product((0.15, 0.5, 0.85), repeat=3)))


def total_variation(pixels: Tensor, *, isotropic: bool = True) -> Tensor:
    down, across = pixels[:, 1:, :-1] - pixels[:, :-1, :-1], pixels[:, :-1, 1:] - pixels[:, :-1, :-1]
    return (down**2 + across**2 + 1e-12).sqrt().mean() if isotropic else (down.abs() + across.abs()).mean()


def non_printability(pixels: Tensor, palette: Tensor = PRINTABLE) -> Tensor:
    """The distance of each pixel to the nearest colour of `palette` (K, 3), summed and divided by the values."""
    colours, palette = pixels.flatten(1).T, palette.to(pixels)
    nearest = palette[torch.cdist(colours.detach(), palette).argmin(1)]
    return ((colours - nearest).square().sum(1) + 1e-12).sqrt().sum() / pixels.numel()


def intensity(pixels: Tensor) -> Tensor:
    """The squared distance from grey."""
    return (pixels - 0.5).square().mean()
