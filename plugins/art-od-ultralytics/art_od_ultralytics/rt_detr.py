"""Ultralytics' RT-DETR: a YOLO's backbone and neck, and a decoder of queries in place of the head."""

import copy
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.ops import box_convert

from art_od import Candidates, Detections, Frame
from art_od_ultralytics.detector import TrunkPass, YoloDetector, beside
from art_od_ultralytics.library import query_loss
from art_od_ultralytics.network import Trunk


class QueryNetwork(Trunk):
    end_to_end = True
    args = None

    def __init__(self, model: Mapping[str, Any]) -> None:
        super().__init__(model)
        self.decoder = model["_modules"]["model"][-1]
        self.register_buffer("stride", torch.tensor([32.0]))

    def head(self, backbone_outputs: Mapping[int, Any]) -> tuple[Tensor, Tensor]:
        """Boxes in centre form as shares, and logits: (2, N, queries, ...), the encoder's and then the decoder's."""
        decoder = copy.copy(self.decoder)  # It stores its anchors in itself.
        decoder.shapes, decoder.export = [], False
        decoder._modules = {**decoder._modules, "input_proj": [partial(_project, each) for each in decoder.input_proj]}
        _, (boxes, logits, first_boxes, first_logits, _) = decoder(self.levels(backbone_outputs))
        return torch.cat([first_boxes[None], boxes]), torch.cat([first_logits[None], logits])


def _project(layers: nn.Module, maps: Tensor) -> Tensor:
    """For a batch of one, torch's batch norm on the CPU misreads a gradient that comes back transposed from tokens."""
    result = layers(maps)
    if result.requires_grad:
        result.register_hook(Tensor.contiguous)
    return result


class QueryPass(TrunkPass):
    @classmethod
    def frame(cls, detector: Any, size: tuple[int, int]) -> Frame:
        return Frame(inner=detector.size, interpolation="linear")

    @cached_property
    def pixels(self) -> Tensor:
        return self.frame(self.detector, self.size).apply(self.images)

    @cached_property
    def sides(self) -> Tensor:
        return beside(self.images, self.size[::-1] * 2)

    def candidates(self) -> list[Candidates]:
        boxes, logits = (each[-1] for each in self.outputs)
        return Candidates.from_sigmoid(box_convert(boxes, "cxcywh", "xyxy") * self.sides, logits).unbind()

    def predictions(self) -> list[Detections]:
        found = []
        for each in self.candidates():
            queries, classes = each.logits.shape
            scores, pairs = each.scores.flatten().topk(queries)
            found.append(Detections(boxes=each.boxes[pairs // classes], labels=pairs % classes, scores=scores))
        return found

    def loss(self, targets: list[Detections]) -> list[dict[str, Tensor]]:
        criterion, losses = query_loss.RTDETRDetectionLoss(nc=self.model.decoder.nc, use_vfl=True), []
        for index, target in enumerate(targets):
            boxes = box_convert(target.boxes / self.sides, "xyxy", "cxcywh")
            batch = {"cls": target.labels, "bboxes": boxes, "gt_groups": [len(target)]}
            parts = criterion(tuple(each[:, index : index + 1].contiguous() for each in self.outputs), batch)
            # The encoder's terms count towards the component that they repeat.
            names = ("loss_class", "loss_bbox", "loss_giou")
            losses.append({name: parts[name] + parts[f"{name}_aux"] for name in names})
        return losses


class QueryDetector(YoloDetector):
    pass_type = QueryPass

    def bfloat16_modules(self) -> list[nn.Module]:
        return [self.model.backbone, self.model.neck]
