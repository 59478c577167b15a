"""DAG: dense adversary generation."""

from dataclasses import replace

import torch
from torch import Tensor
from torchvision.ops import clip_boxes_to_image, nms

from art_od.attacks.bases.attack import Budget
from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.constraints import LInf, unit
from art_od.attacks.bases.loop import Step, descend
from art_od.attacks.bases.objectives import best_overlap
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.published import QueryingAttack
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.core.classes import real_classes
from art_od.core.detections import Detections
from art_od.estimators.query import Query
from art_od.metrics.outcomes import MATCH_IOU, Goal

_MOST_PROPOSALS = 3000
_SURE = 0.8


@with_options
class DAG(QueryingAttack):
    """Moves every region that still has its object's class to a wrong one, drawn for each class.

    The regions are a two-stage detector's dense proposals on the clean image, and otherwise the candidates.

    Source: Xie et al., Adversarial Examples for Semantic Segmentation and Object Detection, ICCV 2017.
    Threat: L-inf; white-box.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.
        preset="protocol": `paper` takes the paper's own budget and step rule, which is not standard.
        max_iter=None: The number of queries; by default the budget's.

    Example:
        x_adv = DAG(victim).generate(x)
    """

    paper = Budget(queries=150)
    info = AttackInfo(
        summary="Relabels every region that is still classified correctly",
        needs=("candidates",),
        citation="Xie et al., Adversarial Examples for Semantic Segmentation and Object Detection, ICCV 2017",
        taxonomy=Taxonomy(
            outcome="miscategorization",
            targeted=True,
            knowledge=("white-box", "gray-box", "black-box"),
            components=("class confidence",),
            constraints=(),
        ),
    )

    def perturb(self, batch: Batch) -> Tensor:
        objects = batch.references[0].without_crowds()
        wrong = self._wrong_labels(objects, batch.generators[0])
        self.goals.append(Goal(replace(objects, labels=wrong, class_scores=None).to("cpu"), MATCH_IOU))
        if not len(objects):
            return batch.images
        two_stage = {"proposals", "regions"} <= self.estimator.capabilities
        fixed: list[Tensor] = []

        def margins(query: Query) -> Tensor:
            if not fixed:
                fixed.extend(_targets(query, objects, batch.images, two_stage))
            places, owners = fixed
            logits, right, wanted = _logits(query, places, two_stage), objects.labels[owners], wrong[owners]
            margin = logits.gather(1, right[:, None]) - logits.gather(1, wanted[:, None])
            # Those that have only just flipped stay active, or the steps for the others would flip them back.
            sure, best = logits.softmax(1).max(1)
            is_done = (sure >= _SURE) & ((best == wanted) | (best == len(self.estimator.class_names)))
            return margin[~is_done].sum() * (best == right).any()

        return descend(
            self.asking(margins),
            batch.images,
            LInf(batch, self.bound),
            self.step_sizes(0.5),
            direction=lambda gradient: unit(gradient, torch.inf),
            until=Step.is_idle,
        )

    def _wrong_labels(self, objects: Detections, generator: torch.Generator) -> Tensor:
        """A class of its own for each true class: one that the image lacks, as long as there are any."""
        real, (present, places) = (
            real_classes(self.estimator.class_names),
            objects.labels.cpu().unique(return_inverse=True),
        )
        absent = real.index_fill(0, present, False).nonzero()[:, 0]
        drawn = absent[torch.randperm(len(absent), generator=generator)] if len(absent) else present.roll(1)
        return drawn[places % len(drawn)].to(objects.labels.device)


def _targets(query: Query, objects: Detections, images: Tensor, two_stage: bool) -> tuple[Tensor, Tensor]:
    """The boxes or candidate indices that see an object, and which one each sees."""
    if two_stage:
        (anchors,) = query.proposals()
        scores, best = anchors.objectness.detach().topk(min(4 * _MOST_PROPOSALS, len(anchors.boxes)))
        boxes = clip_boxes_to_image(anchors.boxes[best].detach(), images.shape[-2:])
        boxes = boxes[nms(boxes, scores, 0.9)[:_MOST_PROPOSALS]]
        places = boxes = boxes[best_overlap(boxes, objects.boxes)[0] > 0.1]
        probabilities = _logits(query, boxes, two_stage).softmax(1)
    else:
        (candidates,) = query.candidates()
        boxes, probabilities = candidates.boxes, candidates.scores
        places = torch.arange(len(boxes), device=boxes.device)
    overlap, owners = best_overlap(boxes, objects.boxes)
    kept = (overlap > 0.1) & (probabilities.gather(1, objects.labels[owners, None])[:, 0] > 0.1)
    return places[kept], owners[kept]


def _logits(query: Query, places: Tensor, two_stage: bool) -> Tensor:
    if not two_stage:
        return query.candidates()[0].logits[places]
    (regions,) = query.regions([places])
    return torch.cat([regions.logits, regions.background[:, None]], 1)
