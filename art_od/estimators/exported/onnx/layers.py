"""Nodes with fixed weights as torch's own layers, which the accelerated path rewrites and fine-tuning trains."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from art_od.estimators.exported.onnx.graph import Node


def layer_for(node: Node, constants: Mapping[str, Tensor]) -> nn.Module | None:
    """A layer that takes the node's first input, if there is one that computes the same."""
    names, settings = list(filter(None, node.inputs[1:])), node.attributes
    if node.kind not in ("Conv", "MatMul", "BatchNormalization") or not constants.keys() >= set(names):
        return None
    weight, *rest = (constants[name] for name in names)
    layer: nn.Module
    with torch.device("meta"):  # No random numbers are drawn for weights that are replaced at once.
        if node.kind == "BatchNormalization":
            layer = _Norm(len(weight), settings.get("epsilon", 1e-5))
            layer.running_mean, layer.running_var, layer.num_batches_tracked = *rest[1:], None
        elif node.kind == "MatMul" and weight.ndim == 2 and weight.is_floating_point():
            layer, weight = nn.Linear(len(weight), weight.shape[1], False), weight.T.contiguous()
        elif node.kind == "Conv" and weight.ndim == 4 and _pads_evenly(settings):
            groups, padding = settings.get("group", 1), tuple(settings.get("pads", [0, 0])[:2])
            steps, gaps = (tuple(settings.get(key, [1, 1])) for key in ("strides", "dilations"))
            layer = nn.Conv2d(weight.shape[1] * groups, len(weight), weight.shape[2:], steps, padding, gaps, groups)  # type: ignore[arg-type]
        else:
            return None
    layer.weight = nn.Parameter(weight.clone(), requires_grad=False)
    layer.bias = nn.Parameter(rest[0].clone(), requires_grad=False) if rest else None
    return layer


def weights_of(layer: nn.Module) -> list[Tensor]:
    """The inputs after the first of the node that `layer` stands for, as far as they can be trained."""
    return [each.T if isinstance(layer, nn.Linear) else each for each in layer.parameters()]


def _pads_evenly(settings: Mapping[str, list[int]]) -> bool:
    pads = settings.get("pads", [0] * 4)
    return pads[:2] == pads[2:] and settings.get("auto_pad", "NOTSET") in ("NOTSET", "VALID")


class _Norm(nn.BatchNorm2d):
    def forward(self, input: Tensor) -> Tensor:
        statistics = self.running_mean, self.running_var
        return nn.functional.batch_norm(input, *statistics, self.weight, self.bias, eps=self.eps)
