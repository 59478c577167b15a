"""Yang et al.'s invisibility patch."""

import torch
from torch import Tensor

from art_od.attacks.bases.attack import Budget
from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.published import QueryingAttack
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.core.detections import Detections
from art_od.core.draws import Draws
from art_od.estimators.detector import input_gradient
from art_od.patches.on_objects import LARGEST_SHARE, centred, of_class, pasted, standard_side, strongest_on
from art_od.patches.pasting import Variation

VARIATION = Variation(angle=20, scale=0.2, perspective=0.1, contrast=0.2, brightness=0.1)
_LARGEST_SIDE = 64


@with_options
class InvisibilityPatch(QueryingAttack):
    """Optimises a patch for the middle of each object, to make it vanish.

    Source: After Yang et al., Building Towards "Invisible Cloak": Robust Physical Adversarial Attack on YOLO Object
        Detector, IEEE UEMCON 2018. That this is the survey's "Yang et al." is likely, and not confirmed.
    Threat: Patches on 20 % of the pixels; white-box.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.
        preset="protocol": `paper` takes the paper's own budget and step rule, which is not standard.
        max_iter=None: The number of queries; by default the budget's.
        source=None: Hide only this class.
        transformations=True: Whether each query sees the patches turned, scaled, tilted and lit anew.

    Example:
        x_adv = InvisibilityPatch(victim).generate(x)
    """

    source: str | None = None
    transformations: bool = True

    paper = Budget(queries=500)
    changed_share = LARGEST_SHARE
    info = AttackInfo(
        summary="A patch on each object, made for that image under transformations",
        needs=("candidates",),
        threats=("patch",),
        version="2",
        citation='Yang et al., Building Towards "Invisible Cloak": Robust Physical Adversarial Attack on YOLO Object '
        "Detector, IEEE UEMCON 2018 (probably; the survey's reference is not confirmed)",
        after=True,
        taxonomy=Taxonomy(
            outcome="vanishing",
            targeted=True,
            environment="physical",
            components=("class confidence",),
            constraints=(),
            region="on-object",
            locality="patch",
        ),
    )

    def perturb(self, batch: Batch) -> Tensor:
        objects = of_class(batch.references[0], self.source, self.estimator)
        objects, poses = centred(objects, batch.images, standard_side)
        if not poses:
            return batch.images
        draws, objective = (
            Draws(batch.generators[0]),
            self.asking(lambda query: strongest_on(query.candidates()[0], objects, "product").sum()),
        )
        pixels = batch.images.new_full((len(poses), 3, _LARGEST_SIDE, _LARGEST_SIDE), 0.5, requires_grad=True)
        # Ten steps at the paper's rate would leave the patch nearly grey.
        optimiser = torch.optim.Adam([pixels], 0.03 if self.is_paper else max(0.03, 1 / self.queries))
        for _ in range(self.queries):
            seen = [VARIATION.of(pose, draws) for pose in poses] if self.transformations else poses
            pixels.grad = input_gradient(objective(pasted(batch.images, list(pixels), seen)), pixels).nan_to_num()
            optimiser.step()
            pixels.data.clamp_(0, 1)
        return pasted(batch.images, list(pixels), poses)

    def _check_params(self) -> None:
        super()._check_params()
        of_class(Detections.empty(), self.source, self.estimator)
