"""An ONNX graph as plain values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import torch
from torch import Tensor

_OWN_DOMAINS = ("", "ai.onnx", "com.microsoft")


@dataclass(eq=False)
class Node:
    kind: str
    inputs: list[str]
    """An empty name is an optional input that is left out."""
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)

    @property
    def branches(self) -> list[Graph]:
        return [each for each in self.attributes.values() if isinstance(each, Graph)]

    @property
    def reads(self) -> set[str]:
        """Its inputs, and whatever its branches take from outside."""
        return set(filter(None, self.inputs)).union(*(branch.reads for branch in self.branches))


@dataclass(eq=False)
class Graph:
    nodes: list[Node]
    constants: dict[str, Tensor]
    outputs: list[str]
    opset: int

    @classmethod
    def of(cls, model: onnx.ModelProto) -> Graph:
        model = onnx.inliner.inline_local_functions(model) if model.functions else model
        opset = next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), 1)
        return _graph(model.graph, opset)

    @property
    def reads(self) -> set[str]:
        made = {name for node in self.nodes for name in node.outputs}
        return set(self.outputs).union(*(node.reads for node in self.nodes)) - made - self.constants.keys()

    def all_nodes(self) -> Iterator[Node]:
        for node in self.nodes:
            for branch in node.branches:
                yield from branch.all_nodes()
            yield node


def needed(nodes: list[Node], outputs: Iterable[str]) -> list[Node]:
    """Those of `nodes` that `outputs` depend on."""
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if wanted.intersection(node.outputs):
            wanted |= node.reads
            kept.append(node)
    return kept[::-1]


def as_tensor(array: Any) -> Tensor:
    """Floats of fewer than 32 bits become float32."""
    array = np.asarray(array)
    return torch.from_numpy(array.astype(np.float32) if array.dtype.name in ("float16", "bfloat16") else array.copy())


def _graph(proto: onnx.GraphProto, opset: int) -> Graph:
    nodes = [
        Node(
            node.op_type if node.domain in _OWN_DOMAINS else f"{node.domain}.{node.op_type}",
            list(node.input),
            list(node.output),
            {each.name: _attribute(onnx.helper.get_attribute_value(each), opset) for each in node.attribute},
        )
        for node in proto.node
    ]
    constants = {each.name: as_tensor(onnx.numpy_helper.to_array(each)) for each in proto.initializer}
    return Graph(_in_order(nodes), constants, [each.name for each in proto.output], opset)


def _attribute(value: Any, opset: int) -> Any:
    if isinstance(value, onnx.GraphProto):
        return _graph(value, opset)
    if isinstance(value, onnx.TensorProto):
        return as_tensor(onnx.numpy_helper.to_array(value))
    return value.decode() if isinstance(value, bytes) else value


def _in_order(nodes: list[Node]) -> list[Node]:
    """Converters to float16 append their casts, which onnxruntime accepts. Nodes that are in order stay so.

    Checkpoints name each layer by its place in this order, which `graphlib` would change.
    """
    maker = {name: node for node in nodes for name in node.outputs if name}
    done: dict[Node, None] = {}
    for last in nodes:
        pending = [last]
        while pending:
            missing = [maker[name] for name in sorted(pending[-1].reads) if name in maker and maker[name] not in done]
            if not missing:
                done[pending.pop()] = None
            elif missing[0] in pending:
                raise ValueError("the graph has a cycle")
            else:
                pending.append(missing[0])
    return list(done)
