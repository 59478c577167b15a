"""Li et al.'s imperceptible background patches."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from art_od.attacks.bases.attack import Budget
from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.constraints import LInf, psnr, unit
from art_od.attacks.bases.loop import Step, descend
from art_od.attacks.bases.objectives import best_overlap
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.published import QueryingAttack
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.core.classes import find_class
from art_od.core.detections import Detections
from art_od.estimators.capabilities import NEVER
from art_od.estimators.query import Query
from art_od.patches.background_layout import Layout

_FALSE_WEIGHT = 0.5


@with_options
class BackgroundPatch(QueryingAttack):
    """Faint, growing rectangles beside the objects, which spoil true detections and raise false ones.

    It attacks a two-stage detector's proposal network, whose only classes are object and background.

    Source: After Li et al., Exploring the Vulnerability of Single Shot Module in Object Detectors via Imperceptible
        Background Patches, BMVC 2019.
    Threat: L-inf; white-box.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.
        preset="protocol": `paper` takes the paper's own budget and step rule, which is not standard.
        max_iter=None: The number of queries; by default the budget's.
        target=None: The class of the false detections.

    Example:
        x_adv = BackgroundPatch(victim).generate(x)
    """

    target: str | None = None

    paper = Budget(queries=250)
    info = AttackInfo(
        summary="Faint, growing rectangles that touch no object",
        needs=("candidates",),
        citation="Li et al., Exploring the Vulnerability of Single Shot Module in Object Detectors via Imperceptible "
        "Background Patches, BMVC 2019",
        after=True,
        taxonomy=Taxonomy(
            knowledge=("white-box", "gray-box"),
            components=("class confidence", "shape regression"),
            constraints=(),
            region="on-background",
            locality="patch",
        ),
    )

    def perturb(self, batch: Batch) -> Tensor:
        objects, two_stage = batch.references[0].without_crowds(), "proposals" in self.estimator.capabilities
        if not len(objects):
            return batch.images
        layout = Layout(objects.boxes.cpu(), (batch.images.shape[-2], batch.images.shape[-1]))
        label = None if self.target is None else find_class(self.target, self.estimator.class_names)

        remaining: list[bool] = []

        def objective(images: Tensor) -> Tensor:
            query, patches = self.estimator.query(images), objects.boxes.new_tensor(layout.boxes).view(-1, 4)
            terms = query.mean(lambda sample: _terms(sample, objects, patches, label, two_stage))
            remaining.append(bool(terms[0] > 0))
            # The false detections lie on the patches, so their gradient there would drown that of the distant objects.
            seen = layout.mask.to(images.device) if layout.boxes else 1
            pulls = [torch.autograd.grad(term, images, retain_graph=True)[0].nan_to_num() for term in terms]
            true, false = (pull / (pull * seen).abs().sum().clamp(min=1e-12) for pull in pulls)
            balanced = (true + _FALSE_WEIGHT * false) * remaining[-1]
            return (images * balanced).sum()[None]

        def direction(gradient: Tensor) -> Tensor:
            layout.update(gradient[0].abs().sum(0).cpu())
            gradient = gradient * layout.mask.to(gradient.device)
            return unit(gradient, 2) if self.is_paper else gradient.sign()

        def is_over(step: Step) -> bool:
            if not remaining[-1] or not self.is_paper:
                return not remaining[-1]
            return psnr(step.following, batch.images, layout.mask.to(step.images.device)) < (35 if two_stage else 30)

        inside, sizes = LInf(batch, self.bound), self.step_sizes(30)
        return descend(objective, batch.images, inside, sizes, direction=direction, until=is_over)

    def _check_params(self) -> None:
        super()._check_params()
        if self.target is not None:
            find_class(self.target, self.estimator.class_names)


def _terms(query: Query, objects: Detections, patches: Tensor, label: int | None, two_stage: bool) -> Tensor:
    """(2,): how well the true detections do, zero once there are none; and how badly the false ones on the patches."""
    heads = query.proposals()[0] if two_stage else query.candidates()[0]
    overlap, owners = best_overlap(heads.boxes, objects.boxes)
    if two_stage:
        right, wrong, invented = heads.objectness, torch.zeros_like(heads.objectness), heads.objectness
    else:
        logits, labels = query.candidates()[0].logits, objects.labels[owners, None]
        right, wrong = logits.gather(1, labels)[:, 0], logits.scatter(1, labels, NEVER).amax(1)
        invented = logits.amax(1) if label is None else logits[:, label]
    true = (overlap > 0.5) & (right.sigmoid() > 0.1)
    false = (overlap == 0) & (best_overlap(heads.boxes, patches)[0] > 0.1)
    misplaced = _offsets(heads.boxes[true], objects.boxes[owners[true]]).square().sum()
    # A sigmoid head's classes do not compete, so the right one is lowered as well as overtaken.
    found = (softplus(right) + softplus(right - wrong))[true].sum() + (-misplaced).exp() * true.any()
    return torch.stack([found, softplus(-invented[false]).sum()])


def _offsets(boxes: Tensor, true: Tensor) -> Tensor:
    """In the usual form of box regression: the centre's shift in sides, and the logarithm of the sides' ratio."""
    sides, true_sides = boxes[:, 2:] - boxes[:, :2], true[:, 2:] - true[:, :2]
    return torch.cat(
        [(boxes[:, :2] - true[:, :2] + (sides - true_sides) / 2) / true_sides, (sides / true_sides).log()], 1
    )
