"""Faster R-CNN, and the box branch of Mask and Keypoint R-CNN."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torchvision.models.detection.roi_heads import fastrcnn_loss
from torchvision.models.detection.rpn import concat_box_prediction_layers

from art_od.core.boxes import rescale
from art_od.core.detections import Detections
from art_od.core.identity import seeded
from art_od.estimators.capabilities import Candidates, Proposals, Regions
from art_od.estimators.torchvision.base import TorchvisionDetector, TorchvisionPass, altered, split_background
from art_od.estimators.torchvision.roi_align import RoIAlignByRows

_SAMPLING_SEED = 0


class _FirstStage(NamedTuple):
    anchors: Tensor  # (A, 4)
    level_sizes: list[int]
    objectness: Tensor  # (N, A)
    offsets: Tensor  # (N, A, 4)


class _SecondStage(NamedTuple):
    embeddings: Tensor  # (R, D)
    logits: Tensor  # (R, C)
    offsets: Tensor  # (R, 4 * C)


class RcnnPass(TorchvisionPass):
    @cached_property
    def first_stage(self) -> _FirstStage:
        levels, count = list(self.pyramid.values()), len(self.images)
        logits, offsets = self.model.rpn.head(levels)
        level_sizes = [level[0].numel() for level in logits]
        logits, offsets = concat_box_prediction_layers(logits, offsets)
        anchors = self.anchors_of(self.model.rpn.anchor_generator)
        return _FirstStage(anchors, level_sizes, logits.view(count, -1), offsets.view(count, -1, 4))

    @cached_property
    def kept(self) -> list[Tensor]:
        return self._filtered(training=False)

    @cached_property
    def second_stage(self) -> list[_SecondStage]:
        return self._second_stage(self.kept)

    def predictions(self) -> list[Detections]:
        heads, found = self.with_thresholds(self.model.roi_heads), []
        for stage, boxes, size in zip(self.second_stage, self.kept, self.inputs.image_sizes, strict=True):
            lists = heads.postprocess_detections(stage.logits.detach(), stage.offsets.detach(), [boxes], [size])
            found.append(self.reported(*(values[0] for values in lists)))
        return found

    def candidates(self) -> list[Candidates]:
        candidates = []
        for stage, boxes in zip(self.second_stage, self.kept, strict=True):
            decoded = self.model.roi_heads.box_coder.decode_single(stage.offsets, boxes)
            class_boxes = self.to_image(decoded.unflatten(1, (-1, 4)))
            logits, background = split_background(stage.logits)
            best = class_boxes.take_along_dim(logits.argmax(1)[:, None, None], 1)[:, 0]
            candidates.append(Candidates.from_softmax(best, logits, background, class_boxes=class_boxes))
        return candidates

    def proposals(self) -> list[Proposals]:
        first, size = self.first_stage, self.inputs.image_sizes[0]
        return [
            Proposals(
                boxes=rescale(self.model.rpn.box_coder.decode_single(offsets, first.anchors), size, self.size),
                objectness=objectness,
                offsets=offsets,
                kept=rescale(kept, size, self.size),
            )
            for objectness, offsets, kept in zip(first.objectness, first.offsets, self.kept, strict=True)
        ]

    def regions(self, boxes: list[Tensor]) -> list[Regions]:
        regions = []
        for stage in self._second_stage([self.to_network(each.detach().to(self.images)) for each in boxes]):
            logits, background = split_background(stage.logits)
            regions.append(Regions(logits=logits, background=background, embeddings=stage.embeddings.flatten(1)))
        return regions

    def training_losses(self, targets: list[dict[str, Tensor]]) -> list[dict[str, Tensor]]:
        # Without its mask head, Mask R-CNN accepts targets that have no masks.
        heads = altered(self.model.roi_heads, mask_head=None)
        losses, samples = [], []
        for index, (target, proposals) in enumerate(zip(targets, self._filtered(training=True), strict=True)):
            # Every image gets the same draws, so its loss is a function of its own pixels and target alone.
            with seeded(_SAMPLING_SEED, self.images.device):
                losses.append(self._proposal_loss(index, target))
                samples.append(heads.select_training_samples([proposals], [target]))
        stages = self._second_stage([boxes for (boxes,), *_ in samples])
        for loss, stage, (_, _, labels, offsets) in zip(losses, stages, samples, strict=True):
            if len(stage.logits):
                parts = fastrcnn_loss(stage.logits, stage.offsets, labels, offsets)
            else:  # No object and no proposal: a mean over nothing would be NaN.
                parts = stage.logits.sum(), stage.offsets.sum()
            loss["loss_classifier"], loss["loss_box_reg"] = parts
        return losses

    def _proposal_loss(self, index: int, target: dict[str, Tensor]) -> dict[str, Tensor]:
        rpn, first = self.model.rpn, self.first_stage
        labels, matched = rpn.assign_targets_to_anchors([first.anchors], [target])
        offsets = rpn.box_coder.encode(matched, [first.anchors])
        objectness, box = rpn.compute_loss(first.objectness[index], first.offsets[index], labels, offsets)
        return {"loss_objectness": objectness, "loss_rpn_box_reg": box}

    def _filtered(self, *, training: bool) -> list[Tensor]:
        """The proposals that reach the second stage. Training lets more of them through."""
        rpn, first = altered(self.model.rpn, training=training), self.first_stage
        boxes = torch.stack([rpn.box_coder.decode_single(each, first.anchors) for each in first.offsets.detach()])
        return rpn.filter_proposals(boxes, first.objectness, self.inputs.image_sizes, first.level_sizes)[0]

    def _second_stage(self, boxes: list[Tensor]) -> list[_SecondStage]:
        heads = self.model.roi_heads
        # The pooler would otherwise keep, for good, the scales that it infers from the first image that it sees.
        pooled = altered(heads.box_roi_pool)(self.pyramid, boxes, self.inputs.image_sizes)
        embeddings = heads.box_head(pooled)
        counts = [len(each) for each in boxes]
        outputs = (output.split(counts) for output in (embeddings, *heads.box_predictor(embeddings)))
        return [_SecondStage(*parts) for parts in zip(*outputs, strict=True)]


class RcnnDetector(TorchvisionDetector):
    pass_type = RcnnPass
    loss_names = ("loss_classifier", "loss_box_reg", "loss_objectness", "loss_rpn_box_reg")
    has_background = True
    confidence = 0.7

    def bfloat16_modules(self) -> list[nn.Module]:
        tower = [self.model.rpn.head.conv] if hasattr(self.model.rpn.head, "conv") else []
        return [*super().bfloat16_modules(), *tower, self.model.roi_heads.box_head]

    def _use_fast_layers(self) -> None:
        pooler = self.model.roi_heads.box_roi_pool
        if self.device.type == "cpu" and RoIAlignByRows.suits(pooler):
            pooler.__class__ = RoIAlignByRows
