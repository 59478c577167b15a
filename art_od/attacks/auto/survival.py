"""An objective that follows average precision: how well each object is still found."""

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, softplus

from art_od.core.boxes import overlaps
from art_od.core.detections import Detections
from art_od.estimators.capabilities import Candidates, of_labels
from art_od.estimators.detector import Detector

_FLOOR = -6.0
_SHARPNESS = 15
_MATCH_IOU = 0.4  # Below AP50's 0.5, so that a box is pushed well clear of it.
_DECOY_IOU = 0.3
_DECOY_WEIGHT = 0.3
_SURE = 4.0  # The log-odds beyond which a decoy gains nothing.
_LOWEST_SCORE = 0.005  # The protocol scores nothing below it.
_SAFE_IOU, _LOGIT_MARGIN = 0.47, 0.25


def survival(candidates: Candidates, objects: Detections) -> Tensor:
    """(N, K), to lower, for stacked `candidates` and `objects`. It nears zero once an object's log-odds are below -6.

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
    evidence = (logits + logsigmoid(_SHARPNESS * (overlap - _MATCH_IOU))).logsumexp(2)

    claimed = (overlap if objects.iscrowd is None else covered.where(objects.iscrowd[..., None], overlap)).detach()
    first_of_class = (labels[..., None] == labels[:, None]).byte().argmax(2, keepdim=True).expand_as(claimed)
    nearest = torch.zeros_like(claimed).scatter_reduce(1, first_of_class, claimed, "amax").gather(1, first_of_class)
    decoys = (logits + logsigmoid(_SHARPNESS * (_DECOY_IOU - nearest))).logsumexp(2).clamp(max=_SURE)
    evidence = evidence - _DECOY_WEIGHT * (decoys - decoys.detach())
    return softplus(evidence - _FLOOR) * class_weights(objects)


@torch.no_grad()
def may_be_found(candidates: Candidates, objects: Detections, corners: Tensor, detector: Detector) -> Tensor:
    """(N, K): whether any candidate could be reported, and then match the object. `corners` is (N, 4): w, h, w, h.

    It errs towards yes, since the model that scores may round otherwise than its accelerated copy.
    """
    logits, boxes = of_labels(candidates, objects.labels)
    threshold = max(min(detector.score_threshold, _LOWEST_SCORE), 1e-12)
    is_reported = logits > math.log(threshold) - _LOGIT_MARGIN
    if detector._reports_best_label:
        is_reported &= logits > candidates.logits.amax(2)[:, None] - _LOGIT_MARGIN
    clipped = boxes.clamp(min=0).minimum(corners[:, None, None])  # Some detectors clip only what they report.
    overlap = torch.maximum(*(overlaps(objects.boxes[:, :, None], each)[0] for each in (boxes, clipped)))
    is_unknown = (logits + overlap).isnan()
    return ((is_reported & (overlap > _SAFE_IOU)) | is_unknown).any(2) & (class_weights(objects) > 0)


def class_weights(objects: Detections) -> Tensor:
    """AP is a mean over classes, so objects of a class that the image has many of weigh less, and crowds nothing."""
    labels = objects.labels
    counts = (labels >= 0 if objects.iscrowd is None else (labels >= 0) & ~objects.iscrowd).float()
    return counts * ((labels[..., None] == labels[..., None, :]) * counts[..., None, :]).sum(-1).clamp(min=1) ** -0.5
