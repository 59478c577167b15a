"""Rewriting a graph into fewer and plainer operators, which the accelerated path and the soft backward pass know."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from art_od.estimators.exported.onnx.graph import Graph, Node, needed
from art_od.estimators.exported.onnx.operators import OPERATORS, call

_UNARY = ("Sigmoid", "LeakyRelu", "GlobalAveragePool", "AveragePool", "Softmax")
QUANTISED = (
    *("ConvInteger", "MatMulInteger", "QGemm"),
    *(f"QLinear{kind}" for kind in ("Conv", "MatMul", "Add", "Mul", "Concat", *_UNARY)),
)


def simplified(graph: Graph, outer: Mapping[str, Tensor]) -> Graph:
    """`outer` has the constants that a branch may read."""
    constants, nodes = {**outer, **graph.constants, "#one": torch.ones(())}, []
    for node in (plain for each in needed(graph.nodes, graph.outputs) for plain in _in_floats(each)):
        if node.kind in OPERATORS and node.reads <= constants.keys():
            results = call(node, [constants.get(name) for name in node.inputs], graph.opset)
            constants.update(zip(node.outputs, results, strict=False))
        else:
            nodes.append(node)
    nodes = needed(_with_activations(nodes, constants), graph.outputs)
    return Graph(_with_first_rounding(nodes), constants, graph.outputs, graph.opset)


def _in_floats(node: Node) -> Iterator[Node]:
    """An operator on whole numbers, as the plain one between dequantising and quantising."""
    if node.kind not in QUANTISED:
        yield node
        return
    given, (result,) = [*node.inputs, *[""] * 9], node.outputs
    kind, bias, back = node.kind.removeprefix("QLinear").removesuffix("Integer").removeprefix("Q"), "", given[6:8]
    sources = [given[:3], given[3:6]]
    if node.kind.endswith("Integer"):
        sources, back = [[given[0], "#one", given[2]], [given[1], "#one", given[3]]], []
    elif kind in _UNARY:
        sources, back = sources[:1], given[3:5]
    elif kind == "Concat":
        sources, back = [given[start : start + 3] for start in range(2, len(node.inputs), 3)], given[:2]
    elif kind == "Conv":
        bias = given[8]
    elif kind == "Gemm":
        bias, back = given[6], given[7:9]
    if bias:
        yield Node("Mul", [given[1], given[4]], [f"{result}#bias scale"])
        sources.append([bias, f"{result}#bias scale"])
    # A weight may have a scale for each of its outputs.
    axis = 0 if kind == "Conv" or node.attributes.get("transB") else -1
    names = [f"{result}#{place}" for place in range(len(sources))]
    for source, name in zip(sources, names, strict=True):
        yield Node("DequantizeLinear", source, [name], {"axis": axis})
    is_quantised = bool(back and back[0])
    yield Node(kind, names, [f"{result}#float" if is_quantised else result], node.attributes)
    if is_quantised:
        yield Node("QuantizeLinear", [f"{result}#float", *back], [result])


def _with_first_rounding(nodes: list[Node]) -> list[Node]:
    """Marks where the results of learnt layers are first rounded.

    That swallows most of a faint change, unless it is aimed at values near a boundary. Deeper down, the noise of
    earlier roundings hides where the boundaries are, and aiming at them too weakens an attack.
    """
    learnt: set[str] = set()
    rounded: set[str] = set()
    marked = []
    for node in nodes:
        is_first = "QuantizeLinear" in node.kind and bool(node.reads & learnt) and not node.reads & rounded
        if node.kind in ("Conv", "MatMul", "Gemm") or node.reads & learnt:
            learnt.update(node.outputs)
        if is_first or node.reads & rounded:
            rounded.update(node.outputs)
        marked.append(replace(node, attributes={**node.attributes, "is_first": True}) if is_first else node)
    return marked


def _with_activations(nodes: list[Node], constants: Mapping[str, Tensor]) -> list[Node]:
    """Exporters spell SiLU and hardswish out, as a value times its own gate."""
    maker = {name: node for node in nodes for name in node.outputs}

    def made_by(name: str, kind: str, *numbers: float) -> str | None:
        """The value from which `kind` made `name`, with these constants."""
        node = maker.get(name)
        if node is None or node.kind != kind:
            return None
        free = [each for each in node.inputs if each not in constants]
        fixed = [constants[each] for each in node.inputs if each in constants]
        limits: list[Any] = [node.attributes.get(name) for name in ("min", "max")]
        own = [float(each) for each in fixed if each.numel() == 1] or limits
        return free[0] if len(free) == 1 and (not numbers or tuple(own) == numbers) else None

    def fused(node: Node) -> Node:
        product = maker.get(made_by(node.outputs[0], "Div", 6) or "") if node.kind == "Div" else node
        if product is None or product.kind != "Mul":
            return node
        for value, gate in (product.inputs, product.inputs[::-1]):
            if product is not node:
                kind = "HardSwish" if made_by(made_by(gate, "Clip", 0, 6) or "", "Add", 3) == value else None
            elif made_by(gate, "HardSigmoid") == value:
                slope, middle = maker[gate].attributes.get("alpha", 0.2), maker[gate].attributes.get("beta", 0.5)
                kind = "HardSwish" if abs(slope - 1 / 6) < 1e-4 and middle == 0.5 else None
            else:
                kind = "Silu" if made_by(gate, "Sigmoid") == value else None
            if kind:
                return Node(kind, [value], node.outputs)
        return node

    return list(map(fused, nodes))
