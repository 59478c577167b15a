"""Training on the strongest of a few attacks, after Zhang and Wang (ICCV 2019) and Chen et al. (CVPR 2021)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

import torch
from torch import Tensor

from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.constraints import LInf, Rms
from art_od.attacks.bases.loop import descend
from art_od.core.detections import Detections
from art_od.core.draws import Draws
from art_od.defences.training_method import Example, TrainingMethod, training_loss
from art_od.estimators.detector import Detector
from art_od.estimators.frames import MixedPass
from art_od.estimators.query import Query

CLASS_WISE = "class-wise"
_EASED = 0.7

U = TypeVar("U", bound="UnderAttack")


@dataclass(frozen=True, kw_only=True)
class UnderAttack(TrainingMethod):
    """The bounds are in the inner range [0, 1]. `rms`, if it is given, is the one that counts."""

    bound: float
    rms: float | None = None

    def eased(self: U) -> U:
        return replace(self, bound=_EASED * self.bound, rms=self.rms and _EASED * self.rms)

    def allowed(self, example: Example, draws: Draws) -> LInf:
        batch = Batch(images=example.image, references=[example.objects], generators=[draws.generator])
        return LInf(batch, self.bound) if self.rms is None else Rms(batch, 1, self.rms)


@dataclass(frozen=True, kw_only=True)
class Strongest(UnderAttack):
    """Each image is paired with the attack on it that raises the loss most."""

    attacks: str = "components"
    attack_steps: int = 1

    def steps(self, tuned: Detector, examples: list[Example], draws: Draws) -> Iterator[None]:
        for each in examples:
            images = [each.image, *self.attacked(tuned, each, draws)]
            training_loss(MixedPass(tuned, images), [each] * len(images)).backward()
        yield

    def attacked(self, model: Detector, example: Example, draws: Draws) -> list[Tensor]:
        """One image, or none if no term of the loss depends on it."""
        inside, truth = self.allowed(example, draws), example.objects
        sizes = [1.25 * inside.reach / self.attack_steps] * self.attack_steps

        def terms(images: Tensor) -> dict[str, Tensor]:
            query = model.query(images)
            parts = query.losses([truth]) if self.attacks != CLASS_WISE else {}
            return parts | ({CLASS_WISE: class_wise_loss(query, truth, draws)} if self.attacks != "components" else {})

        # One pass serves the first step of every attack.
        start, attempts = inside.random_start().requires_grad_(), []
        for name, value in terms(start).items():
            if value.requires_grad:
                (pull,) = torch.autograd.grad(value.sum(), start, retain_graph=True, materialize_grads=True)
                first = inside.project(start.detach() + sizes[0] * inside.direction(pull.nan_to_num()))
                attempts.append(descend(lambda images, name=name: -terms(images)[name], first, inside, sizes[1:]))  # type: ignore[misc]
        if len(attempts) < 2:
            return attempts
        with torch.no_grad():
            return [max(attempts, key=lambda images: float(model.query(images).loss([truth])))]


def class_wise_loss(query: Query, truth: Detections, draws: Draws) -> Tensor:
    """The sum over classes of the mean loss of their objects, estimated from one random object of each.

    An object's loss is what it adds to that of an empty image, which needs nothing but a detector's total.
    """
    nothing = query.loss([truth[:0]])
    chosen = [draws.choice((truth.labels == label).nonzero()[:, 0].tolist()) for label in truth.labels.unique()]
    return sum((query.loss([truth[[index]]]) - nothing for index in chosen), nothing * (not chosen))
