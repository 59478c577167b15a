"""The one step loop. An attack is an objective, a step rule and a constraint."""

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from art_od.attacks.bases.attack import LEVEL, Attack, check_positive
from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.constraints import LInf
from art_od.attacks.bases.options import with_options
from art_od.core.devices import sent
from art_od.estimators.detector import input_gradient

W = TypeVar("W", bound="Walk")
Objective = Callable[[Tensor], Tensor]
"""Images (N, 3, H, W) to one value each (N,), which the loop lowers."""


@dataclass(frozen=True)
class Step:
    images: Tensor
    value: Tensor
    """The objective at `images`."""
    following: Tensor
    """Where the step led; not yet evaluated."""

    def is_idle(self) -> bool:
        """Whether it went nowhere, as happens once an objective has nothing left to attack."""
        return torch.equal(self.images, self.following)


@dataclass
class Walk:
    """Where a batch stands within its `constraint`. `direction` turns a gradient into a step of size 1."""

    constraint: LInf
    momentum: float = 0.0
    direction: Callable[[Tensor], Tensor] | None = None
    """By default the constraint's."""

    def __post_init__(self) -> None:
        self.images = self.batch.images
        self.velocity: Tensor | None = None

    @property
    def batch(self) -> Batch:
        return self.constraint.batch

    def step(self, gradient: Tensor, size: float) -> None:
        gradient = gradient.nan_to_num(0, 0, 0)
        if self.momentum:
            gradient /= gradient.abs().mean((1, 2, 3), keepdim=True).clamp(min=1e-30)
            if self.velocity is not None:
                gradient.add_(self.velocity, alpha=self.momentum)
            self.velocity = gradient
        direction = (self.direction or self.constraint.direction)(gradient)
        self.images = self.constraint.project(self.images.sub(direction, alpha=size))

    def only(self: W, rows: list[int]) -> W:
        """The walk of the images in these rows. Whatever it holds that can be indexed has a row for each image."""
        if len(rows) == len(self.images):
            return self
        rest, index = copy.copy(self), sent(torch.tensor(rows, dtype=torch.int64), self.images.device)
        vars(rest).update({name: own[index] for name, own in vars(self).items() if hasattr(own, "__getitem__")})
        rest.constraint = replace(self.constraint, batch=self.batch._only(rows, index))
        return rest


def steps(objective: Objective, start: Tensor, constraint: LInf, sizes: Iterable[float], **rule: Any) -> Iterator[Step]:
    """Take one step down `objective` for each of `sizes`. `rule` has a `Walk`'s momentum and direction."""
    walk = Walk(constraint, **rule)
    walk.images = start.detach()
    for size in sizes:
        images = walk.images.detach().requires_grad_()
        value = objective(images)
        walk.step(input_gradient(value, images), size)
        yield Step(images.detach(), value.detach(), walk.images)


def descend(
    objective: Objective,
    start: Tensor,
    constraint: LInf,
    sizes: Iterable[float],
    *,
    until: Callable[[Step], bool] = lambda step: False,
    **rule: Any,
) -> Tensor:
    """Where `steps` ends, or the first step led that meets `until`."""
    images = start
    for step in steps(objective, start, constraint, sizes, **rule):
        images = step.following
        if until(step):
            break
    return images


@with_options
class GradientAttack(Attack):
    """Sign steps down an objective, from a random start within the L-inf bound. A subclass gives the `objective`.

    Threat: L-inf; white-box.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.
        eps_step=None: By default 2/255 of the range.
        max_iter=None: The number of queries; by default the budget's.

    Example:
        class RaiseLoss(GradientAttack):
            info = AttackInfo(needs=("loss",))

            def objective(self, batch):
                return lambda images: -self.estimator.query(images).loss(batch.references)

        x_adv = RaiseLoss(victim).generate(x)
    """

    eps_step: float | None = None
    max_iter: int | None = None

    attack_params = [*Attack.attack_params, "eps_step", "max_iter"]  # noqa: RUF012
    batch_size = 8

    def objective(self, batch: Batch) -> Objective:
        """The function to lower. Each call should query the victim once."""
        raise NotImplementedError

    def constraint(self, batch: Batch) -> LInf:
        return self._allowed(batch)

    def step_sizes(self, batch: Batch) -> list[float]:
        """One size for each step, in the inner range [0, 1]."""
        rms = self._rms_for(batch.images[0].numel())
        return [self.inner_size(self.eps_step, rms / 2 if rms else min(2 * LEVEL, self.bound))] * (
            self.max_iter or self.queries
        )

    def perturb(self, batch: Batch) -> Tensor:
        constraint = self.constraint(batch)
        return descend(self.objective(batch), constraint.random_start(), constraint, self.step_sizes(batch))

    def _check_params(self) -> None:
        super()._check_params()
        check_positive(eps_step=self.eps_step)
        check_positive(max_iter=self.max_iter, whole=True)
