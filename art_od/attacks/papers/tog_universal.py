"""Universal TOG: one perturbation for all images."""

from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor

from art_od.attacks.bases.attack import Budget
from art_od.attacks.bases.objectives import absence, presence
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.taxonomy import AttackInfo
from art_od.attacks.bases.universal import UniversalAttack
from art_od.attacks.papers import tog
from art_od.core.batching import Size
from art_od.core.draws import Draws
from art_od.core.settings import Count
from art_od.estimators.detector import Detector


@with_options
class UniversalTOG(UniversalAttack):
    """Steps down TOG's vanishing or fabrication objective, from a random start.

    Source: Chow et al., Adversarial Objectness Gradient Attacks in Real-time Object Detection Systems, IEEE TPS 2020.
    Threat: L-inf; fitted on other images.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.
        preset="protocol": `paper` takes the paper's own budget and step rule, which is not standard.
        file=None: A file that `save` wrote, in place of `fit`.
        surrogates=None: The detectors to fit on; by default the context's, or else the victim.
        size=320: The perturbation's side; it is stretched to each image.
        epochs=50: Passes over the training images.
        eps_step=None: By default a tenth of the bound for a tile. Otherwise 1e-4 of the range, or more if the steps
            would not add up to ten times the bound.
        images_per_step=1: Training images whose gradients make one step. On a GPU they share a pass.
        tile=None: The side of a tile to repeat, or 0 for the paper's form. By default it is 32, unless there are 1,000
            training images or `preset` is `paper`.
        mode="vanishing": `vanishing` or `fabrication`.

    Example:
        x_adv = UniversalTOG(victim, epochs=1).fit(data).generate(x)
    """

    mode: Literal["vanishing", "fabrication"] = "vanishing"
    epochs: Count = 50

    kind = "tog-universal"
    paper = Budget(levels=8)
    info = AttackInfo(
        summary="One perturbation, fitted on other images",
        needs=("candidates",),
        black_box=True,
        trains=True,
        version="2",
        citation=tog.CITATION,
        taxonomy=replace(tog.MODES["vanishing"].taxonomy, constraints=("L-inf",), specificity="universal"),
    )

    def term(self, model: Detector, attacked: Tensor, sizes: list[Size] | None = None) -> Tensor:
        objective = presence if self.mode == "vanishing" else absence
        return model.query(attacked, sizes).mean(
            lambda own: objective(own, two_stage="proposals" in model.capabilities)
        )

    def start(self, draws: Draws) -> Tensor:
        return (2 * torch.rand(1, 3, self.size, self.size, generator=draws.generator) - 1) * self.bound

    def _check_params(self) -> None:
        super()._check_params()
        if type(self).info is UniversalTOG.info:
            self.info = replace(self.info, taxonomy=replace(self.info.taxonomy, outcome=self.mode))
