"""The base of attacks that add one perturbation to every image."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from art_od.attacks.bases.attack import Batch
from art_od.attacks.bases.constraints import LInf
from art_od.attacks.bases.fitting import FittedAttack
from art_od.attacks.bases.options import with_options
from art_od.core.detections import Detections
from art_od.core.draws import Draws
from art_od.core.progress import tracked
from art_od.core.settings import Count, Positive
from art_od.datasets.base import Dataset
from art_od.estimators.detector import Detector, input_gradient


@with_options
class UniversalAttack(FittedAttack):
    """`fit` takes one sign step for each training image; applying the result takes no query.

    The perturbation is `size` pixels square and is stretched to each image. `eps_step` defaults to 1e-4 of the range,
    or more if the steps would not add up to ten times the bound. Larger steps only wander.
    """

    size: Count = 320
    epochs: Count = 10
    eps_step: Positive | None = None

    batch_size = 8

    def term(self, model: Detector, attacked: Tensor) -> Tensor:
        """What to lower, from one query of one image."""
        raise NotImplementedError

    def start(self, draws: Draws) -> Tensor:
        return torch.zeros(1, 3, self.size, self.size)

    def learn(self, dataset: Dataset, draws: Draws) -> Mapping[str, Tensor]:
        step = self.inner_size(self.eps_step, max(1e-4, 10 * self.bound / (self.epochs * len(dataset))))
        change = self.start(draws).to(self.models[0].device)
        for _ in tracked(range(self.epochs), f"fitting {self.kind}", self.epochs):
            for index in draws.order(len(dataset)):
                attacked = added(dataset[index].image[None].to(change.device) / 255, change.requires_grad_())
                value = torch.stack([self.term(model, attacked).sum() for model in self.models])
                gradient = input_gradient(value, change).nan_to_num(0, 0, 0)
                change = (change.detach() - step * gradient.sign()).clamp(-self.bound, self.bound)
        return {"perturbation": change}

    def perturb(self, batch: Batch) -> Tensor:
        change = self.learnt["perturbation"].to(batch.images.device)
        return LInf(batch, self.bound).project(added(batch.images, change))

    def clean_objects(self, images: Tensor) -> list[Detections]:
        return [Detections.empty()] * len(images)


def added(images: Tensor, change: Tensor) -> Tensor:
    return (images + interpolate(change, images.shape[-2:], mode="nearest-exact")).clamp(0, 1)
