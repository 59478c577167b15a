"""CAP: a contextual adversarial perturbation."""

from collections.abc import Callable

import torch
from torch import Tensor

from art_od.attacks.bases.objectives import best_overlap, mean_of
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.attacks.papers.r_ap import RAP
from art_od.core.boxes import enlarged
from art_od.core.detections import Detections
from art_od.core.settings import Weight
from art_od.estimators.query import Query

SURROUNDINGS = 1.5


@with_options
class CAP(RAP):
    """R-AP, and also turns each proposal on an object, and its surroundings, into background.

    Source: After Zhang et al., Contextual Adversarial Attacks for Object Detection, ICME 2020.
    Threat: L-inf; white-box, on two-stage detectors.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.
        preset="protocol": `paper` takes the paper's own budget and step rule, which is not standard.
        max_iter=None: The number of queries; by default the budget's.
        context_weight=1: The weight of the surroundings.

    Example:
        x_adv = CAP(victim).generate(x)
    """

    context_weight: Weight = 1

    info = AttackInfo(
        summary="Hides each region on an object, and its surroundings",
        needs=("proposals", "regions"),
        citation="Zhang et al., Contextual Adversarial Attacks for Object Detection, ICME 2020",
        after=True,
        taxonomy=Taxonomy(
            outcome="vanishing",
            targeted=True,
            components=("region proposal", "class confidence", "context"),
            constraints=("PSNR",),
        ),
    )

    def term(self, objects: Detections) -> Callable[[Query], Tensor]:
        proposal_loss = super().term(objects)

        def contextual_loss(query: Query) -> Tensor:
            kept = query.proposals()[0].kept
            overlap, owners = best_overlap(kept, objects.boxes)
            boxes, labels = kept[overlap > 0.3], objects.labels[owners[overlap > 0.3]]
            (regions,) = query.regions([torch.cat([boxes, enlarged(boxes, SURROUNDINGS)])])
            scores = torch.cat([regions.logits, regions.background[:, None]], 1).softmax(1)
            own, around = scores.gather(1, labels.repeat(2)[:, None]).view(2, len(boxes))
            context = mean_of(around - scores[len(boxes) :, -1])
            return proposal_loss(query) + mean_of(own) + self.context_weight * context

        return contextual_loss
