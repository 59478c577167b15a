"""How a patch attack knows a defence that looks for patches.

Painting a patch out leaves no gradient that says how to get past the finder. So while one of our patch attacks takes
gradients, such a defence adds those of its own suspicion, and at the end it helps to disguise the patch.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from art_od.estimators.preprocessing import Step

_PENALTY_WEIGHT = 2
_is_evading = ContextVar("is_evading", default=False)


class Evadable(Step):
    def disguised(self, clean: Tensor, attacked: Tensor) -> Tensor:
        """`attacked`, changed only where it differs from `clean`, so that it is less likely to be flagged."""
        return attacked


@contextmanager
def evading(on: bool = True) -> Iterator[None]:
    token = _is_evading.set(on)
    try:
        yield
    finally:
        _is_evading.reset(token)


def is_evaded(values: Tensor) -> bool:
    """Whether a patch attack is going to take a gradient through `values`."""
    return _is_evading.get() and values.requires_grad and torch.is_grad_enabled()


def penalised(values: Tensor, penalty: Tensor) -> Tensor:
    """`values` (N, ...), through which an attack that lowers its objective also lowers their `penalty`.

    Where the penalty has a gradient, it is scaled by the objective's, so no weight has to suit both.
    """
    (pull,) = torch.autograd.grad(penalty.sum(), values, materialize_grads=True)
    return _Penalised.apply(values, pull.nan_to_num(0, 0, 0))


class _Penalised(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, pull: Tensor) -> Tensor:
        ctx.pull = pull / pull.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-30)
        return values.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        shared, own = (each.sum((1, 2, 3), keepdim=True) for each in ((gradient * ctx.pull).abs(), ctx.pull.square()))
        return gradient + ctx.pull * _PENALTY_WEIGHT * shared / own.clamp(min=1e-30), None
