"""Trying a detector on a few images, and looking for the usual mistakes in how it was loaded."""

import time
from dataclasses import dataclass, replace

import torch

from art_od.analyses.check.naming import Misnaming, misnamed
from art_od.core.classes import find_class
from art_od.core.detections import Detections
from art_od.core.errors import UsageError, one_line
from art_od.datasets.base import Dataset, Sample, box_notes
from art_od.estimators.detector import Detector, input_gradient
from art_od.estimators.exported.detector import ExportedDetector
from art_od.estimators.exported.merits import FoundObjects, Merit, Sureness, predict
from art_od.estimators.exported.preparation import SETTINGS
from art_od.estimators.exported.searching import Improvement, better_options
from art_od.estimators.meter import Meter
from art_od.metrics.estimate import estimate
from art_od.metrics.pooled import match_images, pooled_ap50
from art_od.metrics.precision import average_precision
from art_od.metrics.verdict import Limit, judge
from art_od.results.image_set import units_of
from art_od.results.notices import LITTLE_AP50
from art_od.run.class_tables import ClassTable, class_table
from art_od.run.options import RunOptions
from art_od.run.selection import frame_of

_PREDICTING_SECONDS = 10
_TRYING_SECONDS = 20
_LOW_AP50 = 15
_ENOUGH_IMAGES = 16
_ENOUGH_BOXES = 5  # For a picture that shows something.


@dataclass(frozen=True, kw_only=True)
class Gradient:
    reach: float = 0
    """The share of the pixels that have one."""
    is_unusable: bool = False
    error: str | None = None
    """Why it could not be taken."""


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    """What its detections show. Only the first cause that is found is set."""

    ap50: float | None = None
    pooled_ap50: float | None = None
    has_no_objects: bool = False
    """Whether the annotations are empty."""
    finds_little: bool = False
    misnaming: Misnaming | None = None
    shares_no_class: bool = False
    improvement: Improvement | None = None
    is_undecided: bool = False
    """Whether the images are too few to show or to rule out a mistake."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Examination:
    detector: Detector
    data_notes: list[str]
    samples: list[Sample]
    confident: list[Detections]
    """For each sample."""
    shown: int
    """The index of the sample that shows best what it finds."""
    gradient: Gradient | None
    """`None` if it has no loss."""
    diagnosis: Diagnosis


def examine(detector: Detector, dataset: Dataset, options: RunOptions) -> Examination:
    """A slow detector gets only the first images."""
    for name in options.class_map or ():
        find_class(name, detector.class_names)
    table = class_table(detector.class_names, dataset, options)
    data_notes = [*dataset.notes, *box_notes(dataset, dataset.name)]
    samples = []
    found = []
    started = time.monotonic()
    for sample in dataset:
        samples.append(sample)
        found.append(predict(detector, sample.image))
        if time.monotonic() - started > _PREDICTING_SECONDS:
            break
    confident = [each.above(detector.confidence) for each in found]
    if table.chosen:
        confident = [each[torch.tensor(table.labels)[each.labels] >= 0] for each in confident]

    def merit(index: int) -> tuple[int, list[float]]:
        return min(len(confident[index]), _ENOUGH_BOXES), found[index].scores[:1].tolist()

    shown = max(range(len(samples)), key=merit)
    return Examination(
        detector=detector,
        data_notes=data_notes,
        samples=samples,
        confident=confident,
        shown=shown,
        gradient=_gradient(detector, samples[shown], confident[shown]),
        diagnosis=_diagnosis(detector, dataset, samples, found, table),
    )


def _gradient(detector: Detector, sample: Sample, objects: Detections) -> Gradient | None:
    if "loss" not in detector.capabilities:
        return None
    meter = Meter()
    image = (sample.image[None] / 255).requires_grad_()
    try:
        with torch.enable_grad():
            gradient = input_gradient(detector.with_changes(meter=meter).query(image).loss([objects]), image)
    except UsageError:
        raise
    except Exception as error:
        return Gradient(error=one_line(error))
    reach = float(gradient.nan_to_num().any(1).float().mean())
    return Gradient(reach=reach, is_unusable=not meter.usable_gradients and len(objects) > 0)


def _diagnosis(
    detector: Detector, data: Dataset, samples: list[Sample], found: list[Detections], table: ClassTable
) -> Diagnosis:
    merit: Merit
    if data.annotated:
        diagnosis = _against_annotations(detector, data, samples, found, table)
        if diagnosis.has_no_objects or diagnosis.misnaming or diagnosis.shares_no_class:
            return diagnosis
        merit = FoundObjects(table.labels)
    else:
        diagnosis = Diagnosis(finds_little=not any(len(each.above(detector.confidence)) for each in found))
        merit = Sureness()
    if not isinstance(detector, ExportedDetector):
        return diagnosis
    search = better_options(lambda question: question(detector), merit, data, SETTINGS, _TRYING_SECONDS)
    return replace(
        diagnosis, improvement=search.improvement, is_undecided=diagnosis.is_undecided or search.is_undecided
    )


def _against_annotations(
    detector: Detector, data: Dataset, samples: list[Sample], found: list[Detections], table: ClassTable
) -> Diagnosis:
    units = units_of([frame_of(record) for record in data.records[: len(samples)]])
    chosen = [label if name in (table.chosen or [name]) else -1 for label, name in enumerate(data.class_names)]
    truths = [
        each.truth.relabelled(torch.tensor(chosen, dtype=torch.long)) for each in samples if each.truth is not None
    ]
    relabelled = [each.relabelled(torch.tensor(table.labels)) for each in found]
    score = estimate(pooled_ap50(match_images(truths, relabelled), units))
    if score is None:
        return Diagnosis(has_no_objects=True)
    finds_little = score.value < LITTLE_AP50 or judge(score, Limit(at_least=_LOW_AP50)).outcome == "fail"
    is_perhaps_low = score.value < _LOW_AP50 and not finds_little
    confident = [each.above(detector.confidence) for each in found]
    pairs = zip(detector.class_names, table.labels, strict=True)
    own_names = [name if label < 0 else data.class_names[label] for name, label in pairs]  # As `class_map` pairs them.
    misnaming = misnamed(confident, truths, own_names, data.class_names, units)
    return Diagnosis(
        ap50=average_precision(truths, relabelled).scores["ap50"] or 0.0,
        pooled_ap50=score.value,
        finds_little=finds_little,
        misnaming=misnaming if misnaming and misnaming.is_shown else None,
        shares_no_class=max(table.labels) < 0,
        is_undecided=misnaming is not None or is_perhaps_low or len(samples) < _ENOUGH_IMAGES,
    )
