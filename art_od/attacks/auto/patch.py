"""`auto-patch`: patches that hide, with nothing to tune."""

from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor

from art_od.attacks.auto.ranks import RankScale
from art_od.attacks.auto.survival import ranked_survival
from art_od.attacks.bases.attack import Attack
from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.constraints import LInf
from art_od.attacks.bases.loop import Walk
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.soft_backward import SoftBackward
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.core.boxes import coverage
from art_od.core.detections import Detections, stacked_objects
from art_od.estimators.detector import input_gradient
from art_od.patches.on_objects import LARGEST_SHARE, centred, standard_side

_MOMENTUM = 0.75
_FIRST_STEP = 0.5
_SOFTNESS = 1.0
_CORNER_SHARE = (100 / 416) ** 2  # Saha et al.'s.


@with_options
class AutoPatch(Attack):
    """Puts a square on the middle of each object, on a fifth of its box, and lowers AP itself with `auto`'s objective.

    Where that would cover more than a fifth of the image, all squares shrink alike.

    Source: art-od's own.
    Threat: Patches on 20 % of the pixels; white-box.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.
        place="objects": With `corner` it is another threat: one square on 5.8 % of the image, in the top left corner,
            which leaves the objects' own pixels as they are.

    Example:
        x_adv = AutoPatch(victim).generate(x)
    """

    place: Literal["objects", "corner"] = "objects"

    info = AttackInfo(
        summary="A patch on each object that aims at AP itself, with nothing to tune",
        needs=("candidates",),
        uses_annotations=True,
        threats=("patch",),
        version="auto-patch-v3",
        taxonomy=Taxonomy(
            outcome="vanishing",
            components=("class confidence", "objectness", "shape regression"),
            constraints=(),
            region="on-object",
            locality="patch",
        ),
    )
    uses_surrogates = False
    _takes_only_image_gradients = True

    def perturb(self, batch: Batch) -> Tensor:
        if not (mask := self._mask(batch.references[0], batch.images)).any():
            return batch.images
        walk, objects = Walk(LInf(batch.within(mask), 1), _MOMENTUM), stacked_objects(batch.references)
        for index in range(self.queries):
            images, left = walk.images.detach().requires_grad_(), 1 - index / self.queries
            with SoftBackward(_SOFTNESS * left):
                query = self.estimator.query(images)
                query.candidates()  # The pass runs here; the objective keeps its exact gradient.
            if not index:
                scale = RankScale.of(query)
            value = ranked_survival(query, objects, scale)
            walk.step(input_gradient(value, images) * mask, _FIRST_STEP * left)
        return walk.images

    def _mask(self, objects: Detections, images: Tensor) -> Tensor:
        objects, size = objects.without_crowds(), images.shape[-2:]
        if self.place == "corner":
            side = int((_CORNER_SHARE * size.numel()) ** 0.5)
            return (coverage(images.new_tensor([[0, 0, side, side]]), size) > 0) & (coverage(objects.boxes, size) == 0)
        squares = [pose.corners()[[0, 2]].flatten() for pose in centred(objects, images, standard_side)[1]]
        return coverage(torch.stack(squares).round().to(images) if squares else images.new_zeros(0, 4), size) > 0

    def _check_params(self) -> None:
        super()._check_params()
        self.changed_share = round(_CORNER_SHARE + 5e-4, 3) if self.place == "corner" else LARGEST_SHARE
        region: Literal["on-object", "on-background"] = "on-background" if self.place == "corner" else "on-object"
        self._describe(
            AutoPatch.info, replace(AutoPatch.info, taxonomy=replace(AutoPatch.info.taxonomy, region=region))
        )
