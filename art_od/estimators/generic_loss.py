"""A training loss for any detector that has candidates, where its own is not at hand."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.functional import softplus
from torchvision.ops import box_iou, generalized_box_iou_loss

from art_od.core.detections import Detections

if TYPE_CHECKING:
    from art_od.estimators.capabilities import Candidates

_ANSWERS = 10
_GOOD_IOU = 0.5
_BOX_WEIGHT = 2
_LOWEST_LOGIT = -100  # Below it lie only labels that a candidate cannot have.


def generic_loss(candidates: Candidates, objects: Detections, *, uses_nms: bool) -> dict[str, Tensor]:
    """The candidates that answer for an object should have its label and box, and the others a low score.

    The one that best joins score and overlap answers. Before NMS so do up to nine more that overlap the object well,
    and the rest of those are left alone. `class` is the cross-entropy of the answers, `box` their generalised IoU loss,
    and `background` the focal loss of all other scores; each is divided by the number of answers.
    """
    logits, boxes = candidates.logits.clamp(min=_LOWEST_LOGIT), candidates.boxes
    labels, is_other = objects.labels, torch.ones_like(logits, dtype=torch.bool)
    overlap = box_iou(objects.boxes, boxes.detach()).nan_to_num()
    merit = (overlap + 1e-6).log() * 6 + logits.detach()[:, labels].T.sigmoid().clamp(min=1e-12).log() / 2
    best = merit.topk(min(_ANSWERS if uses_nms else 1, len(boxes)), 1).indices
    answers = overlap.gather(1, best) > _GOOD_IOU
    answers[:, :1] = True
    owner, rank = answers.nonzero(as_tuple=True)
    chosen = best[owner, rank]
    is_other[chosen, labels[owner]] = False
    if uses_nms:
        near_owner, near = (overlap > _GOOD_IOU).nonzero(as_tuple=True)
        is_other[near, labels[near_owner]] = False
    own_boxes = boxes[chosen] if candidates.class_boxes is None else candidates.class_boxes[chosen, labels[owner]]
    parts = {
        "class": softplus(-logits[chosen, labels[owner]]),
        "box": _BOX_WEIGHT * generalized_box_iou_loss(own_boxes, objects.boxes[owner]),
        "background": softplus(logits) * logits.sigmoid().square() * is_other,
    }
    return {name: part.sum() / max(len(chosen), 1) for name, part in parts.items()}
