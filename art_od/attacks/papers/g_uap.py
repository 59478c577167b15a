"""G-UAP: a generic universal perturbation against region proposal networks."""

from dataclasses import replace

from torch import Tensor

from art_od.attacks.bases.attack import LEVEL, Budget
from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.constraints import LInf
from art_od.attacks.bases.loop import descend
from art_od.attacks.bases.objectives import mean_softplus
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.attacks.bases.universal import UniversalAttack
from art_od.core.batching import Size
from art_od.estimators.detector import Detector


@with_options
class GUAP(UniversalAttack):
    """Makes the proposal network call every anchor background.

    Source: After Wu et al., G-UAP: Generic Universal Adversarial Perturbation that Fools RPN-based Detectors, ACML
        2019.
    Threat: L-inf; fitted on other images, with a two-stage detector.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.
        preset="protocol": `paper` takes the paper's own budget and step rule, which is not standard.
        file=None: A file that `save` wrote, in place of `fit`.
        surrogates=None: The detectors to fit on; by default the context's, or else the victim.
        size=320: The perturbation's side; it is stretched to each image.
        epochs=10: Passes over the training images.
        eps_step=None: By default a tenth of the bound for a tile. Otherwise 1e-4 of the range, or more if the steps
            would not add up to ten times the bound.
        images_per_step=1: Training images whose gradients make one step. On a GPU they share a pass.
        tile=None: The side of a tile to repeat, or 0 for the paper's form. By default it is 32, unless there are 1,000
            training images or `preset` is `paper`.
        refine=False: Whether the queries tune it to each image.

    Example:
        x_adv = GUAP(victim, epochs=1).fit(data).generate(x)
    """

    refine: bool = False

    kind = "g-uap"
    batch_size = 1
    paper = Budget(levels=10)
    info = AttackInfo(
        summary="One perturbation that makes every anchor background",
        needs=("proposals",),
        trains=True,
        version="2",
        citation="Wu et al., G-UAP: Generic Universal Adversarial Perturbation that Fools RPN-based Detectors, "
        "ACML 2019",
        after=True,
        taxonomy=Taxonomy(
            outcome="vanishing",
            targeted=True,
            knowledge=("white-box", "gray-box", "black-box"),
            components=("region proposal",),
            specificity="universal",
        ),
    )

    def term(self, model: Detector, attacked: Tensor, sizes: list[Size] | None = None) -> Tensor:
        return model.query(attacked, sizes).mean(
            lambda own: mean_softplus([each.objectness for each in own.proposals()])
        )

    def perturb(self, batch: Batch) -> Tensor:
        sizes = [LEVEL] * (self.queries if self.refine else 0)
        start, inside = super().perturb(batch), LInf(batch, self.bound)
        return descend(lambda images: self.term(self.estimator, images), start, inside, sizes)

    def _check_params(self) -> None:
        super()._check_params()
        if self.refine:
            self.info = replace(self.info, black_box=False, needs=type(self).info.needs)
            self.estimator.require(*self.info.needs, needed_by="refining g-uap")
