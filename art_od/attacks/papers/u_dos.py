"""U-DOS: universal dense object suppression."""

from dataclasses import dataclass

from torch import Tensor

from art_od.attacks.bases.attack import Budget
from art_od.attacks.bases.objectives import confidence
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.attacks.bases.universal import UniversalAttack
from art_od.core.settings import Share
from art_od.estimators.detector import Detector
from art_od.estimators.query import Query


@dataclass(kw_only=True, eq=False, repr=False)
class UDOS(UniversalAttack):
    """Turns the candidates that score above `threshold` into background. An image without any changes nothing."""

    threshold: Share = 0.1

    kind = "u-dos"
    paper = Budget(levels=10)
    info = AttackInfo(
        summary="One perturbation that suppresses whatever is still detected",
        needs=("candidates",),
        trains=True,
        citation="Li et al., Universal Adversarial Perturbations against Object Detection, Pattern Recognition 2021",
        after=True,
        taxonomy=Taxonomy(
            outcome="vanishing",
            targeted=True,
            knowledge=("white-box", "gray-box", "black-box"),
            components=("class confidence",),
            specificity="universal",
        ),
    )

    def term(self, model: Detector, attacked: Tensor) -> Tensor:
        def lead_over_background(query: Query) -> Tensor:
            (candidates,) = query.candidates()
            scores = confidence(candidates)
            return (scores - (-candidates.objectness).sigmoid())[scores > self.threshold].sum()

        return model.query(attacked).mean(lead_over_background)
