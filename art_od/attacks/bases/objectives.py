"""Objectives and terms that attacks share. Those that take a query give a value for each image, to lower."""

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, pad, softplus
from torchvision.ops import box_area, box_iou

from art_od.core.batching import stacked
from art_od.core.constants import constant
from art_od.core.detections import Detections
from art_od.estimators.capabilities import NEVER, Candidates, stacked_candidates
from art_od.estimators.query import Query


def presence(query: Query, *, two_stage: bool) -> Tensor:
    """Cross-entropy of every candidate, and of every anchor of a proposal network, to "no object"."""
    value = mean_softplus([each.objectness for each in query.candidates()])
    return value + mean_softplus([each.objectness for each in query.proposals()]) if two_stage else value


def absence(query: Query, *, two_stage: bool) -> Tensor:
    """Low when everything looks like an object."""
    candidates = query.candidates()
    if not two_stage:
        sign = 1 if candidates[0].has_background else -1
        return -sign * mean_softplus([each.objectness for each in candidates], sign)
    joined = stacked_candidates(candidates)
    top_odds = torch.maximum(joined.logits.amax(2), -joined.objectness)  # Rows that only fill up add nothing.
    counts = constant((max(len(each.boxes), 1) for each in candidates), top_odds)
    return mean_softplus([each.objectness for each in query.proposals()], -1) - softplus(-top_odds).sum(1) / counts


def feature_likeness(stages: list[list[Tensor]], clean_stages: list[list[Tensor]]) -> Tensor:
    """(N,): the mean cosine between centred features and the clean ones, summed over the two deepest stages."""
    cosines = []
    for depth in range(len(stages[0]))[-2:]:
        maps, clean_maps = (stacked([own[depth] for own in each]) for each in (stages, clean_stages))
        centre = clean_maps.mean((2, 3), keepdim=True)
        cosines.append(cosine_similarity(maps - centre, clean_maps - centre, 1).mean((1, 2)))
    return torch.stack(cosines).sum(0)


def mean_softplus(odds: list[Tensor], sign: int = 1) -> Tensor:
    """(N,): the mean of `softplus(sign * odds)` for each image, or zero of nothing."""
    values = softplus(sign * stacked(odds, sign * NEVER))
    return values.sum(1) / constant((max(len(each), 1) for each in odds), values)


def mean_of(values: Tensor) -> Tensor:
    """The mean, or zero of nothing."""
    return values.sum() / max(values.numel(), 1)


def confidence(candidates: Candidates) -> Tensor:
    """(A,): each candidate's best score."""
    return candidates.logits.amax(-1).sigmoid()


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
