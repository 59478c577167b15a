"""ZQA: a zero-query attack on detectors that check their context."""

import itertools
from collections.abc import Mapping

import torch
from torch import Tensor
from torchvision.ops import box_iou

from art_od.attacks.bases.attack import LEVEL, Budget
from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.constraints import LInf
from art_od.attacks.bases.fitting import LearningAttack
from art_od.attacks.bases.loop import descend
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.surrogates import RelabellingAttack, draw_relabelling
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.core.classes import match_classes
from art_od.core.detections import Detections
from art_od.core.draws import Draws
from art_od.core.progress import tracked
from art_od.core.settings import Share, Whole
from art_od.datasets.base import Dataset
from art_od.datasets.context import ContextStatistics
from art_od.datasets.sampling import shuffled
from art_od.metrics.outcomes import Goal


@with_options
class ZQA(RelabellingAttack, LearningAttack):
    """Relabels one object, and all others so that every pair of labels co-occurs. `fit` counts the pairs.

    Source: After Cai et al., Zero-Query Transfer Attacks on Context-Aware Object Detectors, CVPR 2022.
    Threat: L-inf; black-box, with no query.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.
        preset="protocol": `paper` takes the paper's own budget and step rule, which is not standard.
        file=None: A file that `save` wrote, in place of `fit`.
        surrogates=None: The detectors that it works on; by default the context's.
        target=None: The new class; by default one that the image does not show.
        steps=50: On the surrogates' losses.
        success_iou=0.3: The overlap at which the new label counts as a success.
        trials=0: Attacks on the surrogates from which `fit` learns which changes of label succeed. Without any, the
            other labels are drawn at random.
        least_together=0: How often a pair must co-occur.

    Example:
        x_adv = ZQA(victim, surrogates=[surrogate], steps=2).fit(data).generate(x)
    """

    trials: Whole = 0
    least_together: Share = 0
    success_iou: Share = 0.3

    kind = "zqa"
    paper = Budget(levels=50)
    info = AttackInfo(
        summary="Relabels all objects into a plausible scene, without a query",
        black_box=True,
        surrogate_needs=("loss",),
        trains=True,
        citation="Cai et al., Zero-Query Transfer Attacks on Context-Aware Object Detectors, CVPR 2022",
        after=True,
        taxonomy=Taxonomy(
            outcome="miscategorization",
            targeted=True,
            knowledge=("black-box",),
            components=("class confidence", "context", "defence check"),
            frequency="one-shot",
        ),
    )

    def learn(self, dataset: Dataset, draws: Draws) -> Mapping[str, Tensor]:
        together = ContextStatistics.of(dataset, self.estimator.class_names).together
        wins, tries = torch.zeros(2, *together.shape)
        for index in tracked(itertools.islice(shuffled(dataset, draws), self.trials), "fitting zqa", self.trials):
            images = dataset[index].image[None].to(self.estimator.device) / 255
            batch = Batch(images=images, references=self.clean_objects(images), generators=[draws.generator])
            if drawn := draw_relabelling(batch, self.target_classes(), absent_only=True):
                plan, chosen = drawn
                found, pair = self.clean_objects(self._follow(batch, plan))[0], (batch.references[0], plan)
                change = tuple(int(each.labels[chosen]) for each in pair)
                tries[change] += 1
                wins[change] += Goal(plan[[chosen]], self.success_iou).is_met(found)
        # A change that was never tried gets its new label's overall rate, and an untried label the middle.
        prior = (wins.sum(0) + 0.5) / (tries.sum(0) + 1)
        return {"together": together, "success": (wins + prior) / (tries + 1)}

    def consistent_plan(self, objects: Detections, chosen: int, label: int, generator: torch.Generator) -> Detections:
        """`objects`, with `label` on the chosen one and those that overlap it."""
        fits = self.learnt["together"] > self.least_together
        fits, success = (fits & fits.T).fill_diagonal_(True), self.learnt["success"]
        allowed, labels = fits[label] & torch.stack(self._tables).ge(0).all(0), torch.full_like(objects.labels, label)
        for index in (box_iou(objects.boxes, objects.boxes[[chosen]])[:, 0] < 0.3).nonzero()[:, 0].tolist():
            rank = success[objects.labels[index]] + 1e-4 * torch.rand(len(success), generator=generator)
            labels[index] = rank.where(allowed, -1).argmax()
            allowed = allowed & fits[labels[index]]
        return Detections(boxes=objects.boxes, labels=labels, scores=objects.scores)

    def relabel(self, batch: Batch, plan: Detections, chosen: int, goal: Goal) -> Tensor:
        objects = batch.references[0].without_crowds().to("cpu")
        return self._follow(batch, self.consistent_plan(objects, chosen, int(plan.labels[chosen]), batch.generators[0]))

    @torch.no_grad()
    def clean_objects(self, images: Tensor) -> list[Detections]:
        """What the first surrogate finds, so that the victim is never asked."""
        model = self._surrogates[0]
        table = match_classes(model.class_names, self.estimator.class_names)
        return [each.above(model.confidence).relabelled(table) for each in model.query(images).predictions()]

    def _follow(self, batch: Batch, plan: Detections) -> Tensor:
        objective = self.ensemble_loss(plan, torch.ones(len(self._surrogates)))
        return descend(objective, batch.images, LInf(batch, self.bound), [min(2 * LEVEL, self.bound)] * self.steps)
