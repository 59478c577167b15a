"""A tiny detector with seeded weights, for checking attacks where no trained one is needed."""

from functools import cached_property, partial

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torchvision.ops import box_iou, roi_align

from art_od.core.boxes import from_centre_form, rescale
from art_od.core.detections import Detections
from art_od.core.identity import seeded
from art_od.estimators.capabilities import Candidates, Pass, Proposals, Regions
from art_od.estimators.detector import Detector
from art_od.estimators.frames import Frame
from art_od.estimators.resizing import resize

CLASS_NAMES = ("person", "cat", "cup", "car", "chair", "clock", "apple", "kite")
_CELLS = 4


class _ToyPass(Pass):
    @classmethod
    def frame(cls, detector: Detector, size: tuple[int, int]) -> Frame:
        return Frame(inner=(64, 64), resize=partial(resize, antialias=True))

    @cached_property
    def stages(self) -> list[Tensor]:
        maps = [resize(self.images, (64, 64), antialias=True) * 2 - 1]
        for stage in self.model:
            maps.append(stage(maps[-1]))
        return maps[1:]

    def candidates(self) -> list[Candidates]:
        ticks = (torch.arange(_CELLS, device=self.images.device) + 0.5) / _CELLS
        centres = torch.cartesian_prod(ticks, ticks).flip(1)
        raw = self.stages[-1].flatten(2).transpose(1, 2)
        boxes = torch.cat([centres + raw[..., :2].tanh() / 20, 0.15 + raw[..., 2:4].sigmoid() / 5], 2)
        return Candidates.from_sigmoid(from_centre_form(boxes, self.size), 3 * raw[..., 4:] - 3).unbind()

    def loss(self, targets: list[Detections]) -> list[dict[str, Tensor]]:
        losses = []
        for candidates, target in zip(self.candidates(), targets, strict=True):
            overlap, nearest = box_iou(target.boxes, candidates.boxes).max(1)
            wanted = torch.zeros_like(candidates.logits)
            wanted[nearest, target.labels] = wanted.new_ones(())
            classes = binary_cross_entropy_with_logits(candidates.logits, wanted, reduction="sum")
            losses.append({"class": classes, "box": (1 - overlap).sum()})
        return losses

    def features(self) -> list[list[Tensor]]:
        return [list(maps) for maps in zip(*self.stages[:-1], strict=True)]


class _TwoStageToyPass(_ToyPass):
    """Its candidates double as anchors, and its head also scores pooled regions."""

    def proposals(self) -> list[Proposals]:
        return [
            Proposals(boxes=own.boxes, objectness=own.objectness, offsets=raw[:4].flatten(1).T, kept=own.boxes.detach())
            for own, raw in zip(self.candidates(), self.stages[-1], strict=True)
        ]

    def regions(self, boxes: list[Tensor]) -> list[Regions]:
        regions = []
        for maps, own in zip(self.stages[-2], boxes, strict=True):
            pooled = roi_align(maps[None], [rescale(own, self.size, (_CELLS, _CELLS))], 1, aligned=True)
            logits = self.model[-1](pooled)[:, 4:, 0, 0]
            regions.append(Regions(logits=3 * logits, background=-logits.mean(1), embeddings=pooled.flatten(1)))
        return regions


class ToyDetector(Detector):
    pass_type = _ToyPass

    def __init__(self, seed: int = 0) -> None:
        with seeded(seed, torch.device("cpu")):
            model = nn.Sequential(
                nn.Sequential(nn.Conv2d(3, 16, 4, stride=4), nn.BatchNorm2d(16), nn.Tanh()),
                nn.Sequential(nn.Conv2d(16, 32, 4, stride=4), nn.Tanh()),
                nn.Conv2d(32, 4 + len(CLASS_NAMES), 1),
            )
            for module in model.modules():
                if isinstance(module, nn.Conv2d):
                    nn.init.kaiming_normal_(module.weight)
        super().__init__(model.eval(), class_names=CLASS_NAMES, name=f"toy-{seed}")


class TwoStageToyDetector(ToyDetector):
    pass_type = _TwoStageToyPass
