"""RetinaNet, FCOS and SSD: one dense head over fixed anchors."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.ops import box_iou

from art_od.core.detections import Detections
from art_od.estimators.capabilities import Candidates
from art_od.estimators.torchvision.base import TorchvisionDetector, TorchvisionPass, split_background


class OneStagePass(TorchvisionPass):
    @cached_property
    def outputs(self) -> dict[str, Tensor]:
        return self.model.head(list(self.pyramid.values()))

    @cached_property
    def anchors(self) -> Tensor:
        return self.anchors_of(self.model.anchor_generator)

    @cached_property
    def level_sizes(self) -> list[int]:
        """The number of anchors on each level."""
        places = [level.shape[-2] * level.shape[-1] for level in self.pyramid.values()]
        return [count * len(self.anchors) // sum(places) for count in places]

    @torch.no_grad()
    def _postprocessed(self, outputs: Any, anchors: Any) -> list[Detections]:
        model = self.with_thresholds(self.model)
        found = model.postprocess_detections(outputs, [anchors] * len(self.images), self.inputs.image_sizes)
        return [self.reported(**each) for each in found]

    def predictions(self) -> list[Detections]:
        by_level = {name: output.split(self.level_sizes, 1) for name, output in self.outputs.items()}
        return self._postprocessed(by_level, self.anchors.split(self.level_sizes))

    def training_losses(self, targets: list[dict[str, Tensor]]) -> list[dict[str, Tensor]]:
        alone = zip(*(output.split(1) for output in self.outputs.values()), strict=True)
        return [
            self.model.compute_loss(
                [target], dict(zip(self.outputs, outputs, strict=True)), [self.anchors], *self._matching(target)
            )
            for target, outputs in zip(targets, alone, strict=True)
        ]

    def _matching(self, target: dict[str, Tensor]) -> tuple[Any, ...]:
        """What else the family's `compute_loss` needs to pair anchors with objects."""
        return ()

    def _boxes(self, decode: Any) -> Tensor:
        """(N, A, 4), by the box coder's method for one image."""
        offsets = self.outputs["bbox_regression"]
        return self.to_image(decode(offsets.flatten(0, 1), self.anchors.repeat(len(offsets), 1)).view_as(offsets))


class RetinaNetPass(OneStagePass):
    def candidates(self) -> list[Candidates]:
        boxes = self._boxes(self.model.box_coder.decode_single)
        return Candidates.from_sigmoid(boxes, self.outputs["cls_logits"]).unbind()


class FcosPass(OneStagePass):
    def candidates(self) -> list[Candidates]:
        boxes, centreness = self._boxes(self.model.box_coder.decode), self.outputs["bbox_ctrness"][..., 0]
        scored = Candidates.from_sigmoid(boxes, self.outputs["cls_logits"], centreness, exponent=0.5)
        # Centreness is trained inside objects only, so it does not say whether there is one.
        return Candidates.from_sigmoid(boxes, scored.logits).unbind()

    def _matching(self, target: dict[str, Tensor]) -> tuple[Any, ...]:
        return (self.level_sizes,)


class SsdPass(OneStagePass):
    def candidates(self) -> list[Candidates]:
        boxes = self._boxes(self.model.box_coder.decode_single)
        return Candidates.from_softmax(boxes, *split_background(self.outputs["cls_logits"])).unbind()

    def predictions(self) -> list[Detections]:
        return self._postprocessed(self.outputs, self.anchors)

    def _matching(self, target: dict[str, Tensor]) -> tuple[Any, ...]:
        if not len(target["boxes"]):
            return ([target["labels"].new_full((len(self.anchors),), -1)],)
        return ([self.model.proposal_matcher(box_iou(target["boxes"], self.anchors))],)


class _DetectorWithTowers(TorchvisionDetector):
    def bfloat16_modules(self) -> list[nn.Module]:
        towers = [branch.conv for branch in self.model.head.children() if hasattr(branch, "conv")]
        return [*super().bfloat16_modules(), *towers]


class RetinaNetDetector(_DetectorWithTowers):
    pass_type = RetinaNetPass
    loss_names = ("classification", "bbox_regression")


class FcosDetector(_DetectorWithTowers):
    pass_type = FcosPass
    loss_names = ("classification", "bbox_regression", "bbox_ctrness")


class SsdDetector(TorchvisionDetector):
    pass_type = SsdPass
    loss_names = ("classification", "bbox_regression")
    has_background = True
