"""Untrained weights that behave: finite gradients, boxes of a useful size, and a few confident detections.

mmdet's initial weights alone give NaN gradients in YOLOv3, a loss of 1e35 in SSD and no detections in most others.
"""

import re
from functools import partial
from typing import Any

import torch
from mmengine.logging import MMLogger
from torch import Tensor, nn

from art_od.estimators.mmdet.detector import MMDetector
from art_od.estimators.resizing import resize

_SMALLEST_PROBE, _PROBE_SIDE = 192, 256
# The mean and spread to give each output layer, by `HeadClass:path`. The first match counts.
_OUTPUTS = {
    r"YOLOV3Head:.*convs_pred\.\d": (-1.5, 1.0),
    r"SSDHead:.*cls_convs\.\d\.\d": (0.0, 1.5),
    r".*bbox_head\.\d\.fc_cls": (0.0, 4.0),  # A cascade takes the mean of three.
    r".*\.fc_cls": (0.0, 2.7),
    r".*\.(rpn_cls|\w*centerness)": (0.0, 1.0),
    r".*\.(\w+_cls(\.\d)?|cls_branches\.\d)": (-4.0, 1.2),
    r"FCOSHead:.*conv_reg": (2.5, 0.3),
    r".*rtm_reg\.\d": (1.5, 0.3),
    r"SSDHead:.*reg_convs\.\d\.\d|.*\.(\w+_reg|bbox_pred|reg_branches\.\d\.4)": (0.0, 0.3),
    r".*dot_product_projection_text": (0.0, 0.3),
}


def initialise(model: Any) -> None:
    """mmdet's own initial weights, without the line that it logs for each."""
    logger = MMLogger.get_current_instance()
    level = logger.level
    logger.setLevel("ERROR")
    try:
        model.init_weights()
    finally:
        logger.setLevel(level)


@torch.no_grad()
def calibrate(detector: MMDetector) -> None:
    """Scale each norm and output layer to what reaches it from two random pictures."""
    model, head = detector.model, type(getattr(detector.model, "bbox_head", None)).__name__
    hooks: dict[nn.Module, Any] = {}
    for path, module in model.named_modules():
        if isinstance(module, nn.BatchNorm2d):
            hooks[module] = module.register_forward_pre_hook(partial(_fit_norm, hooks))
        elif isinstance(module, nn.Conv2d | nn.Linear) and module.bias is not None:
            matches = (aim for pattern, aim in _OUTPUTS.items() if re.fullmatch(pattern, f"{head}:{path}"))
            if aim := next(matches, None):
                module.weight.normal_()
                hooks[module] = module.register_forward_hook(partial(_fit_output, hooks, *aim))
        elif head == "DETRHead" and path == "query_embedding":
            module.weight *= 4  # Otherwise all queries look at the whole image, and give the same answer.
        elif head == "GroundingDINOHead" and path in ("decoder.norm", "memory_trans_norm"):
            module.weight.fill_(0.05)  # Its logits are unscaled products of this norm's output.
    geometry = detector.geometry
    if geometry.keep_ratio:
        # Fewer pixels give the deep layers too few samples, and more cost time for nothing.
        side = min(geometry.scale or (_PROBE_SIDE,))
        geometry = geometry.with_size(min(max(side, _SMALLEST_PROBE), _PROBE_SIDE))
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # Sums round differently on more threads, and the weights identify stored results.
    try:
        detector.with_changes(geometry=geometry).query(_pictures()).predictions()
    finally:
        torch.set_num_threads(threads)
        for hook in hooks.values():
            hook.remove()


def _pictures() -> Tensor:
    """Noise at several scales, since white noise has far less in its coarse features than a photograph."""
    size = (_PROBE_SIDE, _PROBE_SIDE)
    layers = [resize(torch.randn(2, 3, side, side), size, antialias=False) for side in (4, 16, 64)]
    return (0.45 + 0.22 * torch.stack(layers).sum(0)).clamp(0, 1)


def _fit_norm(hooks: dict[nn.Module, Any], norm: Any, inputs: tuple[Tensor]) -> None:
    hooks[norm].remove()
    norm.running_var, norm.running_mean = torch.var_mean(inputs[0], (0, 2, 3))
    norm.running_var += 0.1 * norm.running_var.mean()  # Small maps give few samples.
    # mmdet starts the last norm of a residual block at zero. The bias keeps most units on, which tames the gradient.
    norm.weight.fill_(0.5 if norm.weight.any() else 0.2)
    norm.bias.fill_(0.5 if norm.weight[0] == 0.5 else 0)


def _fit_output(
    hooks: dict[nn.Module, Any], mean: float, spread: float, layer: Any, inputs: tuple[Tensor], output: Tensor
) -> Tensor:
    hooks[layer].remove()
    rows = (output.movedim(1, -1) if isinstance(layer, nn.Conv2d) else output).flatten(0, -2)
    centre = rows.mean(0)
    # Rows that barely differ, as an untrained DETR's do, are not blown up.
    gain = spread / torch.maximum((rows - centre).std(), 0.2 * rows.std())
    layer.weight *= gain
    layer.bias.copy_((layer.bias - centre) * gain + mean)
    return layer.forward(*inputs)
