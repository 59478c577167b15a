"""R-AP: a robust adversarial perturbation of the region proposal network."""

from collections.abc import Callable

from torch import Tensor
from torch.nn.functional import softplus

from art_od.attacks.bases.attack import Budget
from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.constraints import LInf, psnr, unit
from art_od.attacks.bases.loop import descend
from art_od.attacks.bases.objectives import best_overlap, mean_of
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.published import QueryingAttack
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.core.detections import Detections
from art_od.estimators.query import Query

_LOWEST_PSNR = 40


@with_options
class RAP(QueryingAttack):
    """Makes the anchors on objects look like background, and moves their boxes. The second stage plays no part.

    Source: Li et al., Robust Adversarial Perturbation on Deep Proposal-based Models, BMVC 2018.
    Threat: L-inf; white-box, on two-stage detectors.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.
        preset="protocol": `paper` takes the paper's own budget and step rule, which is not standard.
        max_iter=None: The number of queries; by default the budget's.

    Example:
        x_adv = RAP(victim).generate(x)
    """

    paper = Budget(queries=200)
    info = AttackInfo(
        summary="Suppresses and displaces the proposals on objects",
        needs=("proposals",),
        citation="Li et al., Robust Adversarial Perturbation on Deep Proposal-based Models, BMVC 2018",
        taxonomy=Taxonomy(
            knowledge=("black-box",), components=("region proposal", "shape regression"), constraints=("PSNR",)
        ),
    )

    def term(self, objects: Detections) -> Callable[[Query], Tensor]:
        clean_offsets: list[Tensor] = []

        def proposal_loss(query: Query) -> Tensor:
            (anchors,) = query.proposals()
            if not clean_offsets:
                clean_offsets.append(anchors.offsets.detach())
            active = (anchors.objectness.sigmoid() > 0.01) & (best_overlap(anchors.boxes, objects.boxes)[0] > 0.3)
            moved = (anchors.offsets[active] - clean_offsets[0][active] + 1e-5).abs()
            return (mean_of(softplus(anchors.objectness[active])) + (-mean_of(moved)).exp()) / 2

        return proposal_loss

    def perturb(self, batch: Batch) -> Tensor:
        return descend(
            self.asking(self.term(batch.references[0].without_crowds())),
            batch.images,
            LInf(batch, self.bound),
            self.step_sizes(20),
            direction=(lambda gradient: unit(gradient, 2, (2, 3))) if self.is_paper else None,
            until=lambda step: step.is_idle() or (self.is_paper and psnr(step.following, batch.images) < _LOWEST_PSNR),
        )
