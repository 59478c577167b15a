"""The table of operators, and how a node calls its own.

An operator is a function whose parameters have the names that ONNX gives the inputs and attributes. What was an
attribute in early opsets and an input later is then one parameter. It may also ask for `opset` and `output_count`.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

from torch import Tensor

from art_od.core.devices import sent
from art_od.estimators.exported.onnx.graph import Node

OPERATORS: dict[str, Callable[..., Any]] = {}
# Inputs of these names are settings, which an operator gets as Python numbers.
_SETTINGS = frozenset(
    {"axes", "axis", "ends", "k", "max", "min", "pads", "repeats", "scales", "shape", "sizes", "split", "starts"}
    | {"steps", "max_output_boxes_per_class", "iou_threshold", "score_threshold", "constant_value"}
)

F = TypeVar("F", bound=Callable[..., Any])


def operator(*kinds: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        OPERATORS.update(dict.fromkeys(kinds, function))
        return function

    return register


@cache
def _parameters(kind: str) -> list[str] | None:
    """The names of an operator's parameters; `None` for one of torch's own functions."""
    function = OPERATORS[kind]
    return list(inspect.signature(function).parameters) if function.__module__.startswith("art_od") else None


def with_settings(node: Node, constants: Mapping[str, Tensor]) -> Node:
    """`node` with its constant settings read once and for all, as attributes."""
    inputs, attributes = list(node.inputs), dict(node.attributes)
    for place, (parameter, name) in enumerate(zip(_parameters(node.kind) or (), inputs, strict=False)):
        if parameter in _SETTINGS and name in constants and not _is_variadic(node):
            inputs[place], attributes[parameter] = "", constants[name].tolist()
    return Node(node.kind, inputs, node.outputs, attributes)


def call(node: Node, inputs: Sequence[Any], opset: int) -> Sequence[Tensor]:
    function, names = OPERATORS[node.kind], _parameters(node.kind)
    if names is None:
        return [function(*_together(inputs))]
    offered = {"opset": opset, "output_count": len(node.outputs), **node.attributes}
    keywords = {name: offered[name] for name in names if name in offered}
    if _is_variadic(node):
        return [function(*_together(inputs), **keywords)]
    given = {name: value for name, value in zip(names, inputs, strict=False) if value is not None}
    keywords |= {name: given.pop(name).tolist() for name in _SETTINGS.intersection(given)}
    results = function(**keywords | dict(zip(given, _together(list(given.values())), strict=True)))
    return [results] if isinstance(results, Tensor) else results


def _is_variadic(node: Node) -> bool:
    return _parameters(node.kind)[:1] == ["inputs"]  # type: ignore[index]


def _together(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """What is computed from shapes stays on the host, until it meets a value of the device's."""
    if len(tensors) < 2:
        return tensors
    device = next((each.device for each in tensors if not each.is_cpu), None)
    return tensors if device is None else [sent(each, device) for each in tensors]
