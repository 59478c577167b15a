"""Element-wise operators, activations and reductions."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from art_od.estimators.exported.onnx.operators.table import OPERATORS, operator

_SAME_NAME = "Abs Add Atan Ceil Cos Erf Exp Floor Log MatMul Mul Neg Reciprocal Sigmoid Sign Sin Sqrt Sub Tanh"
OPERATORS |= {kind: getattr(torch, kind.lower()) for kind in (*_SAME_NAME.split(), "Where", "IsNaN")}
OPERATORS |= {
    "And": torch.logical_and,
    "Or": torch.logical_or,
    "Xor": torch.logical_xor,
    "Not": torch.logical_not,
    "BitwiseAnd": torch.bitwise_and,
    "BitwiseOr": torch.bitwise_or,
    "BitwiseNot": torch.bitwise_not,
    "Equal": torch.eq,
    "Greater": torch.gt,
    "GreaterOrEqual": torch.ge,
    "Less": torch.lt,
    "LessOrEqual": torch.le,
    "Relu": functional.relu,
    "Silu": functional.silu,
    "HardSwish": functional.hardswish,
    "Mish": functional.mish,
    "Softplus": functional.softplus,
    "Div": lambda a, b: a / b if a.is_floating_point() else torch.div(a, b, rounding_mode="trunc"),
    "Pow": lambda x, y: (x**y).to(x.dtype),
    "Mod": lambda a, b, fmod=0: torch.fmod(a, b) if fmod else torch.remainder(a, b),
    "Sum": lambda *inputs: functools.reduce(torch.add, inputs),
    "Mean": lambda *inputs: functools.reduce(torch.add, inputs) / len(inputs),
    "LpNormalization": lambda x, axis=-1, p=2: functional.normalize(x, p, axis),
    "Max": lambda *inputs: functools.reduce(torch.maximum, inputs),
    "Min": lambda *inputs: functools.reduce(torch.minimum, inputs),
    "Elu": lambda x, alpha=1.0: functional.elu(x, alpha),
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, negative_slope=alpha),
    "PRelu": lambda x, slope: x.where(x > 0, x * slope),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "Gelu": lambda x, approximate="none": functional.gelu(x, approximate=approximate),
    "Einsum": lambda *inputs, equation: torch.einsum(equation, *inputs),
}


@operator("IsInf")
def is_infinite(x: Tensor, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return (x.isneginf() & bool(detect_negative)) | (x.isposinf() & bool(detect_positive))


@operator("Clip")
def clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    low, high = (each[0] if isinstance(each, list) else each for each in (min, max))
    if (low, high) == (0, 6) and x.is_floating_point():
        return functional.relu6(x)
    return x if low is None and high is None else x.clamp(low, high)


def _softmax(function: Callable[..., Tensor], x: Tensor, axis: int | None, opset: int) -> Tensor:
    if opset >= 13 or axis in (-1, x.ndim - 1):
        return function(x, -1 if axis is None else axis)
    return function(x.flatten(1 if axis is None else axis), -1).view_as(x)  # All later axes counted as one.


OPERATORS["Softmax"] = lambda x, axis=None, opset=0: _softmax(torch.softmax, x, axis, opset)
OPERATORS["LogSoftmax"] = lambda x, axis=None, opset=0: _softmax(torch.log_softmax, x, axis, opset)


def _reduction(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(x: Tensor, axes: list[int] | None = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        if not axes and noop_with_empty_axes:
            return reduce(x[..., None], [-1], keepdim=False).to(x.dtype)
        return reduce(x, axes or list(range(x.ndim)), keepdim=bool(keepdims)).to(x.dtype)

    return run


def _product(x: Tensor, axes: list[int], keepdim: bool) -> Tensor:
    for axis in sorted((axis % x.ndim for axis in axes), reverse=True):
        x = x.prod(axis, keepdim=keepdim)
    return x


def _extreme(reduce: Callable[..., Tensor], of_nothing: float) -> Callable[..., Tensor]:
    def run(x: Tensor, axes: list[int], keepdim: bool) -> Tensor:
        if x.numel():
            return reduce(x, axes, keepdim)
        return torch.full_like(x.sum(axes, keepdim).float(), of_nothing > 0 if x.dtype == torch.bool else of_nothing)

    return run


_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "Sum": torch.sum,
    "Mean": lambda x, axes, keepdim: (x if x.is_floating_point() else x.double()).mean(axes, keepdim),
    "Max": _extreme(torch.amax, -math.inf),
    "Min": _extreme(torch.amin, math.inf),
    "Prod": _product,
    "SumSquare": lambda x, axes, keepdim: (x * x).sum(axes, keepdim),
    "L2": lambda x, axes, keepdim: torch.linalg.vector_norm(x, dim=axes, keepdim=keepdim),
}
OPERATORS |= {f"Reduce{kind}": _reduction(reduce) for kind, reduce in _REDUCTIONS.items()}


@operator("CumSum")
def cumulative_sum(x: Tensor, axis: Any, exclusive: int = 0, reverse: int = 0) -> Tensor:
    axis = axis[0] if isinstance(axis, list) else axis
    sums = x.flip(axis).cumsum(axis).flip(axis) if reverse else x.cumsum(axis)
    return (sums - x if exclusive else sums).to(x.dtype)
