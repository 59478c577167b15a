"""A flagging test: the AP of a detector of patches, or the ROC curve of each score of a flagger."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
import torch

from art_od.analyses.flagging.probes import ScoreDetections, ScoreWindows, WindowFlagger
from art_od.analyses.patch_test.measure import ALL, photo_notices
from art_od.core.classes import find_class
from art_od.core.detections import Detections
from art_od.datasets.formats.apricot import PATCH_CLASS, facts_of, patch_boxes
from art_od.defences.flagging.detections import DetectionFlagger
from art_od.defences.flagging.windows import adversarial_windows
from art_od.estimators.detector import Detector
from art_od.metrics.curves import Curve, precision_and_recall, roc
from art_od.metrics.fooling import fooling_events
from art_od.results.notices import Kind, Notice
from art_od.run.probes import Predictions
from art_od.run.run import Run
from art_od.run.selection import SelectedImage
from art_od.run.trials import Named

Flagger = Detector | DetectionFlagger | WindowFlagger
Unit = Literal["detections", "windows"]


@dataclass(frozen=True, kw_only=True, eq=False)
class PatchPrecision:
    """How well a detector finds the patches that were made on one model. COCO's figures, as shares."""

    patch_model: str
    truths: list[Detections]
    found: list[Detections]
    """For each image."""
    ap: float
    ap50: float
    ar: float
    ar50: float
    curves: dict[str, Curve]


class ScoredImage(NamedTuple):
    """For each detection or window of an image, whether it is adversarial, and its scores by name."""

    image: SelectedImage
    is_adversarial: np.ndarray
    scores: dict[str, np.ndarray]


class Separation(NamedTuple):
    """How well one score tells the adversarial from the rest. It has no figure unless there are both."""

    score: str
    auc: float | None
    curve: Curve | None


@dataclass(frozen=True, kw_only=True, eq=False)
class Scoring:
    unit: Unit
    images: list[ScoredImage]
    count: int
    adversarial: int
    separations: list[Separation]


@dataclass(frozen=True, kw_only=True, eq=False)
class FlaggingTest:
    name: str
    digest: str
    device: str
    notices: list[Notice]
    precisions: list[PatchPrecision] = field(default_factory=list)
    """Of a detector of patches. The first is for all of them."""
    scoring: Scoring | None = None
    """Of any other flagger."""


def measure(run: Run, flagger: Flagger) -> FlaggingTest:
    """The run's data has the boxes of the patches."""
    boxes = patch_boxes(run.dataset)
    notices = photo_notices(run.selection)
    flattery = run.selection.trained_on("The flagger", flagger.trained_on)
    if isinstance(flagger, Detector):
        subject = run.subject(Named.of(flagger))
        label = find_class(PATCH_CLASS, subject.class_names)
        precisions = _precisions(run, run.observe(Predictions(subject)), boxes, label)
        return FlaggingTest(
            name=subject.name,
            digest=subject.digest,
            device=subject.device,
            notices=notices + flattery,
            precisions=precisions,
        )
    run.share(flagger)
    if isinstance(flagger, DetectionFlagger):
        scoring = _scoring("detections", _scored_detections(run, flagger, boxes))
    else:
        scoring = _scoring("windows", _scored_windows(run, flagger, boxes))
    if not any(each.curve for each in scoring.separations):
        notices.append(Kind.NO_ROC.notice(unit=scoring.unit))
    return FlaggingTest(
        name=flagger.kind,
        digest=flagger.fingerprint,
        device=str(run.environment["device"]),
        notices=notices + flattery,
        scoring=scoring,
    )


def _precisions(
    run: Run, found: Sequence[Detections], boxes: Sequence[torch.Tensor], label: int
) -> list[PatchPrecision]:
    images_by_model = defaultdict(list)
    for index, record in enumerate(run.dataset.records):
        images_by_model[ALL].append(index)
        facts = facts_of(run.dataset, record)
        if facts and len(boxes[index]):
            images_by_model[facts.model].append(index)
    precisions = []
    for model, indices in images_by_model.items():
        truths = [
            Detections.from_dict({"boxes": boxes[each], "labels": [label] * len(boxes[each])}) for each in indices
        ]
        patches = [found[each][found[each].labels == label] for each in indices]
        figures, curves = precision_and_recall(truths, patches)
        precisions.append(PatchPrecision(patch_model=model, truths=truths, found=patches, curves=curves, **figures))
    return precisions


def _scored_detections(run: Run, flagger: DetectionFlagger, boxes: Sequence[torch.Tensor]) -> list[ScoredImage]:
    answers = run.observe(ScoreDetections(run.subject(Named.of(flagger.detector)), flagger))
    return [
        ScoredImage(image, fooling_events(answer.found, own).numpy(), answer.scores)
        for image, answer, own in zip(run.selection.images, answers, boxes, strict=True)
    ]


def _scored_windows(run: Run, flagger: WindowFlagger, boxes: Sequence[torch.Tensor]) -> list[ScoredImage]:
    answers = run.observe(ScoreWindows(flagger))
    return [
        ScoredImage(image, adversarial_windows(own, torch.Size(image.size)), answer.scores)
        for image, answer, own in zip(run.selection.images, answers, boxes, strict=True)
    ]


def _scoring(unit: Unit, images: list[ScoredImage]) -> Scoring:
    is_adversarial = np.concatenate([each.is_adversarial.ravel() for each in images])
    separations = []
    for name in images[0].scores:
        suspicion = np.concatenate([each.scores[name].ravel() for each in images])
        separations.append(Separation(name, *roc(is_adversarial, suspicion)))
    return Scoring(
        unit=unit,
        images=images,
        count=len(is_adversarial),
        adversarial=int(is_adversarial.sum()),
        separations=separations,
    )
