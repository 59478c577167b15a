"""The base of attacks that add one perturbation to every image."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.constraints import unit
from art_od.attacks.bases.fitting import FittedAttack
from art_od.attacks.bases.options import with_options
from art_od.core.batching import AdaptiveBatchSize, Size, largest_batch, on_canvas
from art_od.core.detections import Detections
from art_od.core.devices import sent
from art_od.core.draws import Draws
from art_od.core.progress import tracked
from art_od.core.settings import Count, Positive, Whole
from art_od.datasets.base import Dataset
from art_od.estimators.detector import Detector, input_gradient, mixes_sizes

_TILE = 32
_FEW_IMAGES = 1000
_MOMENTUM = 0.9
_TILE_STEP_SHARE = 0.1  # Of the bound.


@with_options
class AddingAttack(FittedAttack):
    """Stretches the perturbation that it has learnt to each image, and adds it. That takes no query."""

    batch_size = 8

    def perturb(self, batch: Batch) -> Tensor:
        change = sent(self.learnt["perturbation"], batch.images.device)
        return self._allowed(batch).project(added(batch.images, change))

    def clean_objects(self, images: Tensor) -> list[Detections]:
        return [Detections.empty()] * len(images)

    @property
    def tile_side(self) -> int | None:
        return self.learnt["tile"].shape[-1] if "tile" in self.learnt else None


@with_options
class UniversalAttack(AddingAttack):
    """`fit` takes one sign step for each `images_per_step` training images.

    The perturbation is `size` pixels square and is stretched to each image. In the papers' form all its values are
    free, which overfits anything less than thousands of images. With fewer it repeats a `tile`, with momentum.
    """

    size: Count = 320
    epochs: Count = 10
    eps_step: Positive | None = None
    images_per_step: Count = 1
    tile: Whole | None = None

    def term(self, model: Detector, attacked: Tensor, sizes: list[Size] | None = None) -> Tensor:
        """What to lower, from one query. `sizes` is as in `Detector.query`."""
        raise NotImplementedError

    def start(self, draws: Draws) -> Tensor:
        return torch.zeros(1, 3, self.size, self.size)

    def tile_for(self, images: int) -> int:
        """The side of the tile for so many training images, or 0 for the paper's form."""
        if self.tile is not None:
            return min(self.tile, self.size)
        return 0 if self.is_paper or images >= _FEW_IMAGES else min(_TILE, self.size)

    def learn(self, dataset: Dataset, draws: Draws) -> Mapping[str, Tensor]:
        tile, count = self.tile_for(len(dataset)), self.epochs * math.ceil(len(dataset) / self.images_per_step)
        step = self.inner_size(
            self.eps_step, _TILE_STEP_SHARE * self.bound if tile else max(1e-4, 10 * self.bound / count)
        )
        change = self.start(draws)[..., : tile or None, : tile or None].to(self.models[0].device)
        velocity, batching = torch.zeros_like(change), self.adaptive_batch_size()

        def value(_: list[Tensor], attacked: Tensor, sizes: list[Size] | None) -> Tensor:
            return torch.stack([self.term(each, attacked, sizes).sum() for each in self.models]).sum()

        for images in tracked(self.batches(dataset, draws), f"fitting {self.kind}", count):
            gradient = self.summed_gradient(value, images, change, batching)[0]
            velocity = with_momentum(velocity, gradient) if tile else gradient
            change = (change - step * velocity.sign()).clamp(-self.bound, self.bound)
        return as_learnt(change, self.size)

    def batches(self, dataset: Dataset, draws: Draws) -> Iterator[list[Tensor]]:
        """The 8-bit images of each step."""
        for _ in range(self.epochs):
            order = draws.order(len(dataset))
            for start in range(0, len(dataset), self.images_per_step):
                yield [dataset[index].image for index in order[start : start + self.images_per_step]]

    def adaptive_batch_size(self) -> AdaptiveBatchSize:
        return AdaptiveBatchSize(min(self.images_per_step, largest_batch(None, self.models[0].device)))

    def summed_gradient(
        self, value: Callable[..., Tensor], images: list[Tensor], change: Tensor, batching: AdaptiveBatchSize
    ) -> tuple[Tensor, Tensor]:
        """The gradient in `change` of `value(clean, attacked, sizes)` for 8-bit `images`, and its sum.

        They pass in as few batches as fit, which changes neither.
        """
        change, sums = change.detach().requires_grad_(), []

        def work(part: slice) -> list[None]:
            clean = [sent(image, change.device)[None] / 255 for image in images[part]]
            total = value(clean, *on_canvas([added(image, repeated(change, self.size))[0] for image in clean]))
            sums.append((input_gradient(total, change).nan_to_num(0, 0, 0), total.detach()))
            return [None] * len(clean)

        batching.in_parts([(each.shape[1], each.shape[2]) for each in images], work, mixed=mixes_sizes(*self.models))
        gradient, total = (functools.reduce(torch.add, own) for own in zip(*sums, strict=True))
        return gradient, total


def added(images: Tensor, change: Tensor) -> Tensor:
    return (images + interpolate(change, images.shape[-2:], mode="nearest-exact")).clamp(0, 1)


def as_learnt(change: Tensor, size: int) -> dict[str, Tensor]:
    """For a tile, or for the whole perturbation."""
    return {"perturbation": repeated(change, size)} | ({"tile": change} if change.shape[-1] < size else {})


def repeated(tile: Tensor, size: int) -> Tensor:
    count = -(-size // tile.shape[-1])
    return tile.repeat(1, 1, count, count)[..., :size, :size]


def with_momentum(velocity: Tensor, gradient: Tensor) -> Tensor:
    """Every step's images count alike, however steep their gradient."""
    return _MOMENTUM * velocity + unit(gradient, 1)
