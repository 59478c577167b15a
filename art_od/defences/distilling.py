"""Training towards what the original detector says of the clean images, which needs no annotations."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from art_od.core.boxes import generalised_iou
from art_od.estimators.capabilities import Candidates, stacked_candidates
from art_od.estimators.detector import Detector
from art_od.estimators.frames import MixedPass

EARLY_SHARE = 0.4
"""Of the layers, which alone are trained. A few images cannot show the later ones all that they must remember."""
_LOWEST_LOGIT = -100  # Below it lie only labels that a candidate cannot have.
_BOX_WEIGHT = 2
_FEATURE_WEIGHT = 100


@dataclass(frozen=True, eq=False)
class Taught:
    """The original's answers for one image, as far as another pass can be compared with them."""

    candidates: Candidates | None
    stages: list[Tensor] | None


def taught_by(teacher: Detector, shown: MixedPass) -> list[Taught]:
    offered, nothing = teacher.capabilities, [None] * len(shown.images)
    # Only on a grid does a candidate stand for the same place in any two passes.
    on_a_grid = teacher.uses_nms and "candidates" in offered and "proposals" not in offered
    candidates: list[Any] = shown.answer("candidates") if on_a_grid else nothing
    stages: list[Any] = shown.answer("features") if "features" in offered else nothing
    return [Taught(*each) for each in zip(candidates, stages, strict=True)]


def disagreement(student: list[Candidates], teacher: list[Candidates]) -> Tensor:
    """The cross-entropy of all scores, and the GIoU loss of each box as far as the teacher is sure of it."""
    ours, theirs = stacked_candidates(student), stacked_candidates(teacher)
    sureness = theirs.scores.amax(2)
    scores = binary_cross_entropy_with_logits(ours.logits.clamp(min=_LOWEST_LOGIT), theirs.scores, reduction="sum")
    boxes = ((1 - generalised_iou(ours.boxes, theirs.boxes)) * sureness).sum()
    return (scores + _BOX_WEIGHT * boxes) / torch.clamp(sureness.sum(1).mean(), min=1)


def feature_distance(student: list[Tensor], teacher: list[Tensor]) -> Tensor:
    """Of one image's two deepest stages. They tell far more than the few classes that an image shows."""
    pairs = list(zip(student, teacher, strict=True))[-2:]
    errors = [
        (ours - theirs).square().mean() / (theirs.var((1, 2), correction=0).mean() + 1e-6) for ours, theirs in pairs
    ]
    return _FEATURE_WEIGHT * torch.stack(errors).sum()
