"""DETR and its descendants with a fixed list of classes."""

import copy
from typing import Any, ClassVar

from torch import Tensor

from art_od.core.batching import Size
from art_od.core.detections import Detections
from art_od.estimators.capabilities import Candidates, Pass
from art_od.estimators.frames import Frame
from art_od.estimators.huggingface.base import TransformersDetector, patch_maps
from art_od.estimators.huggingface.inputs import float_frame
from art_od.estimators.huggingface.rewiring import recording
from art_od.estimators.huggingface.set_prediction import SetPredictionPass


class DetrPass(SetPredictionPass):
    """A softmax whose last class is the background."""

    def scored(self, boxes: Tensor, logits: Tensor) -> Candidates:
        return Candidates.from_softmax(boxes, logits[..., :-1], logits[..., -1])


class TableTransformerPass(DetrPass):
    backbone_path = "model.backbone.conv_encoder"


class YolosPass(DetrPass):
    """DETR's heads on a plain vision transformer."""

    multiple = 16

    def rewiring(self) -> dict[str, Any]:
        self.layer_outputs: list[Tensor] = []
        # YOLOS has no decoder layers to supervise, and transformers fails on a configuration that asks for it.
        config = copy.copy(self.model.config)
        config.auxiliary_loss = False
        return {"vit.encoder.layer": recording(self.model.vit.encoder.layer, self.layer_outputs), "config": config}

    def arguments(self) -> dict[str, Any]:
        return {"pixel_values": self.inputs.pixels}

    def features(self) -> list[list[Tensor]]:
        self.queries()
        return patch_maps(self.layer_outputs, self.inputs.pixels, self.model.config.patch_size)


class ConditionalDetrPass(SetPredictionPass):
    """One sigmoid per class, so that a box may be reported with several labels."""

    def most_reported(self) -> int:
        return self.detector.max_detections

    def reported(self, candidates: Candidates) -> Detections:
        logits = candidates.logits
        best, places = logits.flatten().topk(min(self.most_reported(), logits.numel()))
        classes = logits.shape[1]
        return Detections(boxes=candidates.boxes[places // classes], labels=places % classes, scores=best.sigmoid())


class DeformableDetrPass(ConditionalDetrPass):
    cuts_gradients = True


class RtDetrPass(DeformableDetrPass):
    layers_first = False

    def most_reported(self) -> int:
        return self.model.config.num_queries

    def loss_weights(self) -> dict[str, float]:
        # This family's loss function has applied the weights already.
        return {"loss_vfl": 1, "loss_bbox": 1, "loss_giou": 1}


class LwDetrPass(DeformableDetrPass):
    def loss_weights(self) -> dict[str, float]:
        return {**super().loss_weights(), "loss_ce": self.model.config.class_loss_coefficient}


class RfDetrPass(LwDetrPass):
    @classmethod
    def frame(cls, detector: Any, size: Size) -> Frame:
        return float_frame(size, detector.processor)

    def most_reported(self) -> int:
        return self.model.config.num_queries

    def features(self) -> list[list[Tensor]]:
        return [[maps] for maps in self.stages[0]]  # Its backbone gives one map and its mask.


class DetrDetector(TransformersDetector):
    pass_type: ClassVar[type[Pass]] = DetrPass
    processor_class = "DetrImageProcessor"
    bfloat16_paths = ("model.backbone", "model.encoder")


class TableTransformerDetector(DetrDetector):
    pass_type = TableTransformerPass
    bfloat16_paths = ("model.backbone.conv_encoder", "model.encoder")


class LwDetrDetector(TransformersDetector):
    pass_type: ClassVar[type[Pass]] = LwDetrPass
    processor_class = "DeformableDetrImageProcessor"
    bfloat16_paths = ("model.backbone",)
    confidence = 0.3

    @classmethod
    def default_processor_settings(cls, config: Any) -> dict[str, Any]:
        side = config.backbone_config.image_size
        return {"size": {"height": side, "width": side}}


class RfDetrDetector(LwDetrDetector):
    pass_type = RfDetrPass
    processor_class = "RfDetrImageProcessor"


class ConditionalDetrDetector(DetrDetector):
    pass_type = ConditionalDetrPass
    processor_class = "ConditionalDetrImageProcessor"
    confidence = 0.3


class DeformableDetrDetector(TransformersDetector):
    pass_type = DeformableDetrPass
    processor_class = "DeformableDetrImageProcessor"
    bfloat16_paths = ("model.backbone", "model.encoder")
    confidence = 0.3


class RtDetrDetector(TransformersDetector):
    """Both versions of RT-DETR, and D-FINE."""

    pass_type = RtDetrPass
    processor_class = "RTDetrImageProcessor"
    bfloat16_paths = ("model.backbone", "model.encoder")
    confidence = 0.3

    @classmethod
    def default_processor_settings(cls, config: Any) -> dict[str, Any]:
        size = config.anchor_image_size
        return {"size": {"height": size[0], "width": size[1]}} if size else {}


class YolosDetector(TransformersDetector):
    pass_type = YolosPass
    processor_class = "YolosImageProcessor"
    bfloat16_paths = ("vit.encoder.layer",)
