"""Random views of an image, drawn from that image's own generator."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from art_od.core.draws import Draws


@dataclass(frozen=True)
class Crop:
    rows: slice
    columns: slice
    flipped: bool

    @classmethod
    def around(cls, box: Sequence[float], size: Sequence[int], shares: tuple[float, float], draws: Draws) -> "Crop":
        """A window on a point of `box`, with a share of the image's sides between `shares`, stretched by up to 20 %."""
        share, stretch = math.exp(draws.uniform(*map(math.log, shares))), math.exp(draws.uniform(-0.2, 0.2))
        spans = []
        for side, ends, factor in ((size[0], box[1::2], stretch), (size[1], box[::2], 1 / stretch)):
            length = min(side, math.ceil(side * share * factor))
            start = int(min(max(draws.uniform(*ends) - draws.uniform(0.2, 0.8) * length, 0), side - length))
            spans.append(slice(start, start + length))
        return cls(spans[0], spans[1], draws.uniform(0, 1) < 0.5)

    def __call__(self, images: Tensor) -> Tensor:
        window = images[..., self.rows, self.columns]
        return window.flip(-1) if self.flipped else window
