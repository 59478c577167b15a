"""`check`: whether a detector is loaded rightly, in under a minute."""

import io
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from art_od.api.evaluating import as_dataset, first_images
from art_od.core.classes import scored_as
from art_od.core.detections import Detections
from art_od.core.errors import UsageError, abridged, one_line
from art_od.core.files import write_atomically
from art_od.datasets.base import Dataset, Sample, box_notes
from art_od.datasets.spellings import merged
from art_od.estimators.capabilities import CAPABILITIES
from art_od.estimators.detector import Detector, input_gradient
from art_od.estimators.exported.detector import ExportedDetector
from art_od.estimators.meter import Meter
from art_od.evaluation.checks import NO_OBJECTS
from art_od.evaluation.diagnosis import preparing
from art_od.evaluation.diagnosis.naming import misnamed
from art_od.evaluation.planning.models import pinned
from art_od.evaluation.planning.trials import Named
from art_od.metrics.precision import average_precision
from art_od.report.drawing import drawn

_PREDICTING_SECONDS, _TRYING_SECONDS = 10, 25
_LITTLE_AP50 = 15


@dataclass
class Checkup:
    facts: dict[str, str] = field(default_factory=dict)
    """What was found, by subject."""
    problems: list[str] = field(default_factory=list)
    """Empty if the detector seems to be loaded rightly."""
    ap50: float | None = None
    picture: Path | None = None


@torch.inference_mode(False)
def check(
    victim: Any, data: Any = None, *, limit: int = 32, device: str = "auto", out: str | os.PathLike[str] | None = None
) -> Checkup:
    """Try a detector on up to `limit` images, fewer if it is slow, and look for the usual mistakes in loading it.

    The result has `facts` to show, `problems`, which name the option that would help, the clean `ap50` if the data has
    annotations, and the path of a `picture` with its boxes if `out` names a folder.
    """
    dataset = first_images(as_dataset(data), limit)
    detector = pinned(Named.of(victim), dataset.class_names, device)
    dataset = merged(dataset, detector.class_names)
    checkup = Checkup(_description(detector), list(detector.loading_doubts))
    if notes := [*dataset.notes, *box_notes(dataset, dataset.name)]:
        checkup.facts["Data"] = _sentences(notes)
    samples, found, started = [], [], time.monotonic()
    for sample in dataset:
        samples.append(sample)
        found.append(preparing.predict(detector, sample.image))
        if (seconds := time.monotonic() - started) > _PREDICTING_SECONDS:
            break
    sure = [each.above(detector.confidence) for each in found]
    checkup.facts["Detections"] = f"{sum(map(len, sure))} above {detector.confidence:g} in {len(samples)} images"
    shown = max(range(len(samples)), key=lambda index: (min(len(sure[index]), 5), found[index].scores[:1].tolist()))
    if out is not None:
        checkup.picture, png = Path(out, "check.png"), io.BytesIO()
        drawn(samples[shown].image, sure[shown].best(30), detector.class_names).save(png, "PNG")
        write_atomically(checkup.picture, png.getvalue())
        checkup.facts["Picture"] = str(checkup.picture)
    _check_gradient(checkup, detector, samples[shown], sure[shown])
    affordable = int(_TRYING_SECONDS * len(samples) / seconds / preparing.ALTERNATIVES)
    _check_findings(checkup, detector, dataset, samples, found, affordable)
    return checkup


def _description(detector: Detector) -> dict[str, str]:
    offered = ", ".join(name for name in CAPABILITIES if name in detector.capabilities)
    facts = {
        "Capabilities": offered + " (the loss is the generic one)" * detector.has_generic_loss,
        "Classes": f"{len(detector.class_names)}: {abridged(list(detector.class_names), 5)}",
    }
    if isinstance(detector, ExportedDetector):
        options = {"layout": detector.layout_name, **detector.preparation.as_options()}
        facts["Read as"] = ",".join(f"{name}={value}" for name, value in options.items())
        if detector.twin_difference is not None:
            facts["Twin"] = f"its agreement with onnxruntime is {1 - detector.twin_difference:.3%}"
    return facts | ({"Notes": _sentences(detector.loading_notes)} if detector.loading_notes else {})


def _check_gradient(checkup: Checkup, detector: Detector, sample: Sample, objects: Detections) -> None:
    if "loss" not in detector.capabilities:
        checkup.facts["Gradient"] = "none, so only black-box attacks can run"
        return
    meter, image = Meter(), (sample.image[None] / 255).requires_grad_()
    try:
        with torch.enable_grad():
            gradient = input_gradient(detector.with_changes(meter=meter).query(image).loss([objects]), image)
    except UsageError:
        raise
    except Exception as error:
        checkup.problems.append(f"its gradient cannot be taken: {one_line(error)}")
        return
    checkup.facts["Gradient"] = f"it reaches {gradient.nan_to_num().any(1).float().mean():.0%} of the pixels"
    if not meter.usable_gradients and len(objects):
        checkup.problems.append("its gradient is missing, NaN or confined to a few pixels, so it would look robust")


def _check_findings(
    checkup: Checkup, detector: Detector, data: Dataset, samples: list[Sample], found: list[Detections], affordable: int
) -> None:
    """`affordable` is the number of images on which there is time to try other preparations."""
    sure, advice = [each.above(detector.confidence) for each in found], None
    truths = [sample.truth for sample in samples if sample.truth is not None]
    if data.annotated and not any(len(each.without_crowds()) for each in truths):
        checkup.problems.append(NO_OBJECTS)
        return
    if data.annotated:
        table = scored_as(detector.class_names, data.class_names)
        checkup.ap50 = average_precision(truths, [each.relabelled(table) for each in found]).scores["ap50"] or 0.0
        checkup.facts["Clean AP50"] = f"{checkup.ap50:.1f} on {len(samples)} images"
        finds_little, advice = (
            checkup.ap50 < _LITTLE_AP50,
            misnamed(sure, truths, detector.class_names, data.class_names),
        )
        if advice is None and table.max() < 0:
            advice = "none of its classes is in the data; name them with classes=, or pair them with --class-map"
        merit = preparing.ap50_on(samples[: max(affordable, 2)], data.class_names)
    else:
        checkup.facts["Clean AP50"] = "not measured, since the images have no annotations"
        merit, finds_little = preparing.sureness_on(samples[: max(affordable // 2, 1)]), not any(map(len, sure))
    # A wrong input may cost only a few points, or give confident nonsense. A fast detector has time to show that.
    if advice is None and (finds_little or affordable >= len(samples)) and isinstance(detector, ExportedDetector):
        advice = preparing.better_options(detector, merit, _TRYING_SECONDS)
    if advice is None and finds_little:
        advice = "it finds little, and none of the usual mistakes explains it; see that the images show its classes"
    checkup.problems += filter(None, [advice])


def _sentences(notes: Sequence[str]) -> str:
    return ". ".join(note[0].upper() + note[1:] for note in notes)
