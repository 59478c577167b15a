"""Trying a detector on a few images, and looking for the usual mistakes in how it was loaded."""

import time
from dataclasses import dataclass, replace

import torch

from art_od.analyses.check import preparing
from art_od.analyses.check.naming import Misnaming, misnamed
from art_od.core.classes import scored_as
from art_od.core.detections import Detections
from art_od.core.errors import UsageError, one_line
from art_od.datasets.base import Dataset, Sample, box_notes
from art_od.estimators.detector import Detector, input_gradient
from art_od.estimators.exported.detector import ExportedDetector
from art_od.estimators.meter import Meter
from art_od.metrics.estimate import estimate
from art_od.metrics.pooled import match_images, pooled_ap50
from art_od.metrics.precision import average_precision
from art_od.metrics.verdict import Limit, judge
from art_od.results.image_set import units_of
from art_od.results.notices import LITTLE_AP50
from art_od.run.selection import frame_of

_PREDICTING_SECONDS = 10
_TRYING_SECONDS = 25
_LOW_AP50 = 15
_ENOUGH_IMAGES = 16
_FEWEST_TRIED = 6  # Fewer could not show even that finding everything beats finding nothing.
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
    improvement: preparing.Improvement | None = None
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


def examine(detector: Detector, dataset: Dataset) -> Examination:
    """A slow detector gets only the first images."""
    data_notes = [*dataset.notes, *box_notes(dataset, dataset.name)]
    samples = []
    found = []
    started = time.monotonic()
    for sample in dataset:
        samples.append(sample)
        found.append(preparing.predict(detector, sample.image))
        seconds = time.monotonic() - started
        if seconds > _PREDICTING_SECONDS:
            break
    confident = [each.above(detector.confidence) for each in found]

    def merit(index: int) -> tuple[int, list[float]]:
        return min(len(confident[index]), _ENOUGH_BOXES), found[index].scores[:1].tolist()

    shown = max(range(len(samples)), key=merit)
    affordable = int(_TRYING_SECONDS * len(samples) / seconds / preparing.ALTERNATIVES)
    return Examination(
        detector=detector,
        data_notes=data_notes,
        samples=samples,
        confident=confident,
        shown=shown,
        gradient=_gradient(detector, samples[shown], confident[shown]),
        diagnosis=_diagnosis(detector, dataset, samples, found, affordable),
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
    detector: Detector, data: Dataset, samples: list[Sample], found: list[Detections], affordable: int
) -> Diagnosis:
    """`affordable` is the number of images on which there is time to try other preparations."""
    confident = [each.above(detector.confidence) for each in found]
    units = units_of([frame_of(record) for record in data.records[: len(samples)]])
    if data.annotated:
        diagnosis = _against_annotations(detector, data, samples, found, units)
        if diagnosis.has_no_objects or diagnosis.misnaming or diagnosis.shares_no_class:
            return diagnosis
        count = max(affordable, _FEWEST_TRIED)
        merit = preparing.ap50_on(samples[:count], data.class_names, units[:count])
    else:
        diagnosis = Diagnosis(finds_little=not any(map(len, confident)))
        count = max(affordable // 2, _FEWEST_TRIED)
        merit = preparing.sureness_on(samples[:count], units[:count])
    is_suspect = diagnosis.finds_little or (diagnosis.pooled_ap50 or _LOW_AP50) < _LOW_AP50
    # A wrong input may cost only a few points, or give confident nonsense. A fast detector has time to show that.
    if isinstance(detector, ExportedDetector) and (is_suspect or affordable >= len(samples)):
        search = preparing.better_options(detector, merit, _TRYING_SECONDS)
        is_undecided = diagnosis.is_undecided or search.is_undecided
        return replace(diagnosis, improvement=search.improvement, is_undecided=is_undecided)
    return diagnosis


def _against_annotations(
    detector: Detector, data: Dataset, samples: list[Sample], found: list[Detections], units: list[int]
) -> Diagnosis:
    truths = [sample.truth for sample in samples if sample.truth is not None]
    table = scored_as(detector.class_names, data.class_names)
    relabelled = [each.relabelled(table) for each in found]
    score = estimate(pooled_ap50(match_images(truths, relabelled), units))
    if score is None:
        return Diagnosis(has_no_objects=True)
    finds_little = score.value < LITTLE_AP50 or judge(score, Limit(at_least=_LOW_AP50)).outcome == "fail"
    is_perhaps_low = score.value < _LOW_AP50 and not finds_little
    confident = [each.above(detector.confidence) for each in found]
    misnaming = misnamed(confident, truths, detector.class_names, data.class_names, units)
    return Diagnosis(
        ap50=average_precision(truths, relabelled).scores["ap50"] or 0.0,
        pooled_ap50=score.value,
        finds_little=finds_little,
        misnaming=misnaming if misnaming and misnaming.is_shown else None,
        shares_no_class=bool(table.max() < 0),
        is_undecided=misnaming is not None or is_perhaps_low or len(samples) < _ENOUGH_IMAGES,
    )
