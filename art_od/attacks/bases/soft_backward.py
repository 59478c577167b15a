"""A backward pass that describes a large step better than the exact gradient does. No forward value changes.

The exact gradient holds only until the next activation switches, and a step of several levels switches many.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_ADDITIONS = (torch.add, Tensor.add, Tensor.add_, Tensor.__add__, Tensor.__iadd__)
_SOFTMAXES = (torch.softmax, Tensor.softmax, functional.softmax)
_FEWEST_TOKENS = 200  # Attention among fewer is among object queries or words, not parts of the image.

WIDTH = 0.4
"""How far a rectifier's derivative is spread, in standard deviations of its layer's input."""
BRANCH_WEIGHT = 0.6
"""The share of its gradient that a transformer's residual branch keeps, beside the skip connection's whole."""


class SoftBackward(TorchFunctionMode):
    """Run a forward pass inside this. `strength` goes from 1, for the largest steps, to 0, the exact gradient.

    It sees torch's own functions, so it works on any model without changing it, and leaves alone what it does not know.
    """

    def __init__(self, strength: float = 1.0) -> None:
        super().__init__()
        self.strength = strength

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, first = kwargs or {}, args[0] if args else None
        if not (self.strength and isinstance(first, Tensor) and first.requires_grad and first.ndim >= 3):
            return func(*args, **kwargs)
        if func in (functional.relu, functional.leaky_relu) and torch.is_grad_enabled():
            slope, inplace = kwargs.get("negative_slope", 0), kwargs.get("inplace", False)
            return _SoftRectifier.apply(first, slope, inplace, WIDTH * self.strength)
        if func in _ADDITIONS and len(args) == 2 and first.ndim == 3:
            self._damp_branch(*args)
        elif func in _SOFTMAXES and first.shape[-1] == first.shape[-2] >= _FEWEST_TOKENS:
            args = (self._damped(first), *args[1:])
        elif _is_attention_among_patches(func, args):
            args = (self._damped(args[0]), self._damped(args[1]), *args[2:])
        return func(*args, **kwargs)

    def _damped(self, values: Tensor) -> Tensor:
        """Where attention looks is the most brittle path, so the gradient goes through what it carries instead."""
        if self.strength == 1:
            return values.detach()
        values = values.view_as(values)
        if values.requires_grad:
            values.register_hook(lambda gradient: gradient * (1 - self.strength))
        return values

    def _damp_branch(self, first: Tensor, second: Any) -> None:
        if isinstance(second, Tensor) and first.shape == second.shape and _is_ordered(first) and _is_ordered(second):
            skip, branch = sorted((first, second), key=lambda each: each.grad_fn._sequence_nr())  # type: ignore[union-attr]
            if _is_made_from(branch.grad_fn, skip.grad_fn):
                branch.register_hook(lambda gradient: gradient * (1 - self.strength * (1 - BRANCH_WEIGHT)))


def _is_ordered(values: Tensor) -> bool:
    """Whether torch tells when `values` was made, which it does only through a private method."""
    return hasattr(values.grad_fn, "_sequence_nr")


def _is_attention_among_patches(func: Any, args: Any) -> bool:
    if func is functional.scaled_dot_product_attention and len(args) >= 3:
        return args[0].shape[-2] == args[1].shape[-2] >= _FEWEST_TOKENS
    return func is functional.multi_head_attention_forward and len(args[0]) == len(args[1]) >= _FEWEST_TOKENS


def _is_made_from(node: Any, source: Any) -> bool:
    seen, pending = set(), [node]
    while pending:
        if (node := pending.pop()) is source:
            return True
        if node is not None and node not in seen and node._sequence_nr() > source._sequence_nr():
            seen.add(node)
            pending += [parent for parent, _ in node.next_functions]
    return False


class _SoftRectifier(torch.autograd.Function):
    """ReLU or leaky ReLU, with a sigmoid in place of the step in its derivative."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, slope: float, inplace: bool, width: float) -> Tensor:
        sample = (values[..., ::3, ::3] if values.ndim == 4 else values).float()
        axes = tuple(range(1, values.ndim))
        mean = sample.mean(axes, keepdim=True)
        spread = (sample - mean).square_().mean(axes, keepdim=True).sqrt_()
        ctx.slope = slope
        ctx.save_for_backward((values * (1 / (width * spread + 1e-6)).to(values.dtype)).sigmoid_())
        if inplace:
            ctx.mark_dirty(values)
        return functional.leaky_relu(values, slope, inplace) if slope else functional.relu(values, inplace)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        passed = gradient * ctx.saved_tensors[0]
        return passed.lerp_(gradient, ctx.slope) if ctx.slope else passed, None, None, None
