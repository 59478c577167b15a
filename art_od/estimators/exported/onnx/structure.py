"""Finding a detector's parts in its graph: the last NMS, and the backbone's stages."""

from collections import Counter
from collections.abc import Mapping

from torch import Tensor

from art_od.estimators.exported.onnx.graph import Graph, Node, needed

_LEARNT = ("Conv", "ConvInteger", "QLinearConv", "Gemm", "RoiAlign")
_STAGE_STRIDES = (3, 48)  # From a quarter to a thirty-second, with room for rounding.


def last_nms(graph: Graph) -> list[Node]:
    """The NMS nodes that no learnt layer follows, as one does a proposal network's."""
    feeding = needed(graph.nodes, (name for node in graph.nodes if node.kind in _LEARNT for name in node.inputs))
    late = Graph([node for node in graph.nodes if node not in set(feeding)], {}, [], graph.opset)
    return [node for node in late.all_nodes() if node.kind == "NonMaxSuppression"]


def convolved(nodes: list[Node]) -> list[str]:
    return list(dict.fromkeys(node.inputs[0] for node in nodes if node.kind == "Conv"))


def stage_ends(nodes: list[Node], maps: Mapping[str, Tensor], height: int) -> list[str]:
    """Among the `maps` that convolutions read, the one that ends each resolution on the first way down.

    That is the last which still leads to all the heads. Inside the block that leaves a resolution there are later ones,
    so a map that is read twice, by a shortcut or the neck, is preferred.
    """
    heads: dict[str, frozenset[Node]] = {}
    for node in reversed([each for each in nodes if each.kind != "Shape"]):
        below = frozenset().union(*(heads.get(name, ()) for name in node.outputs))
        for name in node.inputs:
            heads[name] = heads.get(name, frozenset()) | (below or frozenset([node] * (node.kind == "Conv")))
    readers = Counter(name for node in nodes if node.kind != "Shape" for name in node.inputs)

    levels: dict[int, list[str]] = {}
    for name in convolved(nodes):
        rows = maps[name].shape[2]
        is_a_stage = maps[name].ndim == 4 and _STAGE_STRIDES[0] < height / rows < _STAGE_STRIDES[1] and rows > 1
        if is_a_stage and rows <= min(levels, default=rows):
            levels.setdefault(rows, []).append(name)
    return [
        max(reversed(names), key=lambda name: (len(heads[name]), readers[name] > 1 and rows > min(levels)))
        for rows, names in levels.items()
    ]
