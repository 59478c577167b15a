"""What is learnt from a batch: the examples, the loss, and the base of every method of training."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor
from torchvision.ops import box_area, clip_boxes_to_image

from art_od.core.detections import Detections
from art_od.core.draws import Draws
from art_od.datasets.base import Dataset
from art_od.datasets.sampling import example
from art_od.defences.distilling import Taught, disagreement, feature_distance, loose_disagreement, taught_by
from art_od.estimators.detector import Detector
from art_od.estimators.frames import MixedPass
from art_od.estimators.query import frozen


@dataclass(frozen=True, eq=False)
class Example:
    image: Tensor
    """(1, 3, H, W)"""
    objects: Detections
    """Its annotations, or if it is `taught` the original detector's confident predictions."""
    taught: Taught | None = None


class TrainingMethod:
    """What is learnt from each batch. This one lowers the loss on the images as they are."""

    updates: ClassVar[int] = 1
    """How many steps one batch gives."""
    smallest_crop: ClassVar[float] = 0.7
    is_whitened: ClassVar[bool] = False
    """Whether its learning rate is relative to each layer, as in `stepping.py`."""

    def prepared(self, tuned: Detector) -> Detector:
        """The private copy, with any changes to its layers."""
        return tuned

    def eased(self) -> "TrainingMethod":
        """A milder form, for when this one costs too much accuracy."""
        return self

    def weights(self, tuned: Detector, share: float) -> list[Tensor]:
        """Those to train: the first `share` of the network's."""
        own = [each for each in tuned.model.parameters() if each.is_floating_point()]
        return own[: math.ceil(share * len(own))]

    def steps(self, tuned: Detector, examples: list[Example], draws: Draws) -> Iterator[None]:
        """Leave gradients in the weights, and yield whenever they should take a step."""
        for each in examples:
            training_loss(MixedPass(tuned, [each.image]), [each]).backward()
        yield


def training_loss(shown: MixedPass, examples: Sequence[Example]) -> Tensor:
    """Summed over `shown`, which has a version of each example's image. Unlike a query, it reaches the weights."""
    answers = [each.taught for each in examples if each.taught]
    if candidates := [each.candidates for each in answers if each.candidates]:
        own = shown.answer("candidates")
        terms = (
            [disagreement(own, candidates)] if answers[0].is_on_a_grid else [*map(loose_disagreement, own, candidates)]
        )
    else:
        losses = shown.answer("loss", [each.objects for each in examples])
        terms = [part.sum() for parts in losses for part in parts.values()]
    if stages := [each.stages for each in answers if each.stages]:
        terms += map(feature_distance, shown.answer("features"), stages)
    return torch.stack(terms).sum()


@torch.no_grad()
def taught(teacher: Detector, examples: list[Example]) -> list[Example]:
    with frozen(teacher.model):
        shown = MixedPass(teacher, [each.image for each in examples])
        answers = zip(examples, shown.answer("predictions"), taught_by(teacher, shown), strict=True)
    return [
        Example(each.image, found.above(teacher.confidence).to(teacher.device), own) for each, found, own in answers
    ]


def cropped(data: Dataset, index: int, tuned: Detector, smallest: float, draws: Draws) -> Example:
    image, truth = example(data, index, tuned.class_names)
    truth = Detections.empty() if truth is None else truth
    height, width = (max(1, round(side * draws.uniform(smallest, 1))) for side in image.shape[-2:])
    top, left = (int(draws.uniform(0, room)) for room in (image.shape[-2] - height, image.shape[-1] - width))
    image = image[..., top : top + height, left : left + width]
    boxes = clip_boxes_to_image(truth.boxes - truth.boxes.new_tensor([left, top] * 2), (height, width))
    if draws.uniform(0, 1) < 0.5:
        image, boxes = (
            image.flip(-1),
            torch.stack([width - boxes[:, 2], boxes[:, 1], width - boxes[:, 0], boxes[:, 3]], 1),
        )
    kept = replace(truth, boxes=boxes)[box_area(boxes) > 0.3 * box_area(truth.boxes)]
    return Example(image.to(tuned.device), kept.to(tuned.device))
