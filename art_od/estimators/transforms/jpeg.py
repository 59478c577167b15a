"""JPEG as Pillow writes it: YCbCr, colour at half the resolution, and rounded cosine coefficients of 8x8 blocks."""

import functools
import io
from dataclasses import dataclass

import torch
from PIL import Image
from scipy.fft import dct
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad

from art_od.core.constants import constant
from art_od.estimators.transforms.base import Rounding, affordable, softly_rounded

_TO_YCBCR = ((0.299, 0.587, 0.114), (-0.168736, -0.331264, 0.5), (0.5, -0.418688, -0.081312))
_TO_RGB = ((1, 0, 1.402), (1, -0.344136, -0.714136), (1, 1.772, 0))
_COSINES = tuple(dct(torch.eye(8).numpy(), axis=0, norm="ortho").flatten().tolist())
_ROUNDS = 2
_NEAR = 2.5  # A coefficient this far from its boundary draws a quarter as much as one that lies on it.

Planes = tuple[Tensor, Tensor]
"""Brightness (N, 1, H, W) and colour (N, 2, H / 2, W / 2), in levels around zero. Both sides are multiples of 8."""


@dataclass(frozen=True)
class Jpeg(Rounding):
    quality: int

    @property
    def largest_rms(self) -> float:
        return 1  # A round moves a value by one level.

    def stand_in(self, images: Tensor, result: Tensor) -> Tensor:
        planes = _planes(_mixed(_TO_YCBCR, _padded(255 * images)))
        rounded = []
        for plane, steps in zip(planes, self._steps(images), strict=True):
            rounded.append(_from_cosines(softly_rounded(_to_cosines(plane) / steps) * steps))
        colours = torch.cat([rounded[0] + 128, interpolate(rounded[1], scale_factor=2, mode="bilinear")], 1)
        return _mixed(_TO_RGB, colours)[..., : images.shape[2], : images.shape[3]] / 255

    def cheapest(self, levels: Tensor, wanted: Tensor, budget: float) -> Tensor:
        """Pushes the coefficients that lie nearest to a boundary over it. Each round sees which have crossed."""
        height, width = levels.shape[1:]
        margins = (0, -width % 16, 0, -height % 16)
        along = _mixed(tuple(zip(*_TO_RGB, strict=True)), pad(wanted[None], margins))
        worths = [_to_cosines(along[:, :1]), _to_cosines(4 * avg_pool2d(along[:, 1:], 2))]
        change = torch.zeros_like(levels)
        for rounds_left in range(_ROUNDS, 0, -1):
            colours = _mixed(_TO_YCBCR, _padded((levels + change)[None]))
            pull = self._pull(colours.round(), worths)[..., :height, :width]
            direction = _mixed(tuple(zip(*_TO_YCBCR, strict=True)), pull)[0].sign()
            gains = _gains(colours[0, :, :height, :width], direction, pull[0])
            gains *= (wanted != 0) & ((levels + change + direction - 127.5).abs() < 128)
            costs = (2 * change * direction + 1).clamp(min=1)
            left = budget - float(change.square().sum(dtype=torch.float64))
            change += direction * affordable(gains, costs, left / rounds_left)
        return change

    def _pull(self, colours: Tensor, worths: list[Tensor]) -> Tensor:
        """What it gains to raise each value of the YCbCr image, given the worth of raising each coefficient."""
        pulls = []
        for plane, worth, steps in zip(_planes(colours), worths, self._steps(colours), strict=True):
            place = _to_cosines(plane) / steps
            distance = (0.5 - (place - place.round()) * worth.sign()) * steps
            pulls.append(_from_cosines(worth * steps / (distance + _NEAR).square()))
        return torch.cat([pulls[0], interpolate(pulls[1], scale_factor=2) / 4], 1)

    def _steps(self, like: Tensor) -> list[Tensor]:
        return [constant(table, like).view(8, 8) for table in _tables(self.quality)]


def _gains(colours: Tensor, direction: Tensor, pull: Tensor) -> Tensor:
    """Of moving each value by one level. The encoder rounds YCbCr, which so moves by a level or not at all."""
    weights = constant((each for row in _TO_YCBCR for each in row), colours).view(3, 3, 1, 1)
    rests = colours - colours.round()
    return ((rests[:, None] + weights * direction).round_() * pull[:, None]).sum(0)


@functools.cache
def _tables(quality: int) -> tuple[tuple[int, ...], ...]:
    """The encoder's steps for brightness and colour, as a file of its own states them."""
    file = io.BytesIO()
    Image.new("RGB", (16, 16)).save(file, "jpeg", quality=quality)
    tables = Image.open(file).quantization  # type: ignore[attr-defined]
    return tuple(tables[0]), tuple(tables[1])


def _padded(images: Tensor) -> Tensor:
    return pad(images, (0, -images.shape[3] % 16, 0, -images.shape[2] % 16), "replicate")


def _mixed(matrix: tuple[tuple[float, ...], ...], images: Tensor) -> Tensor:
    weights = constant((each for row in matrix for each in row), images).view(3, 3)
    return (weights @ images.flatten(2)).view(images.shape)


def _planes(colours: Tensor) -> Planes:
    return colours[:, :1] - 128, avg_pool2d(colours[:, 1:], 2)


def _to_cosines(plane: Tensor) -> Tensor:
    """(N, channels, rows, columns, 8, 8): the coefficients of each block."""
    cosines = constant(_COSINES, plane).view(8, 8)
    blocks = plane.unflatten(3, (-1, 8)).unflatten(2, (-1, 8)).transpose(3, 4)
    return (blocks.flatten(4) @ torch.kron(cosines, cosines).T).unflatten(4, (8, 8))


def _from_cosines(coefficients: Tensor) -> Tensor:
    cosines = constant(_COSINES, coefficients).view(8, 8)
    blocks = (coefficients.flatten(4) @ torch.kron(cosines, cosines)).unflatten(4, (8, 8))
    return blocks.transpose(3, 4).flatten(4).flatten(2, 3)
