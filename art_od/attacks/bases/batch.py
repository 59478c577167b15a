"""The images that an attack works on together."""

import functools
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from art_od.core.batching import Size, on_canvas
from art_od.core.constants import constant
from art_od.core.detections import Detections
from art_od.core.devices import sent
from art_od.estimators.detector import Detector
from art_od.estimators.query import Query


@dataclass(frozen=True, kw_only=True, eq=False)
class Batch:
    """N clean images, with all that belongs to each.

    Args:
        images: (N, 3, H, W) in [0, 1], on the victim's device.
        references: The objects to attack, in the victim's labels.
        generators: Draw all randomness from these, so that an image's result does not depend on its neighbours.
        mask=None: Broadcasts to `images`; false where pixels must stay.
        sizes=None: Only for an attack that `mixes_sizes`: the height and width of each image, which lies in the top
            left corner of its entry. `mask` is false on the rest.

    Example:
        batch = Batch(images=images, references=[Detections.empty()], generators=[torch.Generator()])
        noise = batch.uniform(-0.1, 0.1)
    """

    images: Tensor
    references: list[Detections]
    generators: list[torch.Generator]
    mask: Tensor | None = None
    sizes: list[Size] | None = None

    def query(self, detector: Detector, images: Tensor) -> Query:
        """`detector.query` for a changed version of these images."""
        return detector.query(images, self.sizes)

    def within(self, mask: Tensor) -> "Batch":
        """The same batch, in which only the pixels of `mask` may change."""
        return replace(self, mask=mask if self.mask is None else mask & self.mask)

    def uniform(self, low: float, high: float) -> Tensor:
        """Uniform noise shaped like `images`."""
        pairs = zip(self._own_sizes, self.generators, strict=True)
        noise = on_canvas([sent(torch.rand(3, *size, generator=own), self.images.device) for size, own in pairs])[0]
        margins = (0, self.images.shape[3] - noise.shape[3], 0, self.images.shape[2] - noise.shape[2])
        return (pad(noise, margins) if any(margins) else noise) * (high - low) + low

    @property
    def _own_sizes(self) -> list[Size]:
        return self.sizes or [(self.images.shape[2], self.images.shape[3])] * len(self.images)

    @functools.cached_property
    def _value_counts(self) -> Tensor:
        """(N, 1, 1, 1): how many values each image has."""
        return constant((3 * height * width for height, width in self._own_sizes), self.images).view(-1, 1, 1, 1)

    def _only(self, kept: list[int], index: Tensor) -> "Batch":
        """The batch of the images at these places, which `index` holds on their device."""
        return Batch(
            images=self.images[index],
            references=[self.references[place] for place in kept],
            generators=self.generators and [self.generators[place] for place in kept],
            mask=self.mask
            if self.mask is None or self.mask.ndim < 4 or len(self.mask) < len(self.images)
            else self.mask[index],
            sizes=self.sizes and [self.sizes[place] for place in kept],
        )


def canvas_mask(images: Tensor, sizes: list[Size] | None) -> Tensor | None:
    """(N, 1, H, W): where the images lie on their canvas."""
    if sizes is None:
        return None
    heights, widths = sent(torch.tensor(sizes), images.device).T[..., None, None, None]
    rows, columns = (torch.arange(side, device=images.device) for side in images.shape[2:])
    return (rows[:, None] < heights) & (columns < widths)
