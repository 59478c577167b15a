"""Stripes, which blind many small networks to objects that no surrogate knows, such as faces."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from art_od.core.constants import constant

_SIDE = 640  # A period is in pixels of an image whose longer side is this.
_SHORTEST = 2.5  # Pixels.
_GREY = (1, 1, 1)
_RED_AND_CYAN = (1, -1, -1)
_MAGENTA_AND_GREEN = (1, -1, 1)


class Stripes(NamedTuple):
    period: float
    degrees: float
    """From upright."""
    colour: tuple[int, int, int]

    def signs(self, like: Tensor, longer_side: int) -> Tensor:
        """Shaped as the image `like`, (3, H, W), with values of 1 and -1."""
        period = max(self.period * longer_side / _SIDE, _SHORTEST)
        angle = math.radians(self.degrees)
        rows = torch.arange(like.shape[1], device=like.device)[:, None]
        columns = torch.arange(like.shape[2], device=like.device)
        phase = (columns * math.cos(angle) + rows * math.sin(angle)) / period
        return ((phase % 1 < 0.5) * 2.0 - 1) * constant(self.colour, like)[:, None, None]


STRIPES = (
    Stripes(5.3, 90, _GREY),
    Stripes(6.5, 45, _GREY),
    Stripes(20, 90, _RED_AND_CYAN),
    Stripes(8, 90, _GREY),
    Stripes(9, 90, _MAGENTA_AND_GREEN),
    Stripes(20, 45, _RED_AND_CYAN),
    Stripes(10.5, 90, _GREY),
)
"""Each hid the most faces of those that the earlier ones had left. Fine grey ones hide small objects."""
