"""An objective that follows average precision: how well each object is still found."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, softplus

from art_od.attacks.auto.ranks import RankScale
from art_od.core.boxes import overlaps
from art_od.core.detections import Detections
from art_od.estimators.capabilities import Candidates, of_labels, stacked_candidates
from art_od.estimators.query import Query

_CLUSTER = 24  # Candidates that may suppress each other, for each object.
_DECOY_WEIGHT = 0.3
_SURE = 4.0  # The level beyond which a decoy gains nothing.


@dataclass(frozen=True, kw_only=True)
class Aim:
    floor: float
    """The level below which an object stops drawing effort."""
    sharpness: float
    match_iou: float
    decoy_iou: float
    sharing: float
    """Each of an image's n objects of one class weighs `n ** -sharing`."""
    nms: float | None = None
    """If given, a match counts only as far as it would survive NMS at this IoU."""


THOROUGH = Aim(floor=-6, sharpness=15, match_iou=0.4, decoy_iou=0.3, sharing=0.5)
"""For a bound that can remove everything: boxes are pushed well clear of AP50's IoU of 0.5."""
THRIFTY = Aim(floor=-2.5, sharpness=60, match_iou=0.5, decoy_iou=0.45, sharing=0)
"""For one that cannot: an object is left as soon as it ranks low, or its box just misses. All objects weigh the same,
as in the pooled AP50 that a breaking point rests on."""


def ranked_survival(query: Query, objects: Detections, scale: RankScale, aim: Aim = THOROUGH) -> Tensor:
    """(N,), to lower: the `survival` of all objects with scores on the `scale`, averaged over the defences' samples."""

    def total(candidates: Candidates) -> Tensor:
        return survival(candidates, objects, aim).sum(1)

    return query.mean(lambda own: scale.objective(stacked_candidates(own.candidates()), total))


def survival(candidates: Candidates, objects: Detections, aim: Aim = THOROUGH) -> Tensor:
    """(N, K), to lower, for stacked `candidates` and `objects`. It nears zero below the aim's floor.

    An object's evidence is the log-sum-exp, over all candidates, of its class's log-odds plus a soft test of the
    overlap. Confident detections of that class on no such object count against it, because they outrank it in AP;
    that term steers, and leaves the value as it is. Crowd regions get zero, and shelter no decoy, since scoring
    ignores both.
    """
    labels = objects.labels
    if not labels.shape[1] or not candidates.logits.shape[1]:
        return candidates.logits.new_zeros(labels.shape)
    logits, boxes = of_labels(candidates, labels)
    overlap, covered = overlaps(objects.boxes[:, :, None], boxes)
    matches = logits + logsigmoid(aim.sharpness * (overlap - aim.match_iou))
    evidence = (matches if aim.nms is None else _after_nms(matches, logits, boxes, overlap, aim.nms)).logsumexp(2)

    claimed = (overlap if objects.iscrowd is None else covered.where(objects.iscrowd[..., None], overlap)).detach()
    first_of_class = (labels[..., None] == labels[:, None]).byte().argmax(2, keepdim=True).expand_as(claimed)
    nearest = torch.zeros_like(claimed).scatter_reduce(1, first_of_class, claimed, "amax").gather(1, first_of_class)
    decoys = (logits + logsigmoid(aim.sharpness * (aim.decoy_iou - nearest))).logsumexp(2).clamp(max=_SURE)
    evidence = evidence - _DECOY_WEIGHT * (decoys - decoys.detach())
    return softplus(evidence - aim.floor) * class_weights(objects, aim.sharing)


def _after_nms(matches: Tensor, logits: Tensor, boxes: Tensor, overlap: Tensor, threshold: float) -> Tensor:
    """`matches` of the best candidates near each object, less as a better one that misses it would suppress them.

    Moving that one box is often cheaper than lowering all the others.
    """
    near = (logits + logsigmoid(15 * (overlap - 0.2))).detach().topk(min(_CLUSTER, logits.shape[2]), 2).indices
    logits, overlap, boxes = logits.gather(2, near), overlap.gather(2, near), boxes.take_along_dim(near[..., None], 2)
    misses = (12 * (0.5 - overlap)).sigmoid()[..., None]
    covers = (30 * (overlaps(boxes[:, :, :, None], boxes[:, :, None])[0] - threshold - 0.02)).sigmoid()
    outranks = (1.5 * (logits[..., None] - logits[:, :, None])).sigmoid()
    suppresses = misses * covers * outranks * (1 - torch.eye(near.shape[2], device=near.device))
    return matches.gather(2, near) + (-0.99 * suppresses).log1p().sum(2)


def class_weights(objects: Detections, sharing: float = 0.5) -> Tensor:
    """AP is a mean over classes, so objects of a class that the image has many of weigh less, and crowds nothing."""
    labels = objects.labels
    counts = (labels >= 0 if objects.iscrowd is None else (labels >= 0) & ~objects.iscrowd).float()
    return (
        counts * ((labels[..., None] == labels[..., None, :]) * counts[..., None, :]).sum(-1).clamp(min=1) ** -sharing
    )
