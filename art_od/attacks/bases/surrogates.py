"""What attacks share that work on other detectors, and only look at the victim's predictions."""

import functools
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from art_od.attacks.bases.attack import Attack
from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.loop import Objective
from art_od.attacks.bases.objectives import in_eight_bits
from art_od.attacks.bases.options import with_options
from art_od.core.classes import find_class, match_classes
from art_od.core.detections import Detections
from art_od.core.errors import UsageError
from art_od.core.settings import Count, Positive
from art_od.estimators.adapters.wrap import DetectorLike, as_detector
from art_od.estimators.detector import Detector
from art_od.metrics.outcomes import Goal


def draw_relabelling(batch: Batch, classes: Tensor, *, absent_only: bool) -> tuple[Detections, int] | None:
    """One image's objects, of which the one at the index has a new label among `classes` (C,); if that can be."""
    (objects,), (generator,) = batch.references, batch.generators
    objects = objects.without_crowds().to("cpu")
    if absent_only:
        classes = classes.index_fill(0, objects.labels, False)
    if not len(objects) or not classes.any():
        return None
    chosen = int(torch.randint(len(objects), (), generator=generator))
    labels = objects.labels.clone()
    labels[chosen] = classes.float().multinomial(1, generator=generator)
    return Detections(boxes=objects.boxes, labels=labels, scores=objects.scores), chosen


@with_options
class SurrogateAttack(Attack):
    """Holds the `surrogates` given, or else the context's."""

    surrogates: Sequence[DetectorLike] | None = None

    def __post_init__(self, estimator: DetectorLike) -> None:
        offered = self.context.surrogates if self.context else ()
        self.surrogates = offered if self.surrogates is None else tuple(map(as_detector, self.surrogates))
        super().__post_init__(estimator)
        self.uses_surrogates = bool(self.info.surrogate_needs or self.info.trains)

    @property
    def _surrogates(self) -> tuple[Detector, ...]:
        """`surrogates`, which the constructor has turned into detectors."""
        return cast(tuple[Detector, ...], self.surrogates)

    @functools.cached_property
    def _tables(self) -> list[Tensor]:
        return [match_classes(self.estimator.class_names, each.class_names) for each in self._surrogates]

    def _check_params(self) -> None:
        super()._check_params()
        name = type(self).__name__
        if self.info.surrogate_needs and not (self._surrogates or self.info.brings_surrogates):
            raise UsageError(f"{name} works on other detectors; give it at least one in `surrogates`")
        for surrogate in self._surrogates:
            surrogate.require(*self.info.surrogate_needs, needed_by=name)


@with_options
class RelabellingAttack(SurrogateAttack):
    """Turns one object, drawn at random, into the class `target`, or into a class that the image does not show."""

    target: str | None = None
    steps: Count = 50
    success_iou: Positive = 0.3

    attack_params = [*Attack.attack_params, "target", "success_iou", "steps"]  # noqa: RUF012

    def perturb(self, batch: Batch) -> Tensor:
        if (drawn := draw_relabelling(batch, self.target_classes(), absent_only=self.target is None)) is None:
            self.goals.append(Goal(Detections.empty(), self.success_iou))
            return batch.images
        plan, chosen = drawn
        self.goals.append(goal := Goal(plan[[chosen]], self.success_iou))
        return self.relabel(batch, plan, chosen, goal)

    def relabel(self, batch: Batch, plan: Detections, chosen: int, goal: Goal) -> Tensor:
        """Attack one image. `plan` is its objects, with the one at `chosen` relabelled."""
        raise NotImplementedError

    def target_classes(self) -> Tensor:
        """Which of the victim's labels may be the target."""
        known = torch.stack(self._tables).ge(0).all(0)
        if self.target is None:
            return known
        return known & (torch.arange(len(known)) == find_class(self.target, self.estimator.class_names))

    def surrogate_losses(self, images: Tensor, plan: Detections) -> Tensor:
        """Each surrogate's loss for `plan`, for one image."""
        pairs = zip(self._surrogates, self._tables, strict=True)
        return torch.cat([each.query(images).loss([plan.relabelled(table)]).to(images.device) for each, table in pairs])

    def ensemble_loss(self, plan: Detections, weights: Tensor) -> Objective:
        return lambda images: (self.surrogate_losses(images, plan) * weights.to(images.device)).sum(0, keepdim=True)

    def submit(self, images: Tensor) -> tuple[Tensor, Detections]:
        """One query: the image in 8 bits, and what the victim confidently finds in it."""
        images = in_eight_bits(images)
        return images, self.estimator.query(images).predictions()[0].above(self.estimator.confidence).to("cpu")

    def _check_params(self) -> None:
        super()._check_params()
        name = type(self).__name__
        if not RelabellingAttack.target_classes(self).any():
            raise UsageError(
                f"{name} needs {self.target or 'a class'} among the classes of the victim and all surrogates"
            )
