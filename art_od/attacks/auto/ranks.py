"""Scores as AP sees them: by their order alone. No increasing map of a detector's scores changes what is made here.

A score's value is replaced by a level that follows from its rank. Its gradient is divided by its `steepness`, which
cancels the derivative of whatever was done to it after the network's last learnt layers.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import GradientEdge
from torch.nn.functional import pad

from art_od.core.largest import places_of_largest
from art_od.estimators.capabilities import NEVER, Candidates, stacked_candidates
from art_od.estimators.query import Query

TOP = 2.5
PER_HALVING = 0.87
"""The best clean score has the level `TOP`, and each doubling of the rank takes this much. So YOLOs' log-odds fall."""
_RANKED = 4096
_UNRANKED = -18.0
_TYPICAL = 256  # The ranks at which the spacing of the scores is measured.
_ENDS_THE_TAIL = re.compile(
    "Convolution|[Mm]mBackward|LinearBackward|Attention|Pool|Upsample|Differentiable|Accumulate"
)


class _Best(NamedTuple):
    values: Tensor
    indices: Tensor


@dataclass(frozen=True)
class RankScale:
    """What the clean images' scores say about any later ones."""

    clean: Tensor
    """(N, R): each image's best logits, falling."""
    unit: Tensor
    """(N,): how many levels one unit of the last learnt layers' output is worth."""

    @classmethod
    def of(cls, query: Query) -> "RankScale":
        """From a query of the clean images, as a mean over the defences' samples."""

        def measured(own: Query) -> Tensor:
            logits = stacked_candidates(own.candidates()).logits
            clean = _best(logits).values
            return torch.cat([_unit(logits, clean)[:, None], pad(clean, (0, _RANKED - clean.shape[1]), value=NEVER)], 1)

        both = query.mean(measured)
        return cls(both[:, 1:], both[:, 0])

    def __getitem__(self, images: Tensor) -> "RankScale":
        return RankScale(self.clean[images], self.unit[images])

    def levels(self, logits: Tensor) -> Tensor:
        """Like `logits`, and without a gradient. Scores above all the clean ones are told apart by their own order."""
        best = _best(logits)
        ranks = torch.searchsorted(-self.clean, -best.values) + 1.0
        own_ranks = torch.arange(1, ranks.shape[1] + 1, device=logits.device)
        risen = (best.values > self.clean[:, :1]).sum(1, keepdim=True)
        levels = _level(ranks * (own_ranks / (risen + 1)).clamp(max=1))
        everywhere = torch.full_like(logits.flatten(1), _UNRANKED).scatter_(1, best.indices, levels)
        return everywhere.view(logits.shape).where(logits > NEVER, NEVER)

    def objective(self, candidates: Candidates, function: Callable[[Candidates], Tensor]) -> Tensor:
        """`function`, which gives a value for each image, of the stacked `candidates` with levels for logits.

        Of each candidate's labels, the gradient goes through the one that matters most to the function.
        """
        logits = candidates.logits
        levels = self.levels(logits).requires_grad_()
        value = function(replace(candidates, logits=levels))
        if not (value.requires_grad and logits.requires_grad):
            return value
        (pulls,) = torch.autograd.grad(value.sum(), levels, retain_graph=True, materialize_grads=True)
        labels = pulls.abs().argmax(2)
        slopes = steepness(logits, labels)
        weights = pulls.gather(2, labels[..., None])[..., 0] * self.unit[:, None] / slopes
        chosen = logits.gather(2, labels[..., None])[..., 0]
        changes = (chosen - chosen.detach()) * weights.where(slopes > 0, 0).nan_to_num(0, 0, 0)
        return value + changes.nan_to_num().sum(1)


def _unit(logits: Tensor, clean: Tensor) -> Tensor:
    """(N,): the median, over the best candidates, of a logit's steepness over the logits' spacing for each level."""
    if not clean.shape[1]:
        return logits.new_ones(len(logits))
    best, labels = logits.detach().max(2)
    # Ties are spanned whole, so that a quantised score has the spacing of its levels.
    above = (torch.searchsorted(-clean, -best) - 2).clamp(0, clean.shape[1] - 1)
    below = (torch.searchsorted(-clean, -best, right=True) + 1).clamp(max=clean.shape[1] - 1)
    spacing = (clean.gather(1, above) - clean.gather(1, below)) / (_level(above + 1.0) - _level(below + 1.0))
    units = steepness(logits, labels) / spacing
    is_typical = (above < _TYPICAL) & (clean.gather(1, below) > NEVER) & (units > 0) & units.isfinite()
    return units.where(is_typical, torch.nan).nanmedian(1).values.nan_to_num(1)


def steepness(logits: Tensor, labels: Tensor) -> Tensor:
    """(N, A): how fast each candidate's logit for its entry of `labels` can rise with the last learnt layers' outputs.

    This is the L1 norm of that logit's gradient in those outputs. Candidates do not share outputs, so one backward
    pass through the tail gives every candidate's direction, and differentiating that pass gives every rate.
    """
    unknown = torch.ones_like(logits[..., 0]).detach()
    chosen = logits.gather(2, labels[..., None])[..., 0]
    if not chosen.requires_grad:
        return unknown
    weights = torch.ones_like(unknown, requires_grad=True)
    try:
        gradients = torch.autograd.grad(chosen, _tail_inputs(chosen), weights, create_graph=True, allow_unused=True)
        reached = [each for each in gradients if each is not None and each.requires_grad]
        if not reached:
            return unknown
        directions = [each.detach().nan_to_num().sign() for each in reached]
        return torch.autograd.grad(reached, weights, directions, retain_graph=True)[0]
    except RuntimeError:  # An operator of the tail has no second derivative in torch.
        return unknown


def _tail_inputs(values: Tensor) -> list[GradientEdge]:
    """Going back from `values`: the first outputs of layers that mix many places, or whose insides torch hides."""
    inputs: dict[tuple[Any, int], None] = {}
    pending: list[Any] = [values.grad_fn]
    seen = set(pending)
    while pending:
        for node, place in pending.pop().next_functions:
            if node is None or node in seen:
                continue
            if isinstance(node, BackwardCFunction) or _ENDS_THE_TAIL.search(node.name()):
                inputs[node, place] = None
            else:
                seen.add(node)
                pending.append(node)
    return [GradientEdge(*each) for each in inputs]


def _best(logits: Tensor) -> _Best:
    flat = logits.detach().flatten(1).nan_to_num(NEVER)
    places = places_of_largest(flat, min(_RANKED, flat.shape[1]))
    return _Best(flat.gather(1, places), places)


def _level(ranks: Tensor) -> Tensor:
    return TOP - PER_HALVING / math.log(2) * ranks.log()
