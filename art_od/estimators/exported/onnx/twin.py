"""A small interpreter: an ONNX graph as a torch module."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

from torch import Tensor, nn

from art_od.estimators.exported.onnx.batches import run_for_all
from art_od.estimators.exported.onnx.graph import Graph, Node
from art_od.estimators.exported.onnx.layers import layer_for
from art_od.estimators.exported.onnx.operators import OPERATORS, call, with_settings
from art_od.estimators.exported.onnx.simplifying import QUANTISED, simplified


def unknown_operators(graph: Graph) -> list[str]:
    return sorted({node.kind for node in graph.all_nodes()} - {*OPERATORS, *QUANTISED, "If"})


class Twin(nn.Module):
    def __init__(self, graph: Graph, outer: Mapping[str, Tensor] | None = None) -> None:
        super().__init__()
        graph = simplified(graph, outer or {})
        self.outputs, self.opset = graph.outputs, graph.opset
        self.layers = nn.ModuleDict()
        """By the place of the node that each runs."""
        self.nodes = [self._prepared(str(place), node, graph.constants) for place, node in enumerate(graph.nodes)]
        self._last_read = {name: place for place, node in enumerate(self.nodes) for name in node.inputs}
        self._made_at = {name: place for place, node in enumerate(self.nodes) for name in node.outputs}
        # Whole numbers are mostly sizes, which are read on the host. Floats follow the network to its device.
        self._whole_numbers: dict[str, Tensor] = {}
        self._buffer_of: dict[str, str] = {}
        for name in sorted(graph.constants.keys() & {*self._last_read, *self.outputs}):
            if graph.constants[name].is_floating_point():
                self._buffer_of[name] = f"constant_{len(self._buffer_of)}"
                self.register_buffer(self._buffer_of[name], graph.constants[name])
            else:
                self._whole_numbers[name] = graph.constants[name]

    def forward(
        self, given: Mapping[str, Any], wanted: Collection[str] | None = None, images: int = 1
    ) -> dict[str, Any]:
        """The values named in `wanted`, by default the graph's outputs. For several `images`, each is a `Value`."""
        values = {**given, **self._whole_numbers, **{name: self._buffers[own] for name, own in self._buffer_of.items()}}
        kept = set(self.outputs if wanted is None else wanted)
        last = max((self._made_at.get(name, -1) for name in kept), default=-1)
        for place, node in enumerate(self.nodes[: last + 1]):
            inputs = [values[name] if name else None for name in node.inputs]
            if images == 1:
                results = self._run(place, inputs)
            else:
                results = run_for_all(node, partial(self._run, place), inputs, images)  # type: ignore[assignment]
            values.update(zip(node.outputs, results, strict=False))
            for name in node.inputs:
                if self._last_read[name] == place and name not in kept:
                    values.pop(name, None)
        return {name: values[name] for name in kept}

    def _run(self, place: int, inputs: Sequence[Any]) -> Sequence[Tensor]:
        node = self.nodes[place]
        layer: Any = self.layers._modules.get(str(place))
        if node.kind == "If":
            branch = layer["then_branch" if inputs[0] else "else_branch"]
            return list(map(branch(dict(zip(node.inputs, inputs, strict=True))).get, branch.outputs))
        return call(node, inputs, self.opset) if layer is None else [layer(inputs[0])]

    def _prepared(self, place: str, node: Node, constants: Mapping[str, Tensor]) -> Node:
        if node.kind == "If":
            self.layers[place] = nn.ModuleDict({name: Twin(each, constants) for name, each in node.attributes.items()})
            return Node("If", [node.inputs[0], *sorted(node.reads - constants.keys())], node.outputs)
        if (layer := layer_for(node, constants)) is None:
            return with_settings(node, constants)
        self.layers[place] = layer
        return Node(node.kind, node.inputs[:1], node.outputs)
