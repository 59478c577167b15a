"""DETR: a fixed set of queries, a softmax with a background class, and no NMS."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from transformers.image_transforms import get_size_with_aspect_ratio

from art_od.core.boxes import from_centre_form, to_centre_form
from art_od.core.detections import Detections
from art_od.core.devices import has_bfloat16
from art_od.estimators.capabilities import Candidates, Pass
from art_od.estimators.detector import Detector
from art_od.estimators.resizing import normalise, resize


class DetrPass(Pass):
    @cached_property
    def pixels(self) -> Tensor:
        processor = self.detector.processor
        size = get_size_with_aspect_ratio(self.size, processor.size["shortest_edge"], processor.size["longest_edge"])
        return resize(normalise(self.images, processor.image_mean, processor.image_std), size, antialias=True)

    @cached_property
    def outputs(self) -> Any:
        return self.model(pixel_values=self.pixels)

    def candidates(self) -> list[Candidates]:
        return [
            Candidates.from_softmax(from_centre_form(boxes, self.size), logits[:, :-1], logits[:, -1])
            for logits, boxes in zip(self.outputs.logits, self.outputs.pred_boxes, strict=True)
        ]

    def predictions(self) -> list[Detections]:
        best = [(each.boxes, *each.scores.max(-1)) for each in self.candidates()]
        return [Detections(boxes=boxes, labels=labels, scores=scores) for boxes, scores, labels in best]

    def loss(self, targets: list[Detections]) -> list[dict[str, Tensor]]:
        config = self.model.config
        weights = {"loss_ce": 1, "loss_bbox": config.bbox_loss_coefficient, "loss_giou": config.giou_loss_coefficient}
        losses = []
        for logits, boxes, target in zip(self.outputs.logits, self.outputs.pred_boxes, targets, strict=True):
            labels = [{"class_labels": target.labels, "boxes": to_centre_form(target.boxes, self.size)}]
            _, parts, _ = self.model.loss_function(logits[None], labels, logits.device, boxes[None], config)
            losses.append({name: weight * parts[name] for name, weight in weights.items()})
        return losses

    def features(self) -> list[list[Tensor]]:
        mask = torch.ones_like(self.pixels[:, 0])
        stages = [stage for stage, _ in self.model.model.backbone(self.pixels, mask)]
        return [list(maps) for maps in zip(*stages, strict=True)]


class DetrDetector(Detector):
    pass_type = DetrPass

    def __init__(self, model: nn.Module, processor: Any, *, class_names: Sequence[str]) -> None:
        super().__init__(model, class_names=class_names)
        self.processor = processor

    def settings(self) -> dict[str, Any]:
        return {"processor": self.processor.to_dict()}

    def bfloat16_modules(self) -> list[nn.Module]:
        # The decoder and heads, whose outputs decide the matching in the loss, stay in float32.
        return [self.model.model.backbone, self.model.model.encoder]

    def accelerated(self, precision: str = "auto") -> "DetrDetector":
        tuned = super().accelerated(precision)
        if tuned.device.type == "cpu" and precision == "auto" and has_bfloat16(tuned.device):
            # On the CPU only plain matrix products use the bfloat16 units; fused attention does not.
            tuned.model.config._attn_implementation = "eager"
        return tuned
