"""Putting a twin's weights back into the graph that it was made from."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import numpy_helper

from art_od.estimators.exported.onnx.layers import weights_of
from art_od.estimators.exported.onnx.twin import Twin


def with_weights_of(twin: Twin, content: bytes) -> onnx.ModelProto:
    """The model in `content`. Each weight keeps its name and type, unless it was shared or computed and has changed."""
    model = onnx.load_from_string(content)
    if model.functions:  # The twin knows its nodes by the names that they have once these are written out.
        model = onnx.inliner.inline_local_functions(model)
    weights = _Weights(model.graph)
    for place, layer in twin.layers.items():
        node = weights.makers[twin.nodes[int(place)].outputs[0]]
        for number, weight in enumerate(weights_of(layer) if node.op_type != "If" else (), 1):
            weights.put(node, number, weight.detach().cpu().numpy())
    return model


class _Weights:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph = graph
        self.makers = {node.output[0]: node for node in graph.node}
        self._stored = {each.name: each for each in graph.initializer}
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self._stored[node.output[0]] = node.attribute[0].t
        self._readers = Counter(_reads(graph))

    def put(self, node: onnx.NodeProto, number: int, values: np.ndarray) -> None:
        names = self._way_back(node.input[number])
        source = self._stored.get(names[-1])
        old = None if source is None else numpy_helper.to_array(source)
        if old is not None and np.array_equal(old, values.astype(old.dtype)):
            return
        if source is not None and old is not None and all(self._readers[name] == 1 for name in names):
            source.CopyFrom(numpy_helper.from_array(values.astype(old.dtype), source.name))
            return
        self._readers[node.input[number]] -= 1
        node.input[number] = f"{node.output[0]} weight {number}"
        self._graph.initializer.append(numpy_helper.from_array(values.astype(self._type(names[0])), node.input[number]))

    def _way_back(self, name: str) -> list[str]:
        """From a value through any casts and copies to what they are made of."""
        names = [name]
        while (maker := self.makers.get(names[-1])) and maker.op_type in ("Cast", "Identity"):
            names.append(maker.input[0])
        return names

    def _type(self, name: str) -> np.dtype:
        """Of a constant value."""
        while name not in self._stored and (maker := self.makers.get(name)) and maker.input:
            if maker.op_type == "Cast":
                return onnx.helper.tensor_dtype_to_np_dtype(
                    next(each.i for each in maker.attribute if each.name == "to")
                )
            name = maker.input[0]
        known = self._stored[name].data_type if name in self._stored else onnx.TensorProto.FLOAT
        return onnx.helper.tensor_dtype_to_np_dtype(known)


def _reads(graph: onnx.GraphProto) -> Iterator[str]:
    yield from (each.name for each in graph.output)
    for node in graph.node:
        yield from node.input
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                yield from _reads(attribute.g)
