"""The one step loop. An attack is an objective, a step rule and a constraint."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from art_od.attacks.bases.attack import LEVEL, Attack, AttackContext, Batch, check_positive
from art_od.attacks.bases.constraints import LInf
from art_od.attacks.bases.options import with_options
from art_od.estimators.detector import input_gradient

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


def steps(
    objective: Objective,
    start: Tensor,
    constraint: LInf,
    sizes: Iterable[float],
    *,
    momentum: float = 0.0,
    direction: Callable[[Tensor], Tensor] | None = None,
) -> Iterator[Step]:
    """Take one step down `objective` for each of `sizes`, staying within `constraint`.

    `direction` turns a gradient into a step of size 1; by default it is the constraint's.
    """
    images, velocity, direction = start, None, direction or constraint.direction
    for size in sizes:
        images = images.detach().requires_grad_()
        value = objective(images)
        gradient = input_gradient(value, images).nan_to_num(0, 0, 0)
        if momentum:
            gradient /= gradient.abs().mean((1, 2, 3), keepdim=True).clamp(min=1e-30)
            gradient = velocity = gradient if velocity is None else gradient.add_(velocity, alpha=momentum)
        images = images.detach()
        following = constraint.project(images.sub(direction(gradient), alpha=size))
        yield Step(images, value.detach(), following)
        images = following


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

    def __init__(
        self,
        estimator: Any,
        *,
        eps: float | None = None,
        eps_step: float | None = None,
        max_iter: int | None = None,
        seed: int | None = None,
        context: AttackContext | None = None,
    ) -> None:
        super().__init__(estimator, eps=eps, seed=seed, context=context)
        self.eps_step, self.max_iter = eps_step, max_iter
        GradientAttack._check_params(self)

    def objective(self, batch: Batch) -> Objective:
        """The function to lower. Each call should query the victim once."""
        raise NotImplementedError

    def constraint(self, batch: Batch) -> LInf:
        return LInf(batch, self.bound)

    def step_sizes(self, batch: Batch) -> list[float]:
        """One size for each step, in the inner range [0, 1]."""
        return [self.inner_size(self.eps_step, min(2 * LEVEL, self.bound))] * (self.max_iter or self.queries)

    def perturb(self, batch: Batch) -> Tensor:
        constraint = self.constraint(batch)
        return descend(self.objective(batch), constraint.random_start(), constraint, self.step_sizes(batch))

    def _check_params(self) -> None:
        super()._check_params()
        check_positive(eps_step=self.eps_step)
        check_positive(max_iter=self.max_iter, whole=True)
