"""CAT: context-aware transfer attacks."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from art_od.attacks.bases.attack import LEVEL
from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.constraints import LInf
from art_od.attacks.bases.loop import descend
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.surrogates import RelabellingAttack
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.core.detections import Detections
from art_od.core.errors import UsageError
from art_od.datasets.base import Dataset
from art_od.datasets.context import ContextStatistics
from art_od.metrics.outcomes import Goal

_LEAST_HELPER_PROBABILITY = 0.05
_MOST_HELPERS = 5


@with_options
class CAT(RelabellingAttack):
    """Makes the wrong label plausible, by adding up to five helper objects, one with each query. Call `fit` first.

    Source: Cai et al., Context-Aware Transfer Attacks for Object Detection, AAAI 2022.
    Threat: L-inf; black-box.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.
        surrogates=None: The detectors that it works on; by default the context's.
        target=None: The new class; by default one that the image does not show.
        steps=50: On the surrogates' losses, for each plan. Every plan restarts from the clean image.
        success_iou=0.3: The overlap at which the new label counts as a success.
        weights=None: Of those losses: numbers, or text such as `4,1`. By default they are equal.
        helpers=True: Without them only the first plan is tried.

    Example:
        x_adv = CAT(victim, surrogates=[surrogate], steps=2).fit(data).generate(x)
    """

    weights: Sequence[float] | str | None = None
    helpers: bool = True

    info = AttackInfo(
        summary="Relabels one object through surrogates, with helper objects that suit the new label",
        black_box=True,
        surrogate_needs=("loss",),
        trains=True,
        version="2",
        citation="Cai et al., Context-Aware Transfer Attacks for Object Detection, AAAI 2022",
        taxonomy=Taxonomy(
            outcome="miscategorization",
            targeted=True,
            knowledge=("black-box",),
            components=("class confidence", "context"),
        ),
    )
    attack_params = [*RelabellingAttack.attack_params, "helpers", "weights"]  # noqa: RUF012

    def __post_init__(self, estimator: Any) -> None:
        self._statistics: ContextStatistics | None = None
        super().__post_init__(estimator)

    def fit(self, dataset: Dataset) -> "CAT":
        """Learn the context from annotations. It takes no pass through any model."""
        self._statistics = ContextStatistics.of(dataset, self.estimator.class_names)
        return self

    def target_classes(self) -> Tensor:
        classes = super().target_classes()
        return classes if self.target else classes & (self._fitted.together > _LEAST_HELPER_PROBABILITY).any(1)

    def relabel(self, batch: Batch, plan: Detections, chosen: int, goal: Goal) -> Tensor:
        images, within = batch.images, LInf(batch, self.bound)
        plans = self._plans(plan, chosen, batch.images.shape[-2:], batch.generators[0])
        for each in itertools.islice(plans, min(self.queries, 1 + _MOST_HELPERS) if self.helpers else 1):
            sizes = [min(2 * LEVEL, self.bound)] * self.steps
            images = descend(self.ensemble_loss(each, self._weights), batch.images, within, sizes)
            if goal.is_met(self.submit(images)[1]):
                break
        return images

    def _plans(
        self, plan: Detections, chosen: int, size: Sequence[int], generator: torch.Generator
    ) -> Iterator[Detections]:
        """Each plan differs from the one before in one entry: an existing object relabelled, and then new ones."""
        yield plan
        target = int(plan.labels[chosen])
        likely = self._fitted.together[target].where(self._fitted.together[target] > _LEAST_HELPER_PROBABILITY, 0)
        for index in (index for index in range(len(plan)) if index != chosen):
            others = likely.index_fill(0, plan.labels[index], 0)
            if others.any():
                labels = plan.labels.index_put((torch.tensor([index]),), others.multinomial(1, generator=generator))
                yield (plan := Detections(boxes=plan.boxes, labels=labels, scores=plan.scores))
        while likely.any():
            label = likely.multinomial(1, generator=generator)
            box = self._helper_box(plan.boxes[chosen], target, int(label), size, generator)
            plan = Detections.from_dict(
                {"boxes": torch.cat([plan.boxes, box[None]]), "labels": torch.cat([plan.labels, label])}
            )
            yield plan

    def _helper_box(
        self, beside: Tensor, target: int, label: int, size: Sequence[int], generator: torch.Generator
    ) -> Tensor:
        """A box of the pair's usual size at its usual distance, or closer, or failing that anywhere."""
        extent = torch.tensor([size[1], size[0]]).float()
        half = (self._fitted.pair_size[target, label] * extent.norm()).minimum(extent) / 2
        angles = (torch.randperm(4, generator=generator) + torch.rand(4, generator=generator)) * math.pi / 2
        reach = self._fitted.distance[target, label] * extent.norm() * torch.stack([angles.cos(), angles.sin()], 1)
        anywhere = half + torch.rand(1, 2, generator=generator) * (extent - 2 * half)
        centres = torch.cat([(beside[:2] + beside[2:]) / 2 + reach * share for share in (1, 0.5, 0.25)])
        centre = torch.cat([centres[((centres >= half) & (centres <= extent - half)).all(1)], anywhere])[0]
        return torch.cat([centre - half, centre + half])

    @property
    def _fitted(self) -> ContextStatistics:
        if self._statistics is None:
            raise UsageError("CAT needs context statistics; call fit(dataset) before generate")
        return self._statistics

    @property
    def _weights(self) -> Tensor:
        given = self.weights.split(",") if isinstance(self.weights, str) else self.weights
        try:
            return torch.tensor([float(each) for each in given or [1] * len(self._surrogates)]).view(
                len(self._surrogates)
            )
        except (ValueError, RuntimeError):
            raise UsageError(f"weights must be {len(self._surrogates)} numbers, not {self.weights!r}") from None

    def _check_params(self) -> None:
        super()._check_params()
        if (self._weights < 0).any():
            raise UsageError(f"weights must not be negative: {self.weights!r}")
