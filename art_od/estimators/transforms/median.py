"""The median filter."""

from dataclasses import dataclass

import torch
from torch import Tensor

from art_od.estimators.transforms.base import Transform

_TIE = 1e-6  # A change of the range may round the result.


@dataclass(frozen=True)
class Median(Transform):
    window: int

    def stand_in(self, images: Tensor, result: Tensor) -> Tensor:
        """The mean of the values in each window that equal its median, so that ties share the gradient."""
        height, width = images.shape[2:]
        padded = images.index_select(2, self._mirrored(height, images)).index_select(3, self._mirrored(width, images))
        total = torch.zeros_like(images)
        ties = torch.zeros_like(images)
        for row in range(self.window):
            for column in range(self.window):
                values = padded[..., row : row + height, column : column + width]
                is_median = (values.detach() - result).abs_() < _TIE
                total = total + values * is_median
                ties += is_median
        return total / ties.clamp(min=1)

    def _mirrored(self, length: int, like: Tensor) -> Tensor:
        """The places that SciPy reads along one side. Its mirror repeats the edge, unlike torch's."""
        places = (torch.arange(length + self.window - 1, device=like.device) - self.window // 2) % (2 * length)
        return places.minimum(2 * length - 1 - places)
