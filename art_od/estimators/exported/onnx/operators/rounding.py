"""Quantisation. Levels are kept as floats, and the gradient goes straight through the rounding.

The true derivative of rounding is zero, and with it an int8 model would look robust when it is not. A rounding that
`is_first` has a derivative that peaks at the boundaries between levels, so that an attack uses them.
"""

from typing import Any

import torch
from torch import Tensor

from art_od.estimators.exported.onnx.operators.shaping import torch_type
from art_od.estimators.exported.onnx.operators.table import operator
from art_od.estimators.transforms.base import softly_rounded


class _Rounded(torch.autograd.Function):
    """The nearest level. Beyond the range the gradient stops, since exporters fold a ReLU into the range."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, zero: Tensor, lowest: int, highest: int) -> Tensor:
        levels = values.round() + zero
        limited = levels.clamp(lowest, highest)
        ctx.save_for_backward(limited == levels)
        return limited

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return gradient * ctx.saved_tensors[0], None, None, None


def _along(values: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """One value for all of `x`, for each place on `axis`, or for each block there."""
    if block_size:
        return values.repeat_interleave(block_size, axis).narrow(axis, 0, x.shape[axis])
    return (
        values.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim)) if values.ndim == 1 < len(values) else values.squeeze()
    )


@operator("Round")
def round_to_even(x: Tensor) -> Tensor:
    return softly_rounded(x) if x.requires_grad else x.round()


@operator("QuantizeLinear")
def quantise(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 2,
    *,
    is_first: bool = False,
) -> Tensor:
    limits = torch.iinfo(torch_type(output_dtype or 2) if zero is None else zero.dtype)
    offset = 0 if zero is None else _along(zero.float(), x, axis, block_size)
    steps = x / _along(scale, x, axis, block_size)
    return _Rounded.apply(round_to_even(steps) if is_first else steps, offset, limits.min, limits.max)


@operator("DequantizeLinear")
def dequantise(x: Tensor, scale: Tensor, zero: Tensor | None = None, axis: int = 1, block_size: int = 0) -> Tensor:
    levels = x.float() if zero is None else x.float() - _along(zero.float(), x, axis, block_size)
    return levels * _along(scale, x, axis, block_size)


@operator("DynamicQuantizeLinear")
def quantise_by_range(x: Tensor, *, is_first: bool = False) -> list[Tensor]:
    least, most = x.detach().aminmax()
    least, span = least.clamp(max=0), most.clamp(min=0) - least.clamp(max=0)
    scale = (span / 255).where(span > 0, 1)
    zero = (-least / scale).round().clamp(0, 255).byte()
    return [quantise(x, scale, zero, is_first=is_first), scale, zero]
