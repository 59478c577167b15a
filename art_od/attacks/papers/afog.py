"""AFOG: sign steps on a perturbation that a learnt attention map scales."""

from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor

from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.loop import GradientAttack, Objective
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.taxonomy import AttackInfo, Outcome, Taxonomy
from art_od.core.detections import Detections
from art_od.core.settings import Weight
from art_od.estimators.detector import input_gradient

_OUTCOMES: dict[str, Outcome] = {"generic": "random output", "vanishing": "vanishing", "fabrication": "fabrication"}
_DETR_TERMS = {"loss_ce", "loss_bbox", "loss_giou"}


@with_options
class AFOG(GradientAttack):
    """After each sign step the perturbation is multiplied by a map, which starts at 1 and is learnt.

    Source: Yahn et al., Adversarial Attention Perturbations for Large Object Detection Transformers, ICCV 2025.
    Threat: L-inf; white-box.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.
        eps_step=None: By default 2/255 of the range.
        max_iter=None: The number of queries; by default the budget's.
        mode="generic": `generic` raises the loss for the reference objects. `vanishing` lowers it for none, and
            `fabrication` for every clean prediction whatever its score.
        attention_rate=0.01: The map's learning rate.
        damp=True: The authors' damping of the box terms in DETR's loss.

    Example:
        x_adv = AFOG(victim, mode="vanishing").generate(x)
    """

    mode: Literal["generic", "vanishing", "fabrication"] = "generic"
    attention_rate: Weight = 0.01
    damp: bool = True

    info = AttackInfo(
        summary="Sign steps on the loss, scaled by a learnt attention map",
        needs=("loss",),
        citation="Yahn et al., Adversarial Attention Perturbations for Large Object Detection Transformers, ICCV 2025",
        taxonomy=Taxonomy(components=("class confidence", "objectness", "shape regression")),
    )
    attack_params = [*GradientAttack.attack_params, "mode", "attention_rate", "damp"]  # noqa: RUF012
    uses_surrogates = False
    mixes_sizes = True
    _takes_only_image_gradients = True

    def objective(self, batch: Batch) -> Objective:
        empty = [Detections.empty()] * len(batch.images)
        targets = {"generic": batch.references, "vanishing": empty}.get(self.mode, [])

        def signed_loss(images: Tensor) -> Tensor:
            query = batch.query(self.estimator, images)
            if not targets:  # The references are confident ones only, so the first step's predictions stand in.
                targets.extend(query.predictions())
            return self._total(query.losses(targets)) * (-1 if self.mode == "generic" else 1)

        return signed_loss

    def perturb(self, batch: Batch) -> Tensor:
        objective, constraint, bound = self.objective(batch), self.constraint(batch), self.bound
        change, attention = batch.uniform(-bound, bound), torch.ones_like(batch.images)
        counts = batch._value_counts if batch.sizes else None
        for size in self.step_sizes(batch):
            images = constraint.project(batch.images + change).requires_grad_()
            gradient = input_gradient(objective(images), images).nan_to_num(0, 0, 0)
            change, attention = afog_step(change, attention, gradient, size, self.attention_rate, bound, counts)
        return constraint.project(batch.images + change)

    def _total(self, losses: dict[str, Tensor]) -> Tensor:
        if not (self.damp and losses.keys() == _DETR_TERMS):
            return torch.stack(list(losses.values())).sum(0)
        classes, boxes = losses["loss_ce"], losses["loss_bbox"] + losses["loss_giou"]
        return classes + boxes / (0.01 + boxes / (0.01 + classes))

    def _check_params(self) -> None:
        super()._check_params()
        taxonomy = replace(AFOG.info.taxonomy, outcome=_OUTCOMES[self.mode], targeted=self.mode != "generic")
        self._describe(AFOG.info, replace(AFOG.info, taxonomy=taxonomy))


def afog_step(
    change: Tensor,
    attention: Tensor,
    gradient: Tensor,
    size: float,
    rate: float,
    bound: float,
    counts: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The next perturbation and map. The product is written back, so the map compounds over the steps."""
    pull = gradient * change
    spread, mean = torch.std_mean(pull, (1, 2, 3), keepdim=True)
    if counts is not None:  # The margins of the canvas have no pull, and must not count.
        whole = pull[0].numel()
        squares, mean = spread.square() * (whole - 1) + mean.square() * whole, mean * whole / counts
        spread = ((squares - mean.square() * counts).clamp(min=0) / (counts - 1)).sqrt()
    change = (change - size * (gradient * attention).sign()).clamp(-bound, bound)
    attention = attention - rate * (pull - mean) / spread.clamp(min=1e-30)
    return (attention * change).clamp(-bound, bound), attention
