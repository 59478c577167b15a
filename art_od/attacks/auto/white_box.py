"""`auto`: the white-box attack with nothing to tune."""

from dataclasses import replace

import torch
from torch import Tensor

from art_od.attacks.auto.survival import survival
from art_od.attacks.bases.attack import LEVEL, Attack, Batch
from art_od.attacks.bases.constraints import LInf
from art_od.attacks.bases.loop import steps
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.soft_backward import SoftBackward
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.estimators.query import Query

_MOMENTUM = 0.75
_FULL_STEP = 10 * LEVEL


@with_options
class Auto(Attack):
    """Lowers AP itself: it hides or moves each object's detections, and raises false ones that outrank the rest.

    Each query is one sign step with momentum, whose size falls linearly from the bound. The larger the step, the softer
    the backward pass. A detector without candidates has its loss raised instead.

    Source: art-od's own.
    Threat: L-inf; white-box.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.

    Example:
        x_adv = Auto(victim).generate(x)
    """

    info = AttackInfo(
        summary="Aims at AP itself, with nothing to tune; needs candidates, or else the loss",
        uses_annotations=True,
        version="auto-v1",
        taxonomy=Taxonomy(components=("class confidence", "objectness", "shape regression")),
    )
    batch_size = 8
    uses_surrogates = False
    _takes_only_image_gradients = True

    def perturb(self, batch: Batch) -> Tensor:
        sizes = [self.bound * (1 - index / self.queries) for index in range(self.queries)]
        strengths = (min(1, size / _FULL_STEP) for size in sizes)

        def survivors(query: Query) -> Tensor:
            pairs = zip(query.candidates(), batch.references, strict=True)
            return torch.stack([survival(*pair).sum() for pair in pairs])

        def objective(images: Tensor) -> Tensor:
            with SoftBackward(next(strengths)):
                query = self.estimator.query(images)
                if self._capability == "loss":
                    return -query.loss(batch.references)
                query.candidates()  # The pass runs here; the objective keeps its exact gradient.
            return query.mean(survivors)

        best, lowest = batch.images, batch.images.new_full((len(batch.images),), torch.inf)
        for step in steps(objective, batch.images, LInf(batch, self.bound), sizes, momentum=_MOMENTUM):
            # The budget leaves the last step unseen. It is taken on trust if it starts from the best image so far.
            is_best = (step.value <= lowest)[:, None, None, None]
            best, lowest = step.images.where(is_best, best), torch.fmin(step.value, lowest)
        return step.following.where(is_best, best)

    @property
    def _capability(self) -> str:
        return "candidates" if "candidates" in self.estimator.capabilities else "loss"

    def _check_params(self) -> None:
        self._describe(Auto.info, replace(Auto.info, needs=(self._capability,)))
        super()._check_params()
