"""An objective that follows average precision: how well each object is still found."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, softplus

from art_od.core.detections import Detections
from art_od.estimators.capabilities import Candidates

_FLOOR = -6.0
_SHARPNESS = 15
_MATCH_IOU = 0.4  # Below AP50's 0.5, so that a box is pushed well clear of it.
_DECOY_IOU = 0.3
_DECOY_WEIGHT = 0.3
_SURE = 4.0  # The log-odds beyond which a decoy gains nothing.


def survival(candidates: Candidates, objects: Detections) -> Tensor:
    """One value for each of `objects`, to lower. It nears zero once the object's log-odds are below -6.

    An object's evidence is the log-sum-exp, over all candidates, of its class's log-odds plus a soft test of the
    overlap. Confident detections of that class on no such object count against it, because they outrank it in AP;
    that term steers, and leaves the value as it is. Crowd regions get zero, and shelter no decoy, since scoring
    ignores both.
    """
    if not len(objects) or not len(candidates.boxes):
        return candidates.logits.new_zeros(len(objects))
    labels = objects.labels
    boxes = candidates.boxes if candidates.class_boxes is None else candidates.class_boxes[:, labels].transpose(0, 1)
    overlap, covered = _overlaps(objects.boxes[:, None], boxes)
    logits = candidates.logits[:, labels].T
    evidence = (logits + logsigmoid(_SHARPNESS * (overlap - _MATCH_IOU))).logsumexp(1)

    claimed = (overlap if objects.iscrowd is None else covered.where(objects.iscrowd[:, None], overlap)).detach()
    first_of_class = (labels[:, None] == labels).byte().argmax(1)
    nearest = torch.zeros_like(claimed).scatter_reduce(0, first_of_class[:, None].expand_as(claimed), claimed, "amax")
    decoys = (logits + logsigmoid(_SHARPNESS * (_DECOY_IOU - nearest[first_of_class]))).logsumexp(1).clamp(max=_SURE)
    evidence = evidence - _DECOY_WEIGHT * (decoys - decoys.detach())
    return softplus(evidence - _FLOOR) * class_weights(objects)


def class_weights(objects: Detections) -> Tensor:
    """AP is a mean over classes, so objects of a class that the image has many of weigh less, and crowds nothing."""
    counts = torch.ones_like(objects.scores) if objects.iscrowd is None else (~objects.iscrowd).float()
    return counts * ((objects.labels[:, None] == objects.labels) * counts).sum(1).clamp(min=1) ** -0.5


def _overlaps(regions: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """IoU, and the share of each box that lies in the region. Both broadcast, which torchvision's IoU does not."""
    sides = torch.minimum(regions[..., 2:], boxes[..., 2:]) - torch.maximum(regions[..., :2], boxes[..., :2])
    shared, own = _area(sides), _area(boxes[..., 2:] - boxes[..., :2]) + 1e-6
    return shared / (own + _area(regions[..., 2:] - regions[..., :2]) - shared), shared / own


def _area(sides: Tensor) -> Tensor:
    width, height = sides.clamp(min=0).unbind(-1)
    return width * height
