"""RPAttack: a refined patch attack."""

from dataclasses import replace

import torch
from torch import Tensor

from art_od.attacks.bases.attack import LEVEL, Budget
from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.constraints import LInf, unit
from art_od.attacks.bases.objectives import confidence, in_eight_bits, mean_of
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.published import QueryingAttack
from art_od.attacks.bases.surrogates import SurrogateAttack
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.core.boxes import coverage
from art_od.estimators.detector import Detector, input_gradient

_PATIENCE = 30


@with_options
class RPAttack(SurrogateAttack, QueryingAttack):
    """Makes everything vanish by changing the objects' boxes, and then gives up the pixels that matter least.

    It returns the success with the fewest changed pixels.

    Source: Huang et al., RPAttack: Refined Patch Attack on General Object Detectors, ICME 2021.
    Threat: L-inf; white-box.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.
        preset="protocol": `paper` takes the paper's own budget and step rule, which is not standard.
        max_iter=None: The number of queries; by default the budget's.
        surrogates=None: The detectors that it works on; by default the context's.
        ensemble=False: Whether the surrogates must be blinded too.

    Example:
        x_adv = RPAttack(victim).generate(x)
    """

    ensemble: bool = False

    paper = Budget(queries=1000)
    info = AttackInfo(
        summary="Hides all objects, then prunes the changed pixels",
        needs=("candidates",),
        citation="Huang et al., RPAttack: Refined Patch Attack on General Object Detectors, ICME 2021",
        taxonomy=Taxonomy(
            outcome="vanishing", targeted=True, components=("class confidence",), constraints=(), locality="patch"
        ),
    )

    def perturb(self, batch: Batch) -> Tensor:
        clean, models = batch.images, (self.estimator, *(self._surrogates if self.ensemble else ()))
        mask = remembered = coverage(batch.references[0].without_crowds().boxes, clean.shape[-2:]) > 0
        images, best, first_counts, failures = clean, None, None, 0
        inside = LInf(batch, self.bound)
        for _ in range(self.queries if mask.any() else 0):
            gradients, counts = zip(*(_gradient_and_count(model, images) for model in models), strict=True)
            first_counts = first_counts or counts
            if any(counts):
                weights = (max(1, now - first + 1) * bool(now) for now, first in zip(counts, first_counts, strict=True))
                total = torch.stack([weight * pull for weight, pull in zip(weights, gradients, strict=True)]).sum(0)
                failures += 1
                mask = remembered if failures % _PATIENCE == 0 else mask
                images = inside.project(in_eight_bits(images - LEVEL * total.sign() * mask))
                continue
            sizes = (images - clean).abs()[0]
            if best is None or _changed(images, clean) < _changed(best, clean):
                best = images
            if not sizes.any():
                break
            remembered, failures = mask, 0
            mask = mask & (sizes.sum(0) >= 3 * sizes[sizes > 0].mean())
            images = images.where(mask, clean)
        return images if best is None else best

    def _check_params(self) -> None:
        self._describe(RPAttack.info, replace(RPAttack.info, surrogate_needs=("candidates",) * self.ensemble))
        super()._check_params()


def _changed(images: Tensor, clean: Tensor) -> int:
    return int((images != clean).any(1).sum())


def _gradient_and_count(model: Detector, images: Tensor) -> tuple[Tensor, int]:
    """One query: the direction of the mean squared confidence, and the number of detections."""
    images = images.detach().requires_grad_()
    query = model.query(images)
    (candidates,), count = query.candidates(), len(query.predictions()[0].above(model.confidence))
    scores = confidence(candidates)
    value = mean_of((scores[scores >= min(0.3, model.confidence)] if candidates.has_background else scores) ** 2)
    return unit(input_gradient(value, images).nan_to_num(0, 0, 0), 1), count
