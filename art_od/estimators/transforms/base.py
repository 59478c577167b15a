"""What is known of a transform, and the parts that those which round share."""

from dataclasses import dataclass

import torch
from torch import Tensor

_FLATTEST = 0.25


@dataclass(frozen=True)
class Transform:
    """The mathematics of a preprocessor. Images are (N, 3, H, W) in [0, 1]."""

    def stand_in(self, images: Tensor, result: Tensor) -> Tensor:
        """Values with the gradient that the preprocessor's `result` for `images` should have."""
        raise NotImplementedError


@dataclass(frozen=True)
class Rounding(Transform):
    """A transform that rounds. It swallows most faint changes, and magnifies those that cross a boundary."""

    @property
    def largest_rms(self) -> float:
        """In levels. A larger change crosses so many boundaries that `cheapest` could not spend it."""
        raise NotImplementedError

    def cheapest(self, levels: Tensor, wanted: Tensor, budget: float) -> Tensor:
        """The change of an image in whole levels that moves the result furthest along `wanted`. All are (3, H, W).

        `levels` run from 0 to 255. The change's squares add up to at most `budget`, and it is zero where `wanted` is.
        """
        raise NotImplementedError


def softly_rounded(values: Tensor) -> Tensor:
    """The nearest whole numbers, with a derivative that averages 1 and is largest at the boundaries between them.

    This is the cubic of Shin and Song (JPEG-resistant Adversarial Images, 2017), with a linear part so that a value
    which is whole already can still be moved.
    """
    whole = values.detach().round()
    rest = values - whole
    smooth = _FLATTEST * rest + 4 * (1 - _FLATTEST) * rest**3
    return whole + (smooth - smooth.detach())


def affordable(gains: Tensor, costs: Tensor, budget: float) -> Tensor:
    """A mask of the moves that gain most for their cost, as far as the `budget` goes. Each costs at least 1."""
    best = (gains / costs).flatten().topk(min(int(budget), gains.numel()))
    is_taken = (costs.flatten()[best.indices].double().cumsum(0) <= budget) & (best.values > 0)
    return torch.zeros_like(gains, dtype=torch.bool).flatten().scatter(0, best.indices, is_taken).view(gains.shape)
