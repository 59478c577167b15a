"""Feature squeezing: rounding each value to a few bits."""

from dataclasses import dataclass

from torch import Tensor

from art_od.estimators.transforms.base import Rounding, affordable, softly_rounded


@dataclass(frozen=True)
class BitDepth(Rounding):
    bits: int

    @property
    def largest_rms(self) -> float:
        return 255 / (2**self.bits - 1) / 2

    def stand_in(self, images: Tensor, result: Tensor) -> Tensor:
        steps = 2**self.bits - 1
        return softly_rounded(images * steps) / steps

    def cheapest(self, levels: Tensor, wanted: Tensor, budget: float) -> Tensor:
        """Each value that moves goes just over its next boundary."""
        width = 255 / (2**self.bits - 1)
        direction = wanted.sign()
        boundary = ((levels / width).round() + direction / 2) * width
        distance = (boundary - levels).abs().floor() + 1
        is_in_range = (boundary > 0) & (boundary < 255)
        return direction * distance * affordable(wanted.abs() * is_in_range, distance.square(), budget)
