"""Daedalus: breaking non-maximum suppression."""

import math

import torch
from torch import Tensor

from art_od.attacks.bases.attack import Budget
from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.constraints import LInf, Rms
from art_od.attacks.bases.loop import Objective, descend
from art_od.attacks.bases.objectives import area_shares, confidence, mean_of
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.published import QueryingAttack
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.core.classes import find_class
from art_od.core.settings import Share
from art_od.estimators.query import Query

_ROUNDS = 5


@with_options
class Daedalus(QueryingAttack):
    """Makes every candidate sure of itself and too small to be suppressed.

    Source: Wang et al., Daedalus: Breaking Nonmaximum Suppression in Object Detection via Adversarial Examples, IEEE
        Transactions on Cybernetics 2021.
    Threat: L-inf or RMS; white-box, on detectors with NMS.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.
        preset="protocol": `paper` takes the paper's own budget and step rule, which is not standard.
        max_iter=None: The number of queries; by default the budget's.
        target=None: The class that all should have.
        strength=0.3: The paper's preset looks for the shortest change that lowers the objective by this share.

    Example:
        x_adv = Daedalus(victim).generate(x)
    """

    target: str | None = None
    strength: Share = 0.3

    paper = Budget(queries=_ROUNDS * 10_000)
    info = AttackInfo(
        summary="Floods the output with small, confident boxes",
        needs=("candidates",),
        threats=("linf", "rms"),
        citation="Wang et al., Daedalus: Breaking Nonmaximum Suppression in Object Detection via Adversarial Examples, "
        "IEEE Transactions on Cybernetics 2021",
        taxonomy=Taxonomy(
            outcome="fabrication", components=("NMS", "class confidence", "shape regression"), constraints=("L0", "L2")
        ),
    )

    def perturb(self, batch: Batch) -> Tensor:
        label = None if self.target is None else find_class(self.target, self.estimator.class_names)

        def flood(query: Query) -> Tensor:
            (candidates,) = query.candidates()
            scores = confidence(candidates) if label is None else candidates.scores[:, label]
            return mean_of((scores - 1) ** 2) + mean_of(area_shares(candidates.boxes, batch.images).clamp(max=1) ** 2)

        inside = self._allowed(batch)
        if self.is_paper:
            return self._shortest_change(self.asking(flood), batch.images, inside)
        sizes = [inside.rms / 2] * self.queries if isinstance(inside, Rms) else self.step_sizes(2)
        return descend(self.asking(flood), batch.images, inside, sizes)

    def _shortest_change(self, flood: Objective, clean: Tensor, inside: LInf) -> Tensor:
        """Adam on the squared length plus a weight times the objective, with a search for that weight."""
        rounds = min(_ROUNDS, self.queries)
        count, weight, too_low, enough = self.queries // rounds, 2.0, 0.0, math.inf
        best, rank, wanted = clean, (math.inf, math.inf), None
        for _ in range(rounds):
            free = torch.atanh((2 * clean - 1) * 0.999999).requires_grad_()
            optimiser, earlier, succeeded = torch.optim.Adam([free], 0.01), math.inf, False
            for step in range(1, count + 1):
                images = inside.project((free.tanh() + 1) / 2)
                value, length = flood(images).sum(), (images - clean).square().sum()
                wanted = (1 - self.strength) * value.item() if wanted is None else wanted
                succeeded |= value.item() <= wanted
                # Successes rank by their length, and come before failures, which rank by their objective.
                if (own := (max(value.item(), wanted), length.item())) < rank:
                    best, rank = images.detach(), own
                loss = length + weight * value
                (free.grad,) = torch.autograd.grad(loss, free)
                optimiser.step()
                if step % max(count // 10, 1) == 0:
                    if loss.item() > 0.9999 * earlier:
                        break
                    earlier = loss.item()
            too_low, enough = (too_low, weight) if succeeded else (weight, enough)
            weight = (too_low + enough) / 2 if enough < math.inf else 10 * weight
        return best

    def _check_params(self) -> None:
        super()._check_params()
        self.estimator.require_nms("daedalus")
        if self.target is not None:
            find_class(self.target, self.estimator.class_names)
