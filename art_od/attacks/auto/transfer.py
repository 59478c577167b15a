"""`auto-transfer`: the black-box attack with nothing to tune."""

import itertools
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity
from torchvision.ops import box_area

from art_od.attacks.auto.survival import class_weights
from art_od.attacks.bases.attack import LEVEL, Batch
from art_od.attacks.bases.constraints import LInf
from art_od.attacks.bases.loop import steps
from art_od.attacks.bases.objectives import in_eight_bits, still_found
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.soft_backward import SoftBackward
from art_od.attacks.bases.surrogates import SurrogateAttack
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.attacks.bases.views import Crop
from art_od.core.detections import Detections
from art_od.core.draws import Draws
from art_od.core.errors import UsageError
from art_od.estimators.detector import Detector
from art_od.estimators.resizing import resize

_STEPS = {1: 200, 2: 400}  # By version.
_STEP_SHARE = 0.25  # Of the bound.
_MOMENTUM = 0.9
_CROP_SHARES = (0.5, 1.1)
_VIEW_SIDE = 320
_NOISE = 4 * LEVEL
_SOFTNESS = 0.75


class _Attempt(NamedTuple):
    images: Tensor
    scores: Tensor
    """How sure the victim still is of each object."""


@with_options
class AutoTransfer(SurrogateAttack):
    """Turns the surrogates' features away from the clean image's, under random crops, flips and noise.

    The queries look at the victim along the way, and steer the crops towards the objects that it still finds. The last
    one tries an image that takes each object's region from the attempt that hid it best.

    Source: art-od's own.
    Threat: L-inf; black-box.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.
        surrogates=None: The detectors that it works on; by default the context's.
        version=2: An earlier one repeats the figures that were made with it.

    Example:
        x_adv = AutoTransfer(victim, surrogates=[surrogate]).generate(x)
    """

    version: int = 2

    info = AttackInfo(
        summary="Distorts the surrogates' features; the queries steer it and combine the best regions",
        black_box=True,
        surrogate_needs=("features",),
        uses_annotations=True,
        version="auto-transfer-v2",
        taxonomy=Taxonomy(knowledge=("black-box",), components=("features",)),
    )
    attack_params = ["eps", "seed"]  # noqa: RUF012 - `info` has the version.
    _takes_only_image_gradients = True

    def perturb(self, batch: Batch) -> Tensor:
        objects, draws = batch.references[0].without_crowds().to("cpu"), Draws(batch.generators[0])
        if not len(objects):
            return batch.images
        weights, surrogates = class_weights(objects), itertools.cycle(self.surrogates)
        focus, boxes = weights.clone(), objects.boxes.tolist()

        def likeness(images: Tensor) -> Tensor:
            crop = Crop.around(draws.choice(boxes, focus), images.shape[-2:], _CROP_SHARES, draws)
            return _feature_likeness(next(surrogates), crop(images), crop(batch.images), draws)

        count = _STEPS[self.version]
        # The first half only warms up. One query could choose nothing, so it is not spent.
        looks = set(torch.linspace(count, count // 2, self.queries - 1).int().tolist())
        inside, attempts = LInf(batch, self.bound), []
        walk = steps(likeness, batch.images, inside, [_STEP_SHARE * self.bound] * count, momentum=_MOMENTUM)
        for number, step in enumerate(walk, 1):
            if number in looks:
                attempts.append(self._attempt(step.following, objects))
                if not attempts[-1].scores.any():
                    return inside.project(attempts[-1].images)
                focus = weights * (torch.stack([each.scores for each in attempts]).amin(0) + 0.02)
        if len(attempts) < 2:
            return step.following
        attempts.sort(key=lambda each: float(each.scores @ weights))
        combined = self._attempt(_best_regions(attempts, objects.boxes), objects)
        return inside.project(min(combined, attempts[0], key=lambda each: float(each.scores @ weights)).images)

    def _attempt(self, images: Tensor, objects: Detections) -> _Attempt:
        """One query."""
        images = in_eight_bits(images)
        return _Attempt(images, still_found(self.estimator.query(images).predictions()[0].to("cpu"), objects))

    def _check_params(self) -> None:
        if self.version not in _STEPS:
            raise UsageError(f"auto-transfer's version must be {' or '.join(map(str, _STEPS))}, not {self.version!r}")
        if self.version != max(_STEPS):
            self.info = replace(self.info, version=f"auto-transfer-v{self.version}")
        super()._check_params()


def _feature_likeness(surrogate: Detector, attacked: Tensor, clean: Tensor, draws: Draws) -> Tensor:
    """The mean cosine between the two views' centred features, summed over the two deepest stages."""
    # Shrinking with a filter keeps the attack off fine detail, which one detector sees and the next does not.
    attacked, clean = (resize(each, (_VIEW_SIDE, _VIEW_SIDE), antialias=True) for each in (attacked, clean))
    with SoftBackward(_SOFTNESS):
        stages = surrogate.query(attacked + draws.noise(attacked, _NOISE)).features()[0]
    with torch.no_grad():
        clean_stages = surrogate.query(clean).features()[0]
    cosines = []
    for maps, clean_maps in zip(stages[-2:], clean_stages[-2:], strict=True):
        centre = clean_maps.mean((1, 2), keepdim=True)
        cosines.append(cosine_similarity(maps - centre, clean_maps - centre, 0).mean())
    return torch.stack(cosines).sum(0, keepdim=True)


def _best_regions(attempts: list[_Attempt], boxes: Tensor) -> Tensor:
    """The first attempt, with each box taken from the one that hid its object best. Small boxes lie on top."""
    images, best = attempts[0].images.clone(), torch.stack([each.scores for each in attempts]).argmin(0)
    for index in box_area(boxes).argsort(descending=True).tolist():
        margin = (boxes[index, 2:] - boxes[index, :2]) / 10 + 8
        x1, y1, x2, y2 = (boxes[index] + torch.cat([-margin, margin])).clamp(min=0).int().tolist()
        if attempts[0].scores[index] > 0:
            images[..., y1:y2, x1:x2] = attempts[best[index]].images[..., y1:y2, x1:x2]
    return images
