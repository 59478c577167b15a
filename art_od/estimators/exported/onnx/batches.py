"""Running a node on several images at once, in a graph that was written for one.

The images' values lie one after the other along the first axis, so that most operators need no change. The graph still
sees the shapes of one image, since many have its batch of 1 written into their constants.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from art_od.estimators.exported.onnx.graph import Node

Run = Callable[[Sequence[Any]], Sequence[Tensor]]
"""A node, from its inputs to its outputs."""

_BROADCASTING = frozenset(
    {"Add", "Sub", "Mul", "Div", "Pow", "Where", "Clip", "Round", "Sigmoid", "Relu", "LeakyRelu", "PRelu", "Silu"}
    | {"HardSwish", "HardSigmoid", "Gelu", "MatMul"}
)
_ON_MAPS = frozenset({"Conv", "BatchNormalization", "MaxPool", "AveragePool", "GlobalAveragePool"})
_DEFAULT_AXES = {"Concat": 0, "Split": 0, "Softmax": -1, "TopK": -1, "GatherElements": 0}
_OF_SHAPES = ("Shape", "Size")
_VARYING = ("NonMaxSuppression", "NonZero", "If", "RoiAlign")


@dataclass(frozen=True, eq=False)
class Joined:
    """A value of each image, all of one shape and with at least one axis."""

    values: Tensor


Value = Tensor | Joined | list[Tensor] | None
"""A tensor is the same for all images, and a list has one for each."""


def of_each(value: Value, count: int) -> list[Any]:
    if isinstance(value, Joined):
        return list(value.values.split([len(value.values) // count] * count))
    return value if isinstance(value, list) else [value] * count


def run_for_all(node: Node, run: Run, inputs: Sequence[Value], count: int) -> Sequence[Value]:
    if not any(isinstance(each, Joined | list) for each in inputs):
        return run(inputs)
    if node.kind in _VARYING or any(isinstance(each, list) for each in inputs):
        return _one_by_one(run, inputs, count)
    tensors: list[Any] = [each.values if isinstance(each, Joined) else each for each in inputs]
    if node.kind in _OF_SHAPES:
        return run([tensors[0][: len(tensors[0]) // count]])
    # The soft backward pass and the CPU's layers cannot see through `vmap`, so what they look for must not need it.
    if _keeps_images_apart(node, inputs):
        return list(map(Joined, run(tensors)))
    axes = [0 if isinstance(each, Joined) else None for each in inputs]
    stacks = [own if axis is None else own.unflatten(0, (count, -1)) for own, axis in zip(tensors, axes, strict=True)]
    try:
        results = torch.vmap(lambda *own: tuple(run(own)), tuple(axes))(*stacks)
    except RuntimeError:  # It reads its inputs' values, or has a derivative of its own.
        return _one_by_one(run, inputs, count)
    return [Joined(each.flatten(0, 1)) if each.ndim > 1 else list(each) for each in results]


def _one_by_one(run: Run, inputs: Sequence[Value], count: int) -> Sequence[Value]:
    results = [run(own) for own in zip(*(of_each(each, count) for each in inputs), strict=True)]
    return [list(own) for own in zip(*results, strict=True)]


def _keeps_images_apart(node: Node, inputs: Sequence[Value]) -> bool:
    """Whether the node, as it is, treats each place on the first axis by itself."""
    joined = [each.values for each in inputs if isinstance(each, Joined)]
    common = [each for each in inputs if isinstance(each, Tensor)]
    rank = joined[0].ndim
    if any(each.ndim != rank or len(each) != len(joined[0]) for each in joined):
        return False
    if node.kind in _ON_MAPS:
        return len(joined) == 1 and isinstance(inputs[0], Joined)
    if node.kind in _DEFAULT_AXES:
        return not common and node.attributes.get("axis", _DEFAULT_AXES[node.kind]) % rank > 0
    if node.kind == "MatMul" and rank < 3:
        return rank == 2 and len(joined) == 1 and isinstance(inputs[0], Joined) and all(w.ndim < 3 for w in common)
    if node.kind in ("QuantizeLinear", "DequantizeLinear"):
        return len(joined) == 1 and isinstance(inputs[0], Joined) and all(each.numel() == 1 for each in common)
    fits = all(each.ndim < rank or (each.ndim == rank and len(each) == 1) for each in common)
    return node.kind in _BROADCASTING and fits
