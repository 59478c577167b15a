"""What torchvision's detectors share: the input transform, the backbone and the thresholds.

Their `forward` gives a loss only in training mode, so the passes call its parts themselves.
"""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.transform import GeneralizedRCNNTransform, resize_boxes
from torchvision.ops import clip_boxes_to_image

from art_od.core.batching import Size
from art_od.core.boxes import rescale
from art_od.core.constants import constant
from art_od.core.detections import Detections
from art_od.estimators.capabilities import NEVER, Pass
from art_od.estimators.detector import Detector
from art_od.estimators.frames import Frame

_MOST_SHAPES = 64
_anchors: WeakKeyDictionary[nn.Module, dict[Any, Tensor]] = WeakKeyDictionary()


class TorchvisionPass(Pass):
    @classmethod
    def frame(cls, detector: Any, size: Size) -> Frame | None:
        transform = detector.model.transform
        if type(transform) is not GeneralizedRCNNTransform or transform._skip_resize:
            return None
        scale = min(transform.min_size[-1] / min(size), transform.max_size / max(size))
        width, height = transform.fixed_size or (int(size[1] * scale), int(size[0] * scale))
        return Frame(inner=(height, width))

    @cached_property
    def inputs(self) -> ImageList:
        transform = self.model.transform
        if not self.images.is_cpu and type(transform) is GeneralizedRCNNTransform:  # It copies both for each image.
            mean, std = (constant(each, self.images) for each in (transform.image_mean, transform.image_std))
            transform = altered(transform, image_mean=mean, image_std=std)
        return transform(list(self.images))[0]

    def anchors_of(self, generator: nn.Module) -> Tensor:
        """The same for every image of the batch. Making them waits for a device, so there they are kept."""
        levels = list(self.pyramid.values())
        if self.images.is_cpu:
            return generator(self.inputs, levels)[0]
        kept = _anchors.setdefault(generator, {})
        key = self.inputs.tensors.shape[2:], self.inputs.image_sizes[0], levels[0].device, levels[0].dtype
        if key not in kept:
            if len(kept) >= _MOST_SHAPES:
                kept.clear()
            with torch.inference_mode(False):
                kept[key] = generator(self.inputs, levels)[0]
        return kept[key]

    @cached_property
    def stages(self) -> Mapping[str, Tensor]:
        maps = _trunk(self.model)(self.inputs.tensors)
        return {"0": maps} if isinstance(maps, Tensor) else maps

    @cached_property
    def pyramid(self) -> Mapping[str, Tensor]:
        """What the heads read."""
        return self.stages if _trunk(self.model) is self.model.backbone else self.model.backbone.fpn(self.stages)

    def features(self) -> list[list[Tensor]]:
        return [list(maps) for maps in zip(*self.stages.values(), strict=True)]

    def loss(self, targets: list[Detections]) -> list[dict[str, Tensor]]:
        inner = [{"boxes": self.to_network(target.boxes), "labels": target.labels} for target in targets]
        return [{name: parts[name] for name in self.detector.components} for parts in self.training_losses(inner)]

    def training_losses(self, targets: list[dict[str, Tensor]]) -> list[dict[str, Tensor]]:
        """For each image, what `forward` would return in training if the image were alone in its batch."""
        raise NotImplementedError

    def to_network(self, boxes: Tensor) -> Tensor:
        return self._resized(boxes, self.size, self.inputs.image_sizes[0])

    def to_image(self, boxes: Tensor) -> Tensor:
        """Decoded boxes, clipped as the model reports them, in the pixels of the image as passed."""
        size = self.inputs.image_sizes[0]
        return rescale(clip_boxes_to_image(boxes, size), size, self.size)

    def reported(self, boxes: Tensor, scores: Tensor, labels: Tensor) -> Detections:
        boxes = self._resized(boxes, self.inputs.image_sizes[0], self.size)
        return Detections(boxes=boxes, labels=labels, scores=scores)

    @staticmethod
    def _resized(boxes: Tensor, source: Sequence[int], target: Sequence[int]) -> Tensor:
        """With torchvision's own rounding of the ratios, which it would copy to the device one by one."""
        return boxes * constant(resize_boxes(torch.ones(1, 4), source, target)[0].tolist(), boxes)

    def with_thresholds(self, module: nn.Module) -> Any:
        detector = self.detector
        return altered(
            module,
            score_thresh=detector.score_threshold,
            nms_thresh=detector.nms_threshold,
            detections_per_img=detector.max_detections,
        )


class TorchvisionDetector(Detector):
    loss_names: ClassVar[tuple[str, ...]]
    has_background: ClassVar[bool] = False
    """Whether label 0 is a softmax's background."""

    def __init__(self, model: Any, *, class_names: Sequence[str]) -> None:
        super().__init__(model, class_names=class_names)
        last_stage = getattr(model, "roi_heads", model)
        self.score_threshold = last_stage.score_thresh
        self.nms_threshold = last_stage.nms_thresh
        self.max_detections = last_stage.detections_per_img
        self.components = self.loss_names

    def settings(self) -> dict[str, Any]:
        # Sizes, anchors, matching thresholds and each norm's epsilon are attributes, which no state dict holds.
        attributes = {name: _settings_of(module) for name, module in self.model.named_modules()}
        return {"components": self.components, "attributes": attributes}

    def bfloat16_modules(self) -> list[nn.Module]:
        backbone = self.model.backbone
        return [backbone] if _trunk(self.model) is backbone else [backbone.body, backbone.fpn]

    def replayable_modules(self) -> list[nn.Module]:
        return [_trunk(self.model)]


def altered(module: nn.Module, **attributes: Any) -> Any:
    """A module that shares `module`'s layers and weights, so that the owner's keeps its attributes."""
    twin = copy.copy(module)
    vars(twin).update(attributes)
    return twin


def split_background(logits: Tensor) -> tuple[Tensor, Tensor]:
    """A softmax head's logits by label, in which label 0 never wins, and the background's."""
    return torch.cat([torch.full_like(logits[..., :1], NEVER), logits[..., 1:]], -1), logits[..., 0]


def _trunk(model: Any) -> nn.Module:
    """The backbone without its feature pyramid."""
    backbone = model.backbone
    return backbone.body if type(backbone).forward is BackboneWithFPN.forward else backbone


def _settings_of(part: Any) -> dict[str, Any]:
    """torchvision keeps some of its settings in helpers, such as a head's matcher."""
    return {
        key: [type(value), _settings_of(value)] if type(value).__module__.endswith("detection._utils") else value
        for key, value in vars(part).items()
        if _is_setting(key)
    }


def _is_setting(attribute: str) -> bool:
    if attribute.startswith("_"):
        return attribute in ("_pre_nms_top_n", "_post_nms_top_n", "_loss_type")
    # The RoI pooler fills in `scales` and `map_levels` on its first call.
    return attribute not in ("training", "forward", "scales", "map_levels")
