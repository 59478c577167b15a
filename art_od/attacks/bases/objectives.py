"""Objectives and terms that attacks share. Those that take a query give a value for each image, to lower."""

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus
from torchvision.ops import box_area, box_iou

from art_od.core.detections import Detections
from art_od.estimators.capabilities import Candidates
from art_od.estimators.query import Query


def presence(query: Query, *, two_stage: bool) -> Tensor:
    """Cross-entropy of every candidate, and of every anchor of a proposal network, to "no object"."""
    value = torch.stack([mean_of(softplus(each.objectness)) for each in query.candidates()])
    if two_stage:
        value = value + torch.stack([mean_of(softplus(each.objectness)) for each in query.proposals()])
    return value


def absence(query: Query, *, two_stage: bool) -> Tensor:
    """Low when everything looks like an object."""
    if not two_stage:
        return torch.stack([_one_stage_absence(each) for each in query.candidates()])
    anchors = torch.stack([mean_of(softplus(-each.objectness)) for each in query.proposals()])
    top_odds = [torch.maximum(each.logits.amax(1), -each.objectness) for each in query.candidates()]
    return anchors - torch.stack([mean_of(softplus(-odds)) for odds in top_odds])


def _one_stage_absence(candidates: Candidates) -> Tensor:
    if candidates.has_background:
        return -mean_of(softplus(candidates.objectness))
    return mean_of(softplus(-candidates.objectness))


def mean_of(values: Tensor) -> Tensor:
    """The mean, or zero of nothing."""
    return values.sum() / max(values.numel(), 1)


def confidence(candidates: Candidates) -> Tensor:
    """(A,): each candidate's best score."""
    return candidates.logits.amax(1).sigmoid()


def area_shares(boxes: Tensor, images: Tensor) -> Tensor:
    return box_area(boxes) / (images.shape[-2] * images.shape[-1])


def best_overlap(boxes: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """For each box, its highest IoU with one of `others`, and which; 0 and 0 if there are none."""
    overlaps = box_iou(boxes.detach(), others).nan_to_num()
    return tuple(overlaps.max(1) if len(others) else boxes.new_zeros(len(boxes), 1).max(1))  # type: ignore[return-value]


def surviving_scores(found: Detections, objects: Detections) -> Tensor:
    """For each object, the best score times IoU of a detection of its class: what predictions alone can tell."""
    evidence = box_iou(objects.boxes, found.boxes).nan_to_num() * (objects.labels[:, None] == found.labels)
    return pad(evidence * found.scores, (0, 1)).amax(1)


def still_found(found: Detections, objects: Detections) -> Tensor:
    """For each object, the best score of a detection of its class at an IoU of 0.5 or more; or 0."""
    matches = (box_iou(objects.boxes, found.boxes) >= 0.5) & (objects.labels[:, None] == found.labels)
    return pad(matches * found.scores, (0, 1)).amax(1)


def in_eight_bits(images: Tensor) -> Tensor:
    """As the victim will be scored on them."""
    return (images.detach() * 255).round() / 255
