"""OWL-ViT and OWLv2: each patch of a vision transformer gives a box, and is compared with each class's embedding."""

from functools import cached_property
from typing import Any, ClassVar

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn.functional import normalize
from torchvision.ops import box_convert, generalized_box_iou, sigmoid_focal_loss

from art_od.core.batching import Size
from art_od.core.boxes import to_centre_form
from art_od.core.detections import Detections
from art_od.core.devices import sent
from art_od.estimators.capabilities import Pass
from art_od.estimators.frames import Frame
from art_od.estimators.huggingface.base import TransformersPass, patch_maps
from art_od.estimators.huggingface.inputs import Inputs, squared_frame, squared_then_resized
from art_od.estimators.huggingface.prompting import OpenVocabularyDetector
from art_od.estimators.huggingface.rewiring import recording, stand_in
from art_od.estimators.query import frozen


class OwlVitPass(TransformersPass):
    @cached_property
    def outputs(self) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Logits by phrase, boxes, and the output of each layer of the image tower."""
        pixels, (path,) = self.inputs.pixels, self.detector.bfloat16_paths
        layer_outputs: list[Tensor] = []
        model = stand_in(self.model, {path: recording(self.model.get_submodule(path), layer_outputs)})
        off_size = set(pixels.shape[-2:]) != {model.config.vision_config.image_size}
        grid = model.image_embedder(pixels, interpolate_pos_encoding=off_size)[0]
        patches = grid.flatten(1, 2)
        embeddings = sent(self.detector.prompt.tensors["embeddings"], pixels.device)
        logits, _ = model.class_predictor(patches, embeddings[None])
        return logits, model.box_predictor(patches, grid, interpolate_pos_encoding=off_size), layer_outputs

    def queries(self) -> tuple[Tensor, Tensor]:
        logits, boxes, _ = self.outputs
        return self.detector.prompt.by_label(logits), boxes

    def loss(self, targets: list[Detections]) -> list[dict[str, Tensor]]:
        return [
            _matched_loss(logits, boxes, target.labels, to_centre_form(target.boxes, self.inputs.frame))
            for logits, boxes, target in zip(*self.outputs[:2], self.detector.prompt.by_phrase(targets), strict=True)
        ]

    def features(self) -> list[list[Tensor]]:
        return patch_maps(self.outputs[2], self.inputs.pixels, self.model.config.vision_config.patch_size)


class Owlv2Pass(OwlVitPass):
    @classmethod
    def frame(cls, detector: Any, size: Size) -> Frame:
        return squared_frame(size, detector.processor)

    @cached_property
    def inputs(self) -> Inputs:
        return squared_then_resized(self.images, self.detector.processor)


def _matched_loss(logits: Tensor, boxes: Tensor, labels: Tensor, true_boxes: Tensor) -> dict[str, Tensor]:
    """The loss of Minderer et al. (2022), which transformers lacks: DETR's matching, with three equal terms.

    They are the focal loss of `logits` (Q, phrases), and the L1 and GIoU losses of `boxes` (Q, 4) in centre form.
    """
    absent, present = (sigmoid_focal_loss(logits, torch.full_like(logits, truth), alpha=0.3) for truth in (0, 1))
    corners = (box_convert(each, "cxcywh", "xyxy") for each in (boxes, true_boxes))
    # What pairing each query with each object would add to each term.
    costs = {
        "loss_ce": (present - absent)[:, labels],
        "loss_bbox": (boxes[:, None] - true_boxes).abs().sum(-1),
        "loss_giou": 1 - generalized_box_iou(*corners),
    }
    pairs = linear_sum_assignment(torch.stack(list(costs.values())).sum(0).detach().cpu().nan_to_num())
    pairs = tuple(sent(torch.from_numpy(each), logits.device) for each in pairs)
    losses = {name: cost[pairs].sum() for name, cost in costs.items()}
    losses["loss_ce"] = losses["loss_ce"] + absent.sum()
    return {name: loss / max(len(labels), 1) for name, loss in losses.items()}


class OwlVitDetector(OpenVocabularyDetector):
    pass_type: ClassVar[type[Pass]] = OwlVitPass
    processor_class = "OwlViTImageProcessor"
    bfloat16_paths = ("owlvit.vision_model.encoder.layers",)
    confidence = 0.1

    @classmethod
    def default_processor_settings(cls, config: Any) -> dict[str, Any]:
        return {"size": dict.fromkeys(("height", "width"), config.vision_config.image_size)}

    def encode(self, phrases: list[str]) -> dict[str, Tensor]:
        config = self.model.config
        longest = config.text_config.max_position_embeddings
        text = self.tokenizer(phrases, padding=True, truncation=True, max_length=longest, return_tensors="pt")
        tokens, mask = text["input_ids"].to(self.device), text["attention_mask"].to(self.device)
        with frozen(self.model):
            embeddings = getattr(self.model, config.model_type).get_text_features(tokens, mask).pooler_output
        return {"input_ids": tokens, "embeddings": normalize(embeddings, dim=-1)}


class Owlv2Detector(OwlVitDetector):
    pass_type = Owlv2Pass
    processor_class = "Owlv2ImageProcessor"
    bfloat16_paths = ("owlv2.vision_model.encoder.layers",)
