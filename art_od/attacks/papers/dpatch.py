"""DPatch: one square that overwrites the image."""

import math
from dataclasses import field

import torch
from torch import Tensor

from art_od.attacks.bases.attack import LEVEL, Attack
from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.constraints import LInf
from art_od.attacks.bases.loop import descend
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.core.classes import find_class
from art_od.core.detections import Detections
from art_od.core.settings import Count, Positive
from art_od.metrics.outcomes import NEARBY_IOU, Goal

_FULL_SIZE_FROM = 200


@with_options
class DPatch(Attack):
    """Optimises a square at a random place in each image, starting from noise.

    Source: Liu et al., DPatch: An Adversarial Patch Attack on Object Detectors, AAAI SafeAI workshop 2019.
    Threat: A patch; white-box.

    Args:
        estimator, seed=None, context=None: As in `Attack`.
        size=40: The side in pixels. In an image smaller than 200x200 the square shrinks in step.
        target=None: The class that the square should be taken for; without one, the loss for the reference objects is
            raised.
        eps_step=None: By default 5/255 of the range.
        max_iter=None: The number of queries; by default the budget's.

    Example:
        x_adv = DPatch(victim, target="cat").generate(x)
    """

    size: Count = 40
    target: str | None = None
    eps_step: Positive | None = None
    max_iter: Count | None = None
    eps: None = field(default=None, init=False)

    info = AttackInfo(
        summary="One unbounded square patch for each image",
        needs=("loss",),
        threats=("patch",),
        citation="Liu et al., DPatch: An Adversarial Patch Attack on Object Detectors, AAAI SafeAI workshop 2019",
        taxonomy=Taxonomy(
            knowledge=("white-box", "gray-box", "black-box"),
            components=("class confidence", "shape regression"),
            constraints=(),
            locality="patch",
        ),
    )
    attack_params = ["size", "target", "eps_step", "max_iter", "seed"]  # noqa: RUF012
    batch_size = 8
    uses_surrogates = False

    def perturb(self, batch: Batch) -> Tensor:
        height, width = batch.images.shape[-2:]
        side = min(self.size, height, width, int(self.size * math.sqrt(height * width) / _FULL_SIZE_FROM))
        mask, squares = torch.zeros_like(batch.images[:, :1], dtype=torch.bool), []
        for own, generator in zip(mask, batch.generators, strict=True):
            top, left = (int(torch.randint(extent - side + 1, (), generator=generator)) for extent in (height, width))
            own[:, top : top + side, left : left + side] = True
            squares.append([left, top, left + side, top + side])
        inside = LInf(batch.within(mask), 1)

        sign, targets = -1, batch.references
        if self.target is not None:
            label = find_class(self.target, self.estimator.class_names)
            sign, targets = 1, [Detections.from_dict({"boxes": [box], "labels": [label]}) for box in squares]
            self.goals += [Goal(target, NEARBY_IOU) for target in targets]
        sizes = [self.inner_size(self.eps_step, 5 * LEVEL)] * (self.max_iter or self.queries)
        start = inside.project(batch.uniform(0, 1))
        return descend(lambda images: sign * self.estimator.query(images).loss(targets), start, inside, sizes)

    def _check_params(self) -> None:
        super()._check_params()
        if self.target is not None:
            find_class(self.target, self.estimator.class_names)
        self.changed_share = min(1, (self.size / _FULL_SIZE_FROM) ** 2)
