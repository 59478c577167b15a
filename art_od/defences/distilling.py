"""Training towards what the original detector says of the clean images, which needs no annotations."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from art_od.core.boxes import generalised_iou, overlaps
from art_od.estimators.capabilities import Candidates, stacked_candidates
from art_od.estimators.detector import Detector
from art_od.estimators.frames import MixedPass

EARLY_SHARE = 0.4
"""Of the layers, which alone are trained. A few images cannot show the later ones all that they must remember."""
_LOWEST_LOGIT = -100  # Below it lie only labels that a candidate cannot have.
_BOX_WEIGHT = 2
_FEATURE_WEIGHT = 30
_COMPARED = 40
_SAME_IOU = 0.5


@dataclass(frozen=True, eq=False)
class Taught:
    """The original's answers for one image, as far as another pass can be compared with them."""

    candidates: Candidates | None
    stages: list[Tensor] | None
    is_on_a_grid: bool
    """Only then does a candidate stand for the same place in any two passes."""


def taught_by(teacher: Detector, shown: MixedPass) -> list[Taught]:
    offered, nothing = teacher.capabilities, [None] * len(shown.images)
    is_on_a_grid = teacher.uses_nms and "proposals" not in offered
    candidates: list[Any] = shown.answer("candidates") if "candidates" in offered else nothing
    stages: list[Any] = shown.answer("features") if "features" in offered else nothing
    return [Taught(own, maps, is_on_a_grid) for own, maps in zip(candidates, stages, strict=True)]


def disagreement(student: list[Candidates], teacher: list[Candidates]) -> Tensor:
    """The cross-entropy of all scores, and the GIoU loss of each box as far as the teacher is sure of it."""
    ours, theirs = stacked_candidates(student), stacked_candidates(teacher)
    sureness = theirs.scores.amax(2)
    scores = binary_cross_entropy_with_logits(ours.logits.clamp(min=_LOWEST_LOGIT), theirs.scores, reduction="sum")
    boxes = ((1 - generalised_iou(ours.boxes, theirs.boxes)) * sureness).sum()
    return (scores + _BOX_WEIGHT * boxes) / torch.clamp(sureness.sum(1).mean(), min=1)


def loose_disagreement(student: Candidates, teacher: Candidates) -> Tensor:
    """`disagreement` for one image's candidates in any order. At each of the best of either, the best of each count."""
    if not len(student.boxes) or not len(teacher.boxes):
        return student.logits.sum() * 0
    places = [(each, *_best_places(each)) for each in (student, teacher)]
    boxes = torch.cat([each.boxes.detach()[index] for each, index, _ in places])
    labels = torch.cat([labels for _, _, labels in places])
    (ours, our_boxes), (theirs, their_boxes) = (_best_near(each, boxes, labels) for each in (student, teacher))
    sureness = theirs.sigmoid()
    scores = binary_cross_entropy_with_logits(ours, sureness, reduction="sum")
    misses = (1 - generalised_iou(our_boxes, their_boxes)) * sureness * (ours > _LOWEST_LOGIT)
    return (scores + _BOX_WEIGHT * misses.sum()) / sureness.sum().clamp(min=1)


def _best_places(candidates: Candidates) -> tuple[Tensor, Tensor]:
    """The candidates and the labels of the best scores."""
    places = candidates.logits.detach().flatten().topk(min(_COMPARED, candidates.logits.numel())).indices
    return places // candidates.logits.shape[1], places % candidates.logits.shape[1]


def _best_near(candidates: Candidates, boxes: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """For each of `boxes`: the best logit for its label among the candidates on it, and that candidate's box."""
    is_near = overlaps(boxes[:, None], candidates.boxes.detach()[None])[0] > _SAME_IOU
    logits, index = candidates.logits.T[labels].where(is_near, _LOWEST_LOGIT).clamp(min=_LOWEST_LOGIT).max(1)
    return logits, candidates.boxes[index]


def feature_distance(student: list[Tensor], teacher: list[Tensor]) -> Tensor:
    """Of one image's two deepest stages. They tell far more than the few classes that an image shows."""
    pairs = list(zip(student, teacher, strict=True))[-2:]
    errors = [
        (ours - theirs).square().mean() / (theirs.var((1, 2), correction=0).mean() + 1e-6) for ours, theirs in pairs
    ]
    return _FEATURE_WEIGHT * torch.stack(errors).sum()
