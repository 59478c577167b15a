"""TOG: targeted objectness gradient attacks."""

import math
from dataclasses import replace
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from art_od.attacks.bases.attack import variant
from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.constraints import L0, L2, LInf
from art_od.attacks.bases.loop import GradientAttack, Objective
from art_od.attacks.bases.objectives import absence, presence
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.taxonomy import AttackInfo, Outcome, Taxonomy
from art_od.core.classes import find_class, real_classes
from art_od.core.detections import Detections
from art_od.core.devices import sent
from art_od.core.errors import UsageError, unknown_name
from art_od.estimators.query import with_class_scores
from art_od.metrics.outcomes import Goal
from art_od.threats.base import Threat
from art_od.threats.length import LengthThreat
from art_od.threats.sparse import SparseThreat

CITATION = "Chow et al., Adversarial Objectness Gradient Attacks in Real-time Object Detection Systems, IEEE TPS 2020"


def _info(summary: str, outcome: Outcome, components: tuple[str, ...], *needs: str) -> AttackInfo:
    taxonomy = Taxonomy(
        outcome=outcome,
        targeted=outcome != "random output",
        knowledge=("white-box", "gray-box", "black-box"),
        components=components,
        constraints=("L0", "L2", "L-inf"),
    )
    return AttackInfo(
        summary=summary, needs=needs, citation=CITATION, taxonomy=taxonomy, threats=("linf", "rms", "l2", "l0")
    )


_SPARSE_SHARE = 0.01
_ALL_TERMS = ("class confidence", "objectness", "shape regression")
MODES = {
    "untargeted": _info("Raises the training loss", "random output", _ALL_TERMS, "loss"),
    "vanishing": _info("Lowers the objectness of every candidate", "vanishing", ("objectness",), "candidates"),
    "fabrication": _info("Raises the objectness of every candidate", "fabrication", ("objectness",), "candidates"),
    "mislabeling": _info(
        "Keeps the boxes and changes their labels", "miscategorization", _ALL_TERMS, "loss", "candidates"
    ),
}


@with_options
class TOG(GradientAttack):
    """Steps down one of four objectives from a random start.

    Source: Chow et al., Adversarial Objectness Gradient Attacks in Real-time Object Detection Systems, IEEE TPS 2020.
    Threat: RMS; or L-inf, and within it L2 or L0; white-box.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.
        eps_step=None: By default 2/255 of the range.
        max_iter=None: The number of queries; by default the budget's.
        mode="untargeted": `untargeted`, `vanishing`, `fabrication` or `mislabeling`.
        norm="inf": With 2, `eps` and `eps_step` are lengths. With 0, `eps` is a number of pixels, or below 1 a share of
            them. Left out, it is the length of uniform noise, or 1 % of the pixels, and the L-inf bound applies as
            well, as it always does in an evaluation.
        target="most-likely": Where mislabeling moves each label: `most-likely`, `least-likely` or a class.
        source=None: Mislabel only this class.
        annotations=False: Whether an evaluation gives it those in place of the clean predictions.

    Example:
        x_adv = TOG(victim, mode="vanishing").generate(x)
    """

    mode: Literal["untargeted", "vanishing", "fabrication", "mislabeling"] = "untargeted"
    norm: float | str = "inf"
    target: str = "most-likely"
    source: str | None = None
    annotations: bool = False

    info = MODES["untargeted"]
    attack_params = [*GradientAttack.attack_params, "mode", "norm", "target", "source", "annotations"]  # noqa: RUF012
    uses_surrogates = False
    mixes_sizes = True
    _takes_only_image_gradients = True

    def objective(self, batch: Batch) -> Objective:
        query, two_stage = partial(batch.query, self.estimator), "proposals" in self.estimator.capabilities
        if self.mode == "untargeted":
            return lambda images: -query(images).loss(batch.references)
        if self.mode != "mislabeling":
            term = presence if self.mode == "vanishing" else absence
            return lambda images: query(images).mean(lambda sample: term(sample, two_stage=two_stage))
        targets: list[Detections] = []

        def loss_for_wrong_labels(images: Tensor) -> Tensor:
            result = query(images)
            if not targets:
                # References without class scores borrow those of the first step, which costs no further query.
                for objects, candidates in zip(batch.references, result.candidates(), strict=True):
                    known = objects.class_scores is not None
                    targets.append(self._mislabelled(objects if known else with_class_scores(objects, candidates)))
            return result.loss(targets)

        return loss_for_wrong_labels

    @property
    def bound(self) -> float:
        if self._order == math.inf:
            return super().bound
        return self.allowed_bound if self.eps is None or self.context is not None else 1.0

    def constraint(self, batch: Batch) -> LInf:
        values = batch.images[0].numel()
        if self._rms_for(values):
            return self._allowed(batch)
        if self._order == 2:
            return L2(batch, self.bound, self.inner_size(self.eps, self.bound * math.sqrt(values / 3)))
        if self._order == 0:
            amount = self.eps or _SPARSE_SHARE
            return L0(batch, self.bound, max(1, int(amount if amount >= 1 else amount * values / 3)))
        return LInf(batch, self.bound)

    def step_sizes(self, batch: Batch) -> list[float]:
        sizes, constraint = super().step_sizes(batch), self.constraint(batch)
        if isinstance(constraint, L2):
            length = constraint.radius / 4 if self.eps_step is None else sizes[0]
            return [length / math.sqrt(batch.images[0].numel())] * len(sizes)
        return [self.bound / 4] * len(sizes) if isinstance(constraint, L0) and self.eps_step is None else sizes

    def _mislabelled(self, objects: Detections) -> Detections:
        names, scores = self.estimator.class_names, objects.class_scores
        assert scores is not None
        if self.target in ("most-likely", "least-likely"):
            barred = sent(~real_classes(names), scores.device).repeat(len(scores), 1)
            barred.scatter_(1, objects.labels[:, None], True)
            # "Most likely" means among the classes that the object is not already reported as.
            rank = scores.where(scores <= self.estimator.confidence, -1) if self.target == "most-likely" else -scores
            labels = rank.masked_fill(barred, -math.inf).argmax(1)
        else:
            labels = torch.full_like(objects.labels, find_class(self.target, names))
        if self.source is not None:
            labels = labels.where(objects.labels == find_class(self.source, names), objects.labels)
        targets = replace(objects, labels=labels, class_scores=None)
        self.goals.append(Goal(targets[labels != objects.labels].to("cpu"), iou=0.5))
        return targets

    @property
    def _order(self) -> float:
        return float(self.norm)

    @property
    def _sizes_are_pixel_values(self) -> bool:
        return self._order == math.inf

    def _narrower_threat(self, levels: int) -> Threat:
        if self._order == 2:
            return LengthThreat(levels, 2, self.eps and self.inner_size(self.eps, 0))
        return SparseThreat(levels, self.eps or _SPARSE_SHARE) if self._order == 0 else super()._narrower_threat(levels)

    def _check_params(self) -> None:
        if self.mode not in MODES:
            raise unknown_name("TOG mode", self.mode, MODES)
        self._describe(TOG.info, replace(MODES[self.mode], uses_annotations=self.annotations))
        if str(self.norm).removesuffix(".0") not in ("inf", "2", "0"):
            raise UsageError(f"norm must be inf, 2 or 0, not {self.norm!r}")
        if self._rms_for(1) and self._order != math.inf:
            raise UsageError("under an RMS or L2 bound the protocol sets the norm; leave norm out")
        for name in {self.target, self.source} - {"most-likely", "least-likely", None}:
            find_class(str(name), self.estimator.class_names)
        self.mixes_sizes = self._order == math.inf  # The other limits grow with the image.
        super()._check_params()


untargeted = variant(TOG, MODES["untargeted"], mode="untargeted")
vanishing = variant(TOG, MODES["vanishing"], mode="vanishing")
fabrication = variant(TOG, MODES["fabrication"], mode="fabrication")
mislabeling = variant(TOG, MODES["mislabeling"], mode="mislabeling")
