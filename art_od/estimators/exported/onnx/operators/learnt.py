"""Convolutions, pooling, norms and attention."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from art_od.estimators.exported.onnx.operators.table import OPERATORS, operator

Ints = Sequence[int] | None

OPERATORS |= {
    "GlobalAveragePool": lambda x: x.mean(list(range(2, x.ndim)), keepdim=True),
    "GlobalMaxPool": lambda x: x.amax(list(range(2, x.ndim)), keepdim=True),
    "InstanceNormalization": lambda x, scale, bias, epsilon=1e-5: functional.group_norm(
        x, x.shape[1], scale, bias, epsilon
    ),
    "GroupNormalization": lambda x, scale, bias, num_groups, epsilon=1e-5: functional.group_norm(
        x, num_groups, scale, bias, epsilon
    ),
    "BatchNormalization": lambda x, scale, bias, mean, variance, epsilon=1e-5: functional.batch_norm(
        x, mean, variance, scale, bias, eps=epsilon
    ),
}


class _Window:
    """A kernel's way over the spatial axes of `x`."""

    def __init__(self, x: Tensor, kernel: Sequence[int], strides: Ints, dilations: Ints, pads: Ints, auto: str) -> None:
        self.axes = axes = x.ndim - 2
        self.strides, self.dilations = list(strides or [1] * axes), list(dilations or [1] * axes)
        self.spans = [gap * (side - 1) + 1 for side, gap in zip(kernel, self.dilations, strict=True)]
        self.before, self.after = list((pads or [0] * axes)[:axes]), list((pads or [0] * axes)[-axes:])
        if auto.startswith("SAME"):
            ways = zip(x.shape[2:], self.strides, self.spans, strict=True)
            totals = [max(0, (-(-side // step) - 1) * step + span - side) for side, step, span in ways]
            halves = [total // 2 for total in totals], [total - total // 2 for total in totals]
            self.before, self.after = halves if auto == "SAME_UPPER" else halves[::-1]

    def padded(self, x: Tensor, value: float = 0) -> Tensor:
        return _padded(x, self.before, self.after, value)

    def overhang(self, x: Tensor) -> list[int]:
        """What a last, partial window needs beyond the padding. It counts only if it starts before the padding."""
        extra = []
        for axis, side in enumerate(x.shape[2:]):
            step, room = self.strides[axis], side + self.before[axis] + self.after[axis] - self.spans[axis]
            extra.append(-room % step if -(-room // step) * step < side + self.before[axis] else 0)
        return extra


def _padded(x: Tensor, before: Sequence[int], after: Sequence[int], value: float = 0) -> Tensor:
    margins = [side for pair in zip(before[::-1], after[::-1], strict=True) for side in pair]
    return functional.pad(x, margins, value=value) if any(margins) else x


@operator("Conv")
def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    auto_pad: str = "NOTSET",
    group: int = 1,
) -> Tensor:
    window = _Window(x, weight.shape[2:], strides, dilations, pads, auto_pad)
    run = getattr(functional, f"conv{window.axes}d")
    return run(window.padded(x), weight, bias, window.strides, 0, window.dilations, group)


@operator("ConvTranspose")
def convolve_transposed(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    auto_pad: str = "NOTSET",
    group: int = 1,
) -> Tensor:
    window = _Window(x, weight.shape[2:], strides, dilations, pads, "NOTSET")
    run = getattr(functional, f"conv_transpose{window.axes}d")
    whole = run(x, weight, None, window.strides, 0, 0, group, window.dilations)
    whole = _padded(whole, [0] * window.axes, output_padding or [0] * window.axes)
    if auto_pad.startswith("SAME"):
        output_shape = output_shape or [side * step for side, step in zip(x.shape[2:], window.strides, strict=True)]
    if output_shape:
        totals = [side - wanted for side, wanted in zip(whole.shape[2:], output_shape, strict=True)]
        window.before = [max(0, (total + (auto_pad != "SAME_UPPER")) // 2) for total in totals]
        window.after = [total - before for total, before in zip(totals, window.before, strict=True)]
    result = _padded(whole, [-side for side in window.before], [-side for side in window.after])
    return result if bias is None else result + bias.view(-1, *[1] * window.axes)


@operator("MaxPool")
def max_pool(
    x: Tensor,
    kernel_shape: list[int],
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> Tensor:
    window = _Window(x, kernel_shape, strides, dilations, pads, auto_pad)
    padded = window.padded(x.float(), -math.inf)
    if ceil_mode:
        padded = _padded(padded, [0] * window.axes, window.overhang(x), -math.inf)
    return getattr(functional, f"max_pool{window.axes}d")(padded, kernel_shape, window.strides, 0, window.dilations)


@operator("AveragePool")
def average_pool(
    x: Tensor,
    kernel_shape: list[int],
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Tensor:
    window = _Window(x, kernel_shape, strides, dilations, pads, auto_pad)
    extra = window.overhang(x) if ceil_mode else [0] * window.axes

    def sums(padded: Tensor) -> Tensor:
        ones = padded.new_ones(padded.shape[1], 1, *kernel_shape)
        padded = _padded(padded, [0] * window.axes, extra)
        return convolve(padded, ones, strides=window.strides, dilations=window.dilations, group=len(ones))

    return sums(window.padded(x)) / sums(window.padded(torch.ones_like(x[:1, :1]), count_include_pad))


@operator("Gemm")
def general_product(
    a: Tensor, b: Tensor, c: Any = None, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Tensor:
    product = alpha * ((a.mT if transA else a) @ (b.mT if transB else b))
    return product if c is None else product + beta * c


@operator("LayerNormalization")
def layer_norm(x: Tensor, scale: Tensor, bias: Tensor | None = None, axis: int = -1, epsilon: float = 1e-5) -> Tensor:
    shape = x.shape[axis:]
    return functional.layer_norm(x, shape, scale.expand(shape), None if bias is None else bias.expand(shape), epsilon)
