"""Faster R-CNN and its relatives: a region proposal network, then one box head or a cascade of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from mmdet.models import BBoxHead, CascadeRoIHead, RPNHead, StandardRoIHead, TwoStageDetector
from torch import Tensor
from torch.nn.functional import pad

from art_od.core.boxes import rescale
from art_od.core.detections import Detections
from art_od.estimators.capabilities import Candidates, Proposals, Regions
from art_od.estimators.mmdet.passes.base import TrainablePass, as_detections, inherits
from art_od.estimators.mmdet.passes.dense import as_rows, priors
from art_od.estimators.mmdet.variants import only_image, returning, variant


@dataclass(frozen=True)
class _SecondStage:
    """For R boxes. In a cascade the logits are the mean over its heads, and the rest comes from the last."""

    rois: Tensor
    logits: Tensor
    offsets: Tensor
    embeddings: Tensor


class TwoStagePass(TrainablePass):
    @staticmethod
    def suits(model: Any) -> bool:
        if not inherits(model, TwoStageDetector, "extract_feat", "predict", "loss"):
            return False
        if type(model.roi_head) not in (StandardRoIHead, CascadeRoIHead) or type(model.rpn_head) is not RPNHead:
            return False
        head = _last_head(model)
        is_plain = inherits(head, BBoxHead, "_predict_by_feat_single") and not head.custom_cls_channels
        return is_plain and head.with_reg and model.rpn_head.use_sigmoid_cls

    @cached_property
    def rpn_outputs(self) -> Any:
        return self.model.rpn_head(self.maps)

    @cached_property
    def kept(self) -> list[Tensor]:
        metas = [self.meta] * len(self.images)
        return [each.bboxes for each in self.model.rpn_head.predict_by_feat(*self.rpn_outputs, batch_img_metas=metas)]

    @cached_property
    def second_stages(self) -> list[_SecondStage]:
        return [self._second_stage(index, boxes) for index, boxes in enumerate(self.kept)]

    def replay(self, index: int, *, training: bool) -> Any:
        rpn = variant(self.model.rpn_head, forward=returning(only_image(self.rpn_outputs, index)))
        return variant(super().replay(index, training=training), rpn_head=rpn, roi_head=variant(self.model.roi_head))

    def predictions(self) -> list[Detections]:
        stages, test_cfg = self.second_stages, self.thresholds(self.model.roi_head.test_cfg)
        decode = _last_head(self.model)._predict_by_feat_single
        with torch.no_grad():
            found = [decode(each.rois, each.logits, each.offsets, self.meta, True, test_cfg) for each in stages]
        return list(map(as_detections, found))

    def candidates(self) -> list[Candidates]:
        coder, found = _last_head(self.model).bbox_coder, []
        for stage in self.second_stages:
            decoded = coder.decode(stage.rois[:, 1:], stage.offsets, max_shape=self.meta["img_shape"])
            by_class = self.restored(decoded.unflatten(1, (-1, 4)))
            logits, background = stage.logits[:, :-1], stage.logits[:, -1]
            if by_class.shape[1] == 1:
                found.append(Candidates.from_softmax(by_class[:, 0], logits, background))
            else:
                best = by_class.take_along_dim(logits.argmax(1)[:, None, None], 1)[:, 0]
                found.append(Candidates.from_softmax(best, logits, background, class_boxes=by_class))
        return found

    def proposals(self) -> list[Proposals]:
        rpn, (score_maps, box_maps) = self.model.rpn_head, self.rpn_outputs
        anchors = torch.cat(priors(rpn, box_maps))
        return [
            Proposals(
                boxes=self.restored(rpn.bbox_coder.decode(anchors, offsets, max_shape=self.meta["img_shape"])),
                objectness=logits[:, 0],
                offsets=offsets,
                kept=self.restored(kept),
            )
            for logits, offsets, kept in zip(as_rows(score_maps, 1), as_rows(box_maps, 4), self.kept, strict=True)
        ]

    def regions(self, boxes: list[Tensor]) -> list[Regions]:
        resized = [rescale(each.detach().to(self.images), self.size, self.resized) for each in boxes]
        stages = [self._second_stage(index, each) for index, each in enumerate(resized)]
        return [Regions(logits=s.logits[:, :-1], background=s.logits[:, -1], embeddings=s.embeddings) for s in stages]

    def _second_stage(self, index: int, boxes: Tensor) -> _SecondStage:
        roi_head, maps = self.model.roi_head, only_image(self.maps, index)
        # mmdet's heads fail on no boxes, so they get one whose results are dropped.
        rois = pad(boxes if len(boxes) else boxes.new_tensor([[0, 0, 1, 1]]), (1, 0))
        embeddings: list[Tensor] = []
        hook = _last_head(self.model).fc_cls.register_forward_pre_hook(lambda _, inputs: embeddings.append(inputs[0]))
        try:
            if isinstance(roi_head, CascadeRoIHead):
                (rois,), (logits,), (offsets,) = roi_head._refine_roi(maps, rois, [self.meta], [len(rois)])
            else:
                outputs = roi_head._bbox_forward(maps, rois)
                logits, offsets = outputs["cls_score"], outputs["bbox_pred"]
        finally:
            hook.remove()
        return _SecondStage(*(each[: len(boxes)] for each in (rois, logits, offsets, embeddings[-1])))


def _last_head(model: Any) -> Any:
    heads = model.roi_head.bbox_head
    return heads[-1] if isinstance(model.roi_head, CascadeRoIHead) else heads
