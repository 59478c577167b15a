"""Limiting a detector's use of context, after Saha et al. (CVPR workshops 2020).

A patch beside an object can hide it only as far as the object's score depends on features outside its box.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torchvision.ops import box_iou

from art_od.core.boxes import coverage, rescale
from art_od.core.detections import Detections
from art_od.core.draws import Draws
from art_od.defences.training_method import Example, TrainingMethod, training_loss
from art_od.estimators.detector import Detector
from art_od.estimators.frames import MixedPass, frame_of

_MOST_OBJECTS = 4
_WEIGHT = 30  # The authors' is 1, which beside these losses moved nothing in a short training.


@dataclass(frozen=True)
class LimitedContext(TrainingMethod):
    def prepared(self, tuned: Detector) -> Detector:
        tuned.require("candidates", "features", needed_by="limiting context")
        return tuned

    def weights(self, tuned: Detector, share: float) -> list[Tensor]:
        """All of them, since it is the late layers that gather context."""
        return super().weights(tuned, 1)

    def steps(self, tuned: Detector, examples: list[Example], draws: Draws) -> Iterator[None]:
        for each in examples:
            shown, objects = (
                MixedPass(tuned, [each.image]),
                each.objects[draws.order(len(each.objects))[:_MOST_OBJECTS]],
            )
            shares = shares_outside(tuned, shown, objects)
            # The features must be free to change.
            scores_only = replace(each, taught=each.taught and replace(each.taught, stages=None))
            (training_loss(shown, [scores_only]) + _WEIGHT * sum(shares, torch.zeros(()))).backward()
        yield


def shares_outside(detector: Detector, shown: MixedPass, objects: Detections) -> list[Tensor]:
    """For each object of the one image: how much of its best candidate's gradient lies outside that candidate's box.

    The gradient is taken in the backbone's last stage but one, which mostly has a stride of 16.
    """
    (candidates,), (stages,) = shown.answer("candidates"), shown.answer("features")
    maps = stages[-2:][0]
    maps = maps if maps._base is None else maps._base  # The heads read the batch that an image's maps are a view of.
    overlap, shares = box_iou(objects.boxes, candidates.boxes.detach()).nan_to_num(), []
    for label, own in zip(objects.labels, overlap, strict=True):
        if len(own) and own.max() > 0.5:
            best = (candidates.scores[:, label] * (own > 0.5)).argmax()
            (pull,) = torch.autograd.grad(
                candidates.scores[best].max(), maps, create_graph=True, materialize_grads=True
            )
            pull = 1e-5 + pull.view_as(stages[-2:][0]).abs().sum(0)
            box = _on_grid(candidates.boxes[best].detach()[None], detector, shown.images[0], pull.shape)
            shares.append((pull * (coverage(box, pull.shape) == 0)).sum() / pull.sum())
    return shares


def _on_grid(boxes: Tensor, detector: Detector, image: Tensor, grid: torch.Size) -> Tensor:
    size = (image.shape[2], image.shape[3])
    if (frame := frame_of(detector, size)) is None:
        return rescale(boxes, size, grid)
    inside = rescale(boxes, frame.covers or size, frame.inner) + boxes.new_tensor(frame.border[::2] * 2)
    return rescale(inside, frame.size, grid)
