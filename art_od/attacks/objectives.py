"""Objectives that several attacks share. Each takes one query, and gives a value for each image to lower."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from art_od.estimators.capabilities import Candidates
from art_od.estimators.query import Query


def presence(query: Query, *, two_stage: bool) -> Tensor:
    """Cross-entropy of every candidate, and of every anchor of a proposal network, to "no object"."""
    value = torch.stack([_mean(softplus(each.objectness)) for each in query.candidates()])
    if two_stage:
        value = value + torch.stack([_mean(softplus(each.objectness)) for each in query.proposals()])
    return value


def absence(query: Query, *, two_stage: bool) -> Tensor:
    """Low when everything looks like an object."""
    if not two_stage:
        return torch.stack([_one_stage_absence(each) for each in query.candidates()])
    anchors = torch.stack([_mean(softplus(-each.objectness)) for each in query.proposals()])
    top_odds = [torch.maximum(each.logits.amax(1), -each.objectness) for each in query.candidates()]
    return anchors - torch.stack([_mean(softplus(-odds)) for odds in top_odds])


def _one_stage_absence(candidates: Candidates) -> Tensor:
    if candidates.has_background:
        return -_mean(softplus(candidates.objectness))
    return _mean(softplus(-candidates.objectness))


def _mean(values: Tensor) -> Tensor:
    return values.sum() / max(len(values), 1)
