"""The base of attacks that add one perturbation to every image."""

import functools
from collections.abc import Callable, Mapping

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from art_od.attacks.bases.attack import Batch
from art_od.attacks.bases.fitting import FittedAttack
from art_od.attacks.bases.options import with_options
from art_od.core.batching import Room, Size, largest_batch, on_canvas
from art_od.core.detections import Detections
from art_od.core.devices import sent
from art_od.core.draws import Draws
from art_od.core.progress import tracked
from art_od.core.settings import Count, Positive
from art_od.datasets.base import Dataset
from art_od.estimators.detector import Detector, input_gradient, mixes_sizes


@with_options
class UniversalAttack(FittedAttack):
    """`fit` takes one sign step for each `images_per_step` training images; applying the result takes no query.

    The perturbation is `size` pixels square and is stretched to each image. `eps_step` defaults to 1e-4 of the range,
    or more if the steps would not add up to ten times the bound. Larger steps only wander.
    """

    size: Count = 320
    epochs: Count = 10
    eps_step: Positive | None = None
    images_per_step: Count = 1

    batch_size = 8

    def term(self, model: Detector, attacked: Tensor, sizes: list[Size] | None = None) -> Tensor:
        """What to lower, from one query. `sizes` is passed only where several images differ in size."""
        raise NotImplementedError

    def start(self, draws: Draws) -> Tensor:
        return torch.zeros(1, 3, self.size, self.size)

    def learn(self, dataset: Dataset, draws: Draws) -> Mapping[str, Tensor]:
        starts, room = range(0, len(dataset), self.images_per_step), self.room()
        step = self.inner_size(self.eps_step, max(1e-4, 10 * self.bound / (self.epochs * len(starts))))
        change = self.start(draws).to(self.models[0].device)

        def value(_: list[Tensor], attacked: Tensor, sizes: list[Size] | None) -> Tensor:
            given = (attacked, sizes) if sizes else (attacked,)
            return torch.stack([self.term(each, *given).sum() for each in self.models]).sum()

        for _ in tracked(range(self.epochs), f"fitting {self.kind}", self.epochs):
            order = draws.order(len(dataset))
            for start in starts:
                images = [dataset[index].image for index in order[start : start + self.images_per_step]]
                gradient = self.summed_gradient(value, images, change, room)[0]
                change = (change - step * gradient.sign()).clamp(-self.bound, self.bound)
        return {"perturbation": change}

    def room(self) -> Room:
        return Room(min(self.images_per_step, largest_batch(None, self.models[0].device)))

    def summed_gradient(
        self, value: Callable[..., Tensor], images: list[Tensor], change: Tensor, room: Room
    ) -> tuple[Tensor, Tensor]:
        """The gradient in `change` of `value(clean, attacked, sizes)` for 8-bit `images`, and its sum.

        They pass in as few batches as fit, which changes neither.
        """
        change, sums = change.detach().requires_grad_(), []

        def work(part: slice) -> list[None]:
            clean = [sent(image, change.device)[None] / 255 for image in images[part]]
            total = value(clean, *on_canvas([added(image, change)[0] for image in clean]))
            sums.append((input_gradient(total, change).nan_to_num(0, 0, 0), total.detach()))
            return [None] * len(clean)

        room.in_parts([(each.shape[1], each.shape[2]) for each in images], work, mixed=mixes_sizes(*self.models))
        gradient, total = (functools.reduce(torch.add, own) for own in zip(*sums, strict=True))
        return gradient, total

    def perturb(self, batch: Batch) -> Tensor:
        change = sent(self.learnt["perturbation"], batch.images.device)
        return self._allowed(batch).project(added(batch.images, change))

    def clean_objects(self, images: Tensor) -> list[Detections]:
        return [Detections.empty()] * len(images)


def added(images: Tensor, change: Tensor) -> Tensor:
    return (images + interpolate(change, images.shape[-2:], mode="nearest-exact")).clamp(0, 1)
