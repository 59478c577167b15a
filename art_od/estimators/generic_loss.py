"""A training loss for any detector that has candidates, where its own is not at hand."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from art_od.core.boxes import generalised_iou, overlaps
from art_od.core.detections import Detections

_ANSWERS = 10
_GOOD_IOU = 0.5
_BOX_WEIGHT = 2
_LOWEST_LOGIT = -100  # Below it lie only labels that a candidate cannot have.


def generic_loss(
    logits: Tensor, boxes: Tensor, own_logits: Tensor, own_boxes: Tensor, objects: Detections, uses_nms: bool
) -> dict[str, Tensor]:
    """The candidates that answer for an object should have its label and box, and the others a low score.

    The one that best joins score and overlap answers. Before NMS so do up to nine more that overlap the object well,
    and the rest of those are left alone. `class` is the cross-entropy of the answers, `box` their generalised IoU loss,
    and `background` the focal loss of all other scores; each is divided by the number of answers. The arguments are
    stacked: the candidates' logits and boxes, and then those `of_labels`. Each part is (N,).
    """
    logits, labels, is_object = logits.clamp(min=_LOWEST_LOGIT), objects.labels, objects.labels >= 0
    own_logits = own_logits.clamp(min=_LOWEST_LOGIT)
    overlap = overlaps(objects.boxes[:, :, None], boxes.detach()[:, None])[0].nan_to_num()
    merit = (overlap + 1e-6).log() * 6 + own_logits.detach().sigmoid().clamp(min=1e-12).log() / 2
    best = merit.topk(min(_ANSWERS if uses_nms else 1, merit.shape[2]), 2).indices
    is_first = torch.arange(best.shape[2], device=best.device) == 0
    answers = ((overlap.gather(2, best) > _GOOD_IOU) | is_first) & is_object[..., None]

    claimed = torch.zeros_like(overlap).scatter_(2, best, answers.float())
    if uses_nms:
        claimed += overlap > _GOOD_IOU
    owned_by = labels.clamp(min=0)[:, None].expand(-1, logits.shape[1], -1)
    is_other = torch.zeros_like(logits).scatter_add_(2, owned_by, claimed.mT) == 0
    found = own_boxes.take_along_dim(best[..., None], 2)
    parts = {
        "class": softplus(-own_logits.gather(2, best)) * answers,
        "box": _BOX_WEIGHT * (1 - generalised_iou(found, objects.boxes[:, :, None])) * answers,
        "background": softplus(logits) * logits.sigmoid().square() * is_other,
    }
    return {name: part.sum((1, 2)) / answers.sum((1, 2)).clamp(min=1) for name, part in parts.items()}
