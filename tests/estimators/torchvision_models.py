"""torchvision's detector classes on tiny backbones, with seeded weights that give spread-out scores."""

from collections import OrderedDict

import numpy as np
import torch
from torch import nn
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.keypoint_rcnn import KeypointRCNNHeads, KeypointRCNNPredictor
from torchvision.models.detection.ssd import SSD
from torchvision.ops import Conv2dNormActivation, MultiScaleRoIAlign

NAMES = ["__background__", "cat", "dog", "bird"]
FAMILIES = ["faster_rcnn", "retinanet", "fcos", "ssd"]
_WIDTH = 32
_SIZES = {"min_size": 64, "max_size": 112}


def _trunk():
    channels = [(3, 8), (8, 16), (16, 16), (16, _WIDTH)]
    blocks = [Conv2dNormActivation(*pair, stride=2, activation_layer=nn.SiLU) for pair in channels]
    return nn.Sequential(OrderedDict(zip("abcd", blocks, strict=True)))


def _pyramid():
    return BackboneWithFPN(_trunk(), {"c": "0", "d": "1"}, [16, _WIDTH], _WIDTH)


def _rcnn(kind, **options):
    defaults = {"rpn_post_nms_top_n_train": 60, "rpn_post_nms_top_n_test": 30, "box_batch_size_per_image": 32}
    return kind(
        _pyramid(),
        rpn_anchor_generator=AnchorGenerator(((16,), (32,), (64,)), ((0.5, 1.0, 2.0),) * 3),
        box_roi_pool=MultiScaleRoIAlign(["0", "1"], 3, 2, canonical_scale=32),
        box_head=TwoMLPHead(_WIDTH * 9, 24),
        box_predictor=FastRCNNPredictor(24, len(NAMES)),
        **{**_SIZES, **defaults, **options},
    )


def _untrained(family, **options):
    if family == "faster_rcnn":
        return _rcnn(detection.FasterRCNN, **options)
    if family == "mask_rcnn":
        return _rcnn(detection.MaskRCNN, mask_predictor=nn.Conv2d(256, len(NAMES), 1))
    if family == "keypoint_rcnn":
        head, predictor = KeypointRCNNHeads(_WIDTH, (4,)), KeypointRCNNPredictor(4, 2)
        return _rcnn(detection.KeypointRCNN, keypoint_head=head, keypoint_predictor=predictor)
    if family == "retinanet":
        anchors = AnchorGenerator(((16,), (32,), (64,)), ((0.5, 1.0, 2.0),) * 3)
        return detection.RetinaNet(_pyramid(), len(NAMES), anchor_generator=anchors, topk_candidates=50, **_SIZES)
    if family == "fcos":
        anchors = AnchorGenerator(((8,), (16,), (32,)), ((1.0,),) * 3)
        return detection.FCOS(_pyramid(), len(NAMES), anchor_generator=anchors, **_SIZES)
    return SSD(_trunk(), DefaultBoxGenerator([[2]]), (96, 80), len(NAMES), head=detection.ssd.SSDHead([_WIDTH], [4], 4))


def tiny(family, **options):
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = _untrained(family, **options)
        for name, module in model.named_modules():
            if isinstance(module, nn.Conv2d | nn.Linear):
                is_box = any(word in name for word in ("bbox_pred", "bbox_reg"))
                nn.init.normal_(module.weight, std=(0.2 if is_box else 1.3) / module.weight[0].numel() ** 0.5)
            elif isinstance(module, nn.BatchNorm2d):
                module.running_mean.normal_(0, 0.1)
                module.running_var.uniform_(0.5, 1.5)
    if family in ("retinanet", "fcos"):
        nn.init.constant_(model.head.classification_head.cls_logits.bias, -1)
    if family == "fcos":
        nn.init.constant_(model.head.regression_head.bbox_reg.bias, 1.5)
    return model.eval()


def pictures(count=2, height=56, width=84):
    """Smooth 8-bit pictures, NCHW in [0, 1]."""
    coarse = torch.rand(count, 3, 7, 9, generator=torch.Generator().manual_seed(1))
    smooth = nn.functional.interpolate(coarse, (height, width), mode="bilinear")
    return (smooth * 255).round().numpy() / np.float32(255)


def objects():
    return [
        {"boxes": np.array([[5, 8, 33, 37], [40, 10, 78, 50]], np.float32), "labels": np.array([1, 3])},
        {"boxes": np.array([[20, 6, 52, 40]], np.float32), "labels": np.array([2])},
    ]


def assert_same(found, expected):
    """The same detections to the last bit. Equal scores may come in any order."""
    assert len(found) == len(expected) and sum(len(each["labels"]) for each in expected) > 0
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(_table(ours), _table(theirs))


def _table(found):
    table = np.column_stack([np.asarray(found[key]) for key in ("scores", "labels", "boxes")])
    return table[np.lexsort(table.T[::-1])]


def slope_ratio(detector, x, y, *, step):
    """The loss's finite difference along its gradient, over the slope that the gradient claims."""
    gradient = detector.loss_gradient(x, y)
    direction = gradient / np.linalg.norm(gradient)
    rise = detector.compute_loss(x + step * direction, y) - detector.compute_loss(x - step * direction, y)
    return rise / (2 * step) / np.linalg.norm(gradient)
