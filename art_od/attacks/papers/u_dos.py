"""U-DOS: universal dense object suppression."""

from torch import Tensor

from art_od.attacks.bases.attack import Budget
from art_od.attacks.bases.objectives import confidence
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.attacks.bases.universal import UniversalAttack
from art_od.core.batching import Size
from art_od.core.settings import Share
from art_od.estimators.capabilities import stacked_candidates
from art_od.estimators.detector import Detector
from art_od.estimators.query import Query


@with_options
class UDOS(UniversalAttack):
    """Turns the candidates that still score into background. An image without any changes nothing.

    Source: After Li et al., Universal Adversarial Perturbations against Object Detection, Pattern Recognition 2021.
    Threat: L-inf; fitted on other images.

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
        threshold=0.1: The score above which a candidate is attacked.

    Example:
        x_adv = UDOS(victim, epochs=1).fit(data).generate(x)
    """

    threshold: Share = 0.1

    kind = "u-dos"
    paper = Budget(levels=10)
    info = AttackInfo(
        summary="One perturbation that suppresses whatever is still detected",
        needs=("candidates",),
        trains=True,
        version="2",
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

    def term(self, model: Detector, attacked: Tensor, sizes: list[Size] | None = None) -> Tensor:
        def lead_over_background(own: Query) -> Tensor:
            candidates = stacked_candidates(own.candidates())
            scores = confidence(candidates)
            return ((scores - (-candidates.objectness).sigmoid()) * (scores > self.threshold)).sum()

        return model.query(attacked, sizes).mean(lead_over_background)
