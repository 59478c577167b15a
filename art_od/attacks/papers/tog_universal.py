"""Universal TOG: one perturbation for all images."""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from art_od.attacks.bases.attack import Budget
from art_od.attacks.bases.objectives import absence, presence
from art_od.attacks.bases.taxonomy import AttackInfo
from art_od.attacks.bases.universal import UniversalAttack
from art_od.attacks.papers import tog
from art_od.core.draws import Draws
from art_od.core.settings import Count
from art_od.estimators.detector import Detector


@dataclass(kw_only=True, eq=False, repr=False)
class UniversalTOG(UniversalAttack):
    """Steps down TOG's vanishing or fabrication objective, from a random start."""

    mode: Literal["vanishing", "fabrication"] = "vanishing"
    epochs: Count = 50

    kind = "tog-universal"
    paper = Budget(levels=8)
    info = AttackInfo(
        summary="One perturbation, fitted on other images",
        needs=("candidates",),
        black_box=True,
        trains=True,
        citation=tog.CITATION,
        taxonomy=replace(tog.MODES["vanishing"].taxonomy, constraints=("L-inf",), specificity="universal"),
    )
    attack_params = ["eps", "seed", "mode", "size", "epochs", "eps_step"]  # noqa: RUF012

    def term(self, model: Detector, attacked: Tensor) -> Tensor:
        objective = presence if self.mode == "vanishing" else absence
        return model.query(attacked).mean(lambda query: objective(query, two_stage="proposals" in model.capabilities))

    def start(self, draws: Draws) -> Tensor:
        return (2 * torch.rand(1, 3, self.size, self.size, generator=draws.generator) - 1) * self.bound

    def _check_params(self) -> None:
        super()._check_params()
        if type(self).info is UniversalTOG.info:
            self.info = replace(self.info, taxonomy=replace(self.info.taxonomy, outcome=self.mode))
