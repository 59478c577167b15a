"""ADC: an attack that also evades a check of the context."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor

from art_od.attacks.bases.attack import Budget
from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.constraints import LInf
from art_od.attacks.bases.fitting import LearningAttack
from art_od.attacks.bases.loop import descend
from art_od.attacks.bases.objectives import confidence
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.published import QueryingAttack
from art_od.attacks.bases.surrogates import draw_relabelling
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.core.classes import find_class, real_classes
from art_od.core.detections import Detections
from art_od.core.draws import Draws
from art_od.core.settings import Weight
from art_od.datasets.base import Dataset
from art_od.datasets.context import ContextStatistics
from art_od.estimators.capabilities import Candidates
from art_od.estimators.query import Query
from art_od.metrics.outcomes import MATCH_IOU, Goal

_CHECKED = 30


@with_options
class ADC(QueryingAttack, LearningAttack):
    """Mislabels, hides or creates one object, while it lowers a checker's score.

    Source: After Yin et al., ADC: Adversarial Attacks against Object Detection that Evade Context Consistency Checks,
        WACV 2022.
    Threat: L-inf; white-box.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.
        preset="protocol": `paper` takes the paper's own budget and step rule, which is not standard.
        file=None: A file that `save` wrote, in place of `fit`.
        max_iter=None: The number of queries; by default the budget's.
        mode="mislabeling": `mislabeling`, `vanishing` or `fabrication`.
        target=None: The new class; by default one that the image does not show.
        context_weight=1: The weight of the checker's score.
        checker=None: Maps candidates to a differentiable scalar. By default it is `oddness`, whose statistics `fit`
            counts.

    Example:
        x_adv = ADC(victim).fit(data).generate(x)
    """

    mode: Literal["mislabeling", "vanishing", "fabrication"] = "mislabeling"
    target: str | None = None
    context_weight: Weight = 1
    checker: Callable[[Candidates], Tensor] | None = None

    kind = "adc"
    paper = Budget(queries=50, levels=10)
    info = AttackInfo(
        summary="Changes one object, and keeps the labels plausible together",
        needs=("loss", "candidates"),
        trains=True,
        citation="Yin et al., ADC: Adversarial Attacks against Object Detection that Evade Context Consistency Checks, "
        "WACV 2022",
        after=True,
        taxonomy=Taxonomy(
            outcome="miscategorization",
            targeted=True,
            knowledge=("white-box", "gray-box"),
            components=("class confidence", "context", "defence check"),
        ),
    )

    def learn(self, dataset: Dataset, draws: Draws) -> Mapping[str, Tensor]:
        return {"together": ContextStatistics.of(dataset, self.estimator.class_names).together}

    def oddness(self, candidates: Candidates) -> Tensor:
        """How unlikely the classes of the surest candidates are to appear together."""
        sureness, best = confidence(candidates).topk(min(_CHECKED, len(candidates.boxes)))
        weighted = sureness[:, None] * candidates.logits[best].softmax(1)
        pairs = weighted @ -(self.learnt["together"].to(weighted) + 1e-6).log() @ weighted.T
        return pairs.sum() - pairs.trace()

    def perturb(self, batch: Batch) -> Tensor:
        if (plan := self._plan(batch)) is None:
            return batch.images
        checker = self.checker or self.oddness
        scale: list[float] = []

        def joint_loss(query: Query) -> Tensor:
            loss, odd = query.loss([plan])[0], checker(query.candidates()[0])
            if not scale:
                scale.append(loss.item() / max(abs(odd.item()), 1e-12))
            return loss + self.context_weight * scale[0] * odd

        return descend(self.asking(joint_loss), batch.images, LInf(batch, self.bound), self.step_sizes(2))

    def _plan(self, batch: Batch) -> Detections | None:
        """What the detector should report."""
        names, objects = self.estimator.class_names, batch.references[0].without_crowds().to("cpu")
        classes = real_classes(names)
        if self.target is not None:
            classes = torch.arange(len(names)) == find_class(self.target, names)
        if self.mode == "fabrication":
            (generator,), extent = batch.generators, torch.tensor(batch.images.shape[:1:-1])
            corner = torch.rand(2, generator=generator) * 0.7 * extent
            boxes = torch.cat([objects.boxes, torch.cat([corner, corner + 0.3 * extent])[None]])
            labels = torch.cat([objects.labels, classes.float().multinomial(1, generator=generator)])
            plan, chosen = Detections.from_dict({"boxes": boxes, "labels": labels}), len(objects)
        elif drawn := draw_relabelling(batch, classes, absent_only=self.mode == "mislabeling" and not self.target):
            plan, chosen = drawn
        else:
            self.goals.append(Goal(Detections.empty(), MATCH_IOU))
            return None
        if self.mode == "vanishing":
            self.goals.append(Goal(objects[[chosen]], MATCH_IOU, hidden=True))
            return objects[torch.arange(len(objects)) != chosen]
        self.goals.append(Goal(plan[[chosen]], MATCH_IOU))
        return plan

    def _check_params(self) -> None:
        outcome = {"mislabeling": "miscategorization"}.get(self.mode, self.mode)
        taxonomy = replace(ADC.info.taxonomy, outcome=outcome)  # type: ignore[arg-type]
        self._describe(ADC.info, replace(ADC.info, trains=self.checker is None, taxonomy=taxonomy))
        super()._check_params()
        if self.target is not None:
            find_class(self.target, self.estimator.class_names)
