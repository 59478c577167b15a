"""Rebuilding the model that a state dict was trained in. torchvision's builders vary it with the weights asked for."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from torch import Tensor, nn
from torchvision.models import get_model, mobilenet_v3_large
from torchvision.models.detection.ssdlite import SSDLiteFeatureExtractorMobileNet, SSDLiteHead
from torchvision.ops import FrozenBatchNorm2d

from art_od.core.errors import UsageError, abridged

State = Mapping[str, Tensor]

# The official weights of these switch their frozen norms' epsilon to zero, and models fine-tuned from them keep it.
_ZERO_EPSILON = (
    "fasterrcnn_resnet50_fpn",
    "maskrcnn_resnet50_fpn",
    "keypointrcnn_resnet50_fpn",
    "retinanet_resnet50_fpn",
)
# Each family's layer that scores classes, and the one that has four outputs for each anchor.
_PREDICTORS = (
    ("head.classification_head.cls_logits.weight", "head.regression_head.bbox_reg.weight"),
    ("head.classification_head.module_list.0.weight", "head.regression_head.module_list.0.weight"),
    ("head.classification_head.module_list.0.1.weight", "head.regression_head.module_list.0.1.weight"),
)
_UNUSED_HEADS = ("mask_head", "mask_predictor", "keypoint_head", "keypoint_predictor")
_SSDLITE_TAIL = "backbone.extra.0.0.0.weight"


def count_labels(state: State) -> int | None:
    """How many labels the head scores, background included. None if the head is not one of torchvision's."""
    if (scorer := state.get("roi_heads.box_predictor.cls_score.weight")) is not None:
        return len(scorer)
    for classes, boxes in _PREDICTORS:
        if classes in state and boxes in state:
            return len(state[classes]) // (len(state[boxes]) // 4)
    return None


def rebuild(builder: str, state: State, *, norm_eps: float | None) -> nn.Module:
    """`builder`'s model with `state` loaded. Nothing is downloaded."""
    state = _box_detector_in(state)
    labels = count_labels(state)
    if labels is None:
        raise UsageError("it has no torchvision detection head")
    model: Any = get_model(builder, weights=None, weights_backbone=None, num_classes=labels)
    for head in _UNUSED_HEADS if hasattr(model, "roi_heads") else ():
        setattr(model.roi_heads, head, None)
    if builder.startswith("ssdlite") and _SSDLITE_TAIL in state and state[_SSDLITE_TAIL].shape[1] == 960:
        _use_full_tail(model, labels)
    if norm_eps is None and builder in _ZERO_EPSILON:
        # A model with a variance of zero cannot have been trained with an epsilon of zero.
        norm_eps = 0.0 if all(state[key].all() for key in state if key.endswith("running_var")) else None
    _freeze_norms(model, state, norm_eps)
    _load(model, state)
    return model


def _box_detector_in(state: State) -> State:
    """`state` without the prefix that Lightning or `torch.compile` adds, and without mask and keypoint heads."""
    prefix = next((key.partition("backbone.")[0] for key in state if "backbone." in key), "")
    unused = tuple(f"{prefix}roi_heads.{head}." for head in _UNUSED_HEADS)
    return {
        key.removeprefix(prefix): value
        for key, value in state.items()
        if key.startswith(prefix) and not key.startswith(unused)
    }


def _use_full_tail(model: Any, labels: int) -> None:
    """SSDlite's last stage is half as wide, unless training started from the ImageNet backbone."""
    norm = partial(nn.BatchNorm2d, eps=0.001, momentum=0.03)
    model.backbone = SSDLiteFeatureExtractorMobileNet(mobilenet_v3_large(norm_layer=norm).features, 13, norm)
    channels = [672, 960, 512, 256, 256, 128]
    model.head = SSDLiteHead(channels, model.anchor_generator.num_anchors_per_location(), labels, norm)


def _freeze_norms(model: nn.Module, state: State, eps: float | None) -> None:
    """Builders that start from trained weights use frozen norms, which are the ones that count no batches."""
    for name, norm in list(model.named_modules()):
        if isinstance(norm, nn.BatchNorm2d) and f"{name}.num_batches_tracked" not in state:
            parent, _, child = name.rpartition(".")
            frozen = FrozenBatchNorm2d(norm.num_features, norm.eps if eps is None else eps)
            model.get_submodule(parent).add_module(child, frozen)


def _load(model: nn.Module, state: State) -> None:
    own = model.state_dict()
    if misshapen := [key for key in own if key in state and state[key].shape != own[key].shape]:
        raise UsageError(f"these have other shapes: {abridged(misshapen, 3)}")
    missing, unexpected = model.load_state_dict(state, strict=False)
    if missing or unexpected:
        raise UsageError(f"it lacks {abridged(missing, 3)}" if missing else f"it also has {abridged(unexpected, 3)}")
