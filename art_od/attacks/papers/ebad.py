"""EBAD: ensemble-based black-box attacks on dense prediction."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torchvision.ops import box_iou

from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.constraints import LInf
from art_od.attacks.bases.loop import steps
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.surrogates import RelabellingAttack
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.core.detections import Detections
from art_od.core.settings import Count, Positive
from art_od.metrics.outcomes import Goal

_WEIGHT_STEP = 0.01
_WEIGHT_FLOOR = 0.005


class _Attempt(NamedTuple):
    images: Tensor
    weights: Tensor
    victim_loss: float
    succeeded: bool


@with_options
class EBAD(RelabellingAttack):
    """Steps down a weighted sum of the surrogates' losses before each query, until the victim is fooled.

    Source: Cai et al., Ensemble-based Blackbox Attacks on Dense Prediction, CVPR 2023.
    Threat: L-inf; black-box.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.
        surrogates=None: The detectors that it works on; by default the context's.
        target=None: The new class; by default one that the image does not show.
        steps=10: Before each query.
        success_iou=0.9: The overlap at which the new label counts as a success.
        balance=True: Whether the weights start at the inverse of each loss.
        search=True: Whether queries go in pairs, raising and lowering one weight and keeping the side on which the
            victim is less sure. Without it, or with one surrogate, each query follows further steps at the same
            weights.
        single=False: Leaves the other objects out of the loss, so that they are not preserved.
        watch="original": The label of which the victim should be less sure: `original` or `target`.

    Example:
        x_adv = EBAD(victim, surrogates=[surrogate], steps=2).generate(x)
    """

    steps: Count = 10
    success_iou: Positive = 0.9
    balance: bool = True
    search: bool = True
    single: bool = False
    watch: Literal["original", "target"] = "original"

    info = AttackInfo(
        summary="Relabels one object through a surrogate ensemble whose weights the queries tune",
        black_box=True,
        surrogate_needs=("loss",),
        citation="Cai et al., Ensemble-based Blackbox Attacks on Dense Prediction, CVPR 2023",
        taxonomy=Taxonomy(
            outcome="miscategorization",
            targeted=True,
            knowledge=("black-box",),
            components=("class confidence", "objectness", "shape regression"),
        ),
    )
    attack_params = [*RelabellingAttack.attack_params, "balance", "search", "single", "watch"]  # noqa: RUF012

    def relabel(self, batch: Batch, plan: Detections, chosen: int, goal: Goal) -> Tensor:
        watched = int((batch.references[0].without_crowds() if self.watch == "original" else plan).labels[chosen])
        plan, count = goal.objects if self.single else plan, len(self._surrogates)
        inverse_losses = torch.ones(count)
        if self.balance and count > 1:
            inverse_losses = 1 / self.surrogate_losses(batch.images, plan).cpu().clamp(min=1e-6)

        def attempt(start: Tensor, weights: Tensor) -> _Attempt:
            sizes = [3 * self.bound / self.steps] * self.steps
            for step in steps(self.ensemble_loss(plan, weights), start, LInf(batch, self.bound), sizes):
                last = step
            images, found = self.submit(last.following)
            return _Attempt(images, weights, _victim_loss(found, goal, watched, float(last.value)), goal.is_met(found))

        best, left, turn = attempt(batch.images, inverse_losses / inverse_losses.sum()), self.queries - 1, 0
        while left and not best.succeeded:
            if not self.search or count == 1:
                best, left = attempt(best.images, best.weights), left - 1
                continue
            nudge = _WEIGHT_STEP * inverse_losses * (torch.arange(count) == turn % count)
            kept, left, turn = attempt(best.images, best.weights + nudge), left - 1, turn + 1
            if left and not kept.succeeded:
                lowered, left = attempt(best.images, best.weights - nudge), left - 1
                kept = lowered if lowered.succeeded or lowered.victim_loss <= kept.victim_loss else kept
            weights = kept.weights.clamp(min=0) + _WEIGHT_FLOOR
            best = kept._replace(weights=weights / weights.sum())
        return LInf(batch, self.bound).project(best.images)


def _victim_loss(found: Detections, goal: Goal, label: int, ensemble_loss: float) -> float:
    """Large while the victim still reports `label` on the object; after that the surrogates break ties."""
    overlap = box_iou(found.boxes, goal.objects.boxes)[:, 0] * (found.labels == label)
    return 1000 + float(found.scores[overlap.argmax()]) if (overlap > 0.3).any() else ensemble_loss
