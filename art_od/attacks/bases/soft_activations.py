"""Activations with their own values and a smoother derivative, for the soft backward pass."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from art_od.core.constants import constant

_ATEN = torch.ops.aten  # A program of torch.export calls these.
_IN_PLACE = (
    torch.relu_,
    Tensor.relu_,
    *(getattr(_ATEN, f"{name}_").default for name in ("relu", "leaky_relu", "silu", "hardswish", "hardtanh")),
)
_LEAKY = (functional.leaky_relu, _ATEN.leaky_relu.default, _ATEN.leaky_relu_.default)
_RECTIFIERS = (
    functional.relu,
    torch.relu,
    torch.relu_,
    Tensor.relu,
    Tensor.relu_,
    _ATEN.relu.default,
    _ATEN.relu_.default,
    *_LEAKY,
)
_CLAMPS = (functional.hardtanh, _ATEN.hardtanh.default, _ATEN.hardtanh_.default)
_GATES: dict[Any, tuple[Any, float]] = {
    **dict.fromkeys([functional.silu, _ATEN.silu.default, _ATEN.silu_.default], (functional.silu, 0.9)),
    **dict.fromkeys(
        [functional.hardswish, _ATEN.hardswish.default, _ATEN.hardswish_.default], (functional.hardswish, 1.2)
    ),
    **dict.fromkeys([functional.gelu, _ATEN.gelu.default], (functional.gelu, 0.55)),
}
"""Each with its plain form, and the width of the sigmoid that takes the place of its derivative. GELU's is
SiLU's, scaled as the function is. Mish stays exact, since no width has been measured for it."""
_GATE_STRENGTH = 0.5  # For smaller steps, the exact derivative of a smooth activation does better.
ACTIVATIONS = (*_RECTIFIERS, functional.relu6, *_CLAMPS, *_GATES)

WIDTH = 0.4
"""How far a rectifier's derivative is spread, in standard deviations of its layer's input."""


def softened(func: Any, args: Any, kwargs: Any, strength: float) -> Tensor | None:
    """The result of a call of torch's, if it is an activation that is softened at this `strength`."""
    values, options = args[0], dict(kwargs)
    inplace, width = options.pop("inplace", False) or func in _IN_PLACE, WIDTH * strength
    if func in _RECTIFIERS:
        slope = [*args[1:], options.get("negative_slope", 0.01)][0] if func in _LEAKY else 0
        return _SoftRectifier.apply(values, slope, inplace, width)
    if func is functional.relu6 or (func in _CLAMPS and (*args[1:], *options.values()) == (0, 6)):
        result = _SoftRectifier.apply(values, 0, False, width).clamp(max=6)
    elif func in _GATES and strength > _GATE_STRENGTH:
        plain, width = _GATES[func]
        result = _SoftGate.apply(values.clone() if inplace else values, partial(plain, **options), width)
    else:
        return None
    return values.copy_(result) if inplace else result


def _times_sigmoid(gradient: Tensor, values: Tensor, gain: float = 1) -> Tensor:
    """In one kernel, and not before the backward pass, which the query that ends an attack never has."""
    return _ATEN.softplus_backward.default(gradient, values, beta=gain, threshold=20)


class _SoftRectifier(torch.autograd.Function):
    """ReLU or leaky ReLU, with a sigmoid in place of the step in its derivative."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, slope: float, inplace: bool, width: float) -> Tensor:
        sample = (values[..., ::3, ::3] if values.ndim == 4 else values).float()
        axes = tuple(range(1, values.ndim))
        ctx.slope = slope
        if values.is_cpu:  # There `std` is several times slower than its parts.
            spread = (sample - sample.mean(axes, keepdim=True)).square_().mean(axes, keepdim=True).sqrt_()
            ctx.save_for_backward(values * (1 / (width * spread + 1e-6)).to(values.dtype))
        else:  # Elsewhere each launch counts.
            spread = torch.add(constant([1e-6], sample), sample.std(axes, correction=0, keepdim=True), alpha=width)
            ctx.save_for_backward(values / spread.to(values.dtype))
        if inplace:
            ctx.mark_dirty(values)
        return functional.leaky_relu(values, slope, inplace) if slope else functional.relu(values, inplace)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        passed = _times_sigmoid(gradient, ctx.saved_tensors[0])
        return passed.lerp_(gradient, ctx.slope) if ctx.slope else passed, None, None, None


class _SoftGate(torch.autograd.Function):
    """SiLU or its kin, with a sigmoid for a derivative. The true one overshoots, and is negative just below zero."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, activation: Any, width: float) -> Tensor:
        ctx.save_for_backward(values)
        ctx.width = width
        return activation(values)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _times_sigmoid(gradient, ctx.saved_tensors[0], 1 / ctx.width), None, None
