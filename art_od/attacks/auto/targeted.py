"""`auto-targeted`: relabelling one object, with nothing to tune."""

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, softplus

from art_od.attacks.bases.attack import LEVEL, Attack
from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.loop import Walk
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.soft_backward import SoftBackward
from art_od.attacks.bases.surrogates import draw_relabelling
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.core.boxes import overlaps
from art_od.core.classes import find_class, real_classes
from art_od.core.detections import Detections
from art_od.estimators.capabilities import Candidates, of_labels, stacked_candidates
from art_od.estimators.detector import input_gradient
from art_od.metrics.outcomes import MATCH_IOU, Goal

_SUCCESS_IOU = 0.9
_MOMENTUM = 0.5
_NEAR_IOU = 0.35
_SOFTNESS = 0.3
_FULL_STEP = 10 * LEVEL
_MARGIN = 2.0  # In log-odds, on either side of the detector's confidence.
_OLD_LABEL_WEIGHT, _BOX_WEIGHT = 0.3, 20


@with_options
class AutoTargeted(Attack):
    """Makes the detector report one object as another class, on the same box, and no longer as its own.

    It takes `auto`'s falling steps on the log-odds of the new label, and stops at the first query that shows success.
    The object is drawn from `y`, so a `y` with one object chooses that one.

    Source: art-od's own.
    Threat: L-inf or RMS; white-box.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.
        target=None: The new class; by default one that the image does not show.
        source=None: Choose only among the objects of this class.

    Example:
        x_adv = AutoTargeted(victim).generate(x)
    """

    target: str | None = None
    source: str | None = None

    info = AttackInfo(
        summary="Relabels one object, with nothing to tune",
        needs=("candidates",),
        threats=("linf", "rms"),
        version="auto-targeted-v1",
        taxonomy=Taxonomy(
            outcome="miscategorization", targeted=True, components=("class confidence", "shape regression")
        ),
    )
    uses_surrogates = False
    _takes_only_image_gradients = True

    def perturb(self, batch: Batch) -> Tensor:
        if (chosen := self._chosen(batch)) is None:
            self.goals.append(Goal(Detections.empty(), _SUCCESS_IOU))
            return batch.images
        old, new = chosen
        self.goals.append(goal := Goal(new, _SUCCESS_IOU))
        victim, walk = self.estimator, Walk(self._allowed(batch), _MOMENTUM)
        both = torch.cat([new.labels, old.labels]).to(victim.device), new.boxes.to(victim.device)
        best, best_rank = batch.images, (False, False, -math.inf)
        for index in range(self.queries):
            size = walk.constraint.reach * (1 - index / self.queries) ** 2
            shown = walk.constraint.on_whole_levels(walk.images).detach().requires_grad_()
            with SoftBackward(_SOFTNESS * min(1, size / _FULL_STEP)):
                query = victim.query(shown)
                query.candidates()  # The pass runs here; the objective keeps its exact gradient.
            value = query.mean(lambda own: _distance(own.candidates()[0], *both, victim.confidence))
            found = query.predictions()[0].above(victim.confidence)
            if (rank := (goal.is_met(found), Goal(new, MATCH_IOU).is_met(found), -value.item())) > best_rank:
                best, best_rank = shown.detach(), rank
            if rank[0] and Goal(old, MATCH_IOU, hidden=True).is_met(found):
                return shown.detach()
            walk.step(input_gradient(value, shown), size)
        # The budget leaves the last step unseen, and it is worth the risk only where nothing else has worked.
        return best if best_rank[0] else walk.images

    def _chosen(self, batch: Batch) -> tuple[Detections, Detections] | None:
        """The object with its own label, and with the new one."""
        names, (objects,) = self.estimator.class_names, batch.references
        objects, classes = objects.without_crowds().to("cpu"), real_classes(names)
        if self.target is None:
            classes = classes.index_fill(0, objects.labels, False)
        else:
            classes = torch.arange(len(names)) == find_class(self.target, names)
            objects = objects[~classes[objects.labels]]
        if self.source is not None:
            objects = objects[objects.labels == find_class(self.source, names)]
        among = Batch(images=batch.images, references=[objects], generators=batch.generators)
        drawn = draw_relabelling(among, classes, absent_only=False)
        return drawn and (objects[[drawn[1]]], drawn[0][[drawn[1]]])

    def _check_params(self) -> None:
        super()._check_params()
        for name in filter(None, (self.target, self.source)):
            find_class(name, self.estimator.class_names)


def _distance(candidates: Candidates, labels: Tensor, box: Tensor, confidence: float) -> Tensor:
    """From the goal, for the new and the old of the `labels` on `box` (1, 4)."""
    logits, boxes = (each[0] for each in of_labels(stacked_candidates([candidates]), labels[None]))
    overlap = overlaps(box[:, None], boxes)[0]
    needed, (new, old) = torch.logit(torch.tensor(confidence), 1e-3).item(), logits
    on_it, near = (logsigmoid(30 * (overlap[0].detach() - least)) for least in (MATCH_IOU, _NEAR_IOU))
    # Capped, or a very sure box that hardly touches the object would stand in for one on it.
    evidence = (on_it - softplus(needed + _MARGIN - new)).logsumexp(0)
    labelling = softplus(-evidence) + _OLD_LABEL_WEIGHT * softplus((old + on_it).logsumexp(0) - needed + _MARGIN)
    # NMS keeps the surest box with the new label, so that one has to fit.
    return labelling + _BOX_WEIGHT * ((new.detach() + near).softmax(0) * (1 - overlap[0])).sum()
