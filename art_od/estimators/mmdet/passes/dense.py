"""One-stage models, which give a box at every anchor or point. mmdet detaches these before NMS, so we decode them."""

from functools import cached_property
from typing import Any

import torch
from mmdet.models import FoveaHead, SingleStageDetector, YOLOV3Head
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmengine.utils import apply_to
from torch import Tensor, is_tensor

from art_od.estimators.capabilities import Candidates
from art_od.estimators.mmdet.passes.base import TrainablePass, inherits
from art_od.estimators.mmdet.variants import only_image, returning, variant

_SAME_IN_TRAINING = {
    *("RetinaHead", "FreeAnchorRetinaHead", "SSDHead", "FCOSHead", "FoveaHead", "RTMDetSepBNHead", "YOLOV3Head"),
    *("ATSSHead", "ATSSVLFusionHead"),
}


class DensePass(TrainablePass):
    @staticmethod
    def suits(model: Any) -> bool:
        if not inherits(model, SingleStageDetector, "extract_feat", "predict", "loss"):
            return False
        head = model.bbox_head
        decoding = ("predict", "predict_by_feat", "_predict_by_feat_single", "_bbox_post_process")
        is_known = inherits(head, BaseDenseHead, *decoding) or type(head) is FoveaHead
        return is_known and not getattr(head.loss_cls, "custom_cls_channels", False)

    def run_head(self, head: Any) -> Any:
        return head(self.maps)

    @cached_property
    def outputs(self) -> Any:
        return self.run_head(self.model.bbox_head)

    @cached_property
    def training_outputs(self) -> Any:
        head = self.model.bbox_head
        # With `norm_on_bbox`, FCOS scales its boxes by the stride in eval mode only.
        if type(head).__name__ in _SAME_IN_TRAINING and not getattr(head, "norm_on_bbox", False):
            return self.outputs
        return self.run_head(variant(head, training=True))

    def outputs_of(self, index: int, *, training: bool) -> Any:
        return only_image(self.training_outputs if training else self.outputs, index)

    def replay(self, index: int, *, training: bool) -> Any:
        forward = returning(self.outputs_of(index, training=training))
        head = self.head(self.model.bbox_head, training=training, forward=forward)
        return variant(super().replay(index, training=training), bbox_head=head)

    def candidates(self) -> list[Candidates]:
        head = self.model.bbox_head
        class_maps, box_maps, *centerness = self.outputs
        factors = as_rows(centerness[0], 1)[..., 0] if centerness else [None] * len(self.images)
        found = []
        for logits, boxes, factor in zip(
            as_rows(class_maps, head.cls_out_channels), self.boxes(box_maps), factors, strict=True
        ):
            if head.use_sigmoid_cls:
                found.append(Candidates.from_sigmoid(boxes, logits, factor))
            else:
                found.append(Candidates.from_softmax(boxes, logits[:, :-1], logits[:, -1]))
        return found

    def boxes(self, box_maps: list[Tensor]) -> list[Tensor]:
        head, limits = self.model.bbox_head, self.meta["img_shape"]
        levels = priors(head, box_maps)
        places = torch.cat(levels)
        if type(head) is FoveaHead:
            edges = one_for_each_prior(levels, head.base_edge_list)
            return [self.restored(head._bbox_decode(places, each, edges, limits)) for each in as_rows(box_maps, 4)]
        return [self.restored(head.bbox_coder.decode(places, each, max_shape=limits)) for each in as_rows(box_maps, 4)]


class YoloPass(DensePass):
    @staticmethod
    def suits(model: Any) -> bool:
        return type(getattr(model, "bbox_head", None)) is YOLOV3Head

    def outputs_of(self, index: int, *, training: bool) -> Any:
        # mmdet's decoding overwrites the maps when they are channels-last.
        return apply_to(super().outputs_of(index, training=training), is_tensor, Tensor.clone)

    def candidates(self) -> list[Candidates]:
        head, (maps,) = self.model.bbox_head, self.outputs
        levels = priors(head, maps)
        rows = as_rows(maps, head.num_attrib)
        offsets = torch.cat([rows[..., :2].sigmoid(), rows[..., 2:4]], -1)
        strides = one_for_each_prior(levels, head.featmap_strides)[:, None]
        boxes = self.restored(head.bbox_coder.decode(torch.cat(levels), offsets, strides))
        return list(map(Candidates.from_sigmoid, boxes, rows[..., 5:], rows[..., 4]))


def as_rows(maps: list[Tensor], width: int) -> Tensor:
    """Each level's (N, anchors * width, H, W) map, joined as (N, A, width) in the order of the priors."""
    return torch.cat([each.permute(0, 2, 3, 1).reshape(len(each), -1, width) for each in maps], 1)


def priors(head: Any, maps: list[Tensor]) -> list[Tensor]:
    return head.prior_generator.grid_priors([each.shape[-2:] for each in maps], device=maps[0].device)


def one_for_each_prior(levels: list[Tensor], values: list[float]) -> Tensor:
    return torch.cat([level.new_full((len(level),), value) for level, value in zip(levels, values, strict=True)])
