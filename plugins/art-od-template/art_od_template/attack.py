"""An attack is an objective. The base class brings the step loop, the bound, the budget and ART's interface."""

from collections.abc import Callable

import torch
from torch import Tensor

from art_od.attacks import AttackInfo, Batch, GradientAttack, Taxonomy, with_options


@with_options
class Dim(GradientAttack):
    sharpness: float = 1
    """An option: add `,sharpness=2` to the attack's name. The higher it is, the more only the best score counts."""

    info = AttackInfo(
        summary="Lowers the highest scores",
        needs=("candidates",),
        taxonomy=Taxonomy(outcome="vanishing", targeted=True),
    )

    def objective(self, batch: Batch) -> Callable[[Tensor], Tensor]:
        def highest_scores(images: Tensor) -> Tensor:
            candidates = self.estimator.query(images).candidates()  # One query for each image.
            return torch.stack([(self.sharpness * each.logits).flatten().logsumexp(0) for each in candidates])

        return highest_scores
