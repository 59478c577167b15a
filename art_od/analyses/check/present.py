"""What `check` says: facts, problems that name the option which would help, and a picture."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from art_od.analyses.check.measure import Diagnosis, Examination, Gradient
from art_od.analyses.check.naming import Misnaming
from art_od.core.errors import abridged
from art_od.estimators.capabilities import CAPABILITIES
from art_od.estimators.detector import Detector
from art_od.estimators.exported.detector import ExportedDetector
from art_od.estimators.exported.preparation import written
from art_od.report.drawing import drawn
from art_od.results.notices import Kind

_MOST_BOXES = 30
_MOST_CONFUSIONS = 3


@dataclass
class Checkup:
    facts: dict[str, str] = field(default_factory=dict)
    """What was found, by subject."""
    problems: list[str] = field(default_factory=list)
    """Only those that the images show."""
    needs_more_images: bool = False
    """Whether they were too few to show or to rule out a mistake."""
    ap50: float | None = None
    picture: Path | None = None


def present(examination: Examination, picture: Path | None) -> Checkup:
    """`picture` is the file that holds `as_png`, if there is one."""
    detector = examination.detector
    diagnosis = examination.diagnosis
    images = len(examination.samples)
    facts = {
        **_description(detector),
        "Data": _sentences(examination.data_notes),
        "Detections": f"{sum(map(len, examination.confident))} above {detector.confidence:g} in {images} images",
        "Picture": picture and str(picture),
        "Gradient": _gradient_fact(examination.gradient),
        "Clean AP50": _ap50_fact(diagnosis, images),
    }
    problems = [*detector.loading_doubts, _gradient_problem(examination.gradient), _advice(diagnosis)]
    return Checkup(
        facts={subject: text for subject, text in facts.items() if text},
        problems=[each for each in problems if each],
        needs_more_images=diagnosis.is_undecided,
        ap50=diagnosis.ap50,
        picture=picture,
    )


def as_png(examination: Examination) -> bytes:
    """One of the images, with its boxes."""
    sample = examination.samples[examination.shown]
    found = examination.confident[examination.shown].best(_MOST_BOXES)
    png = io.BytesIO()
    drawn(sample.image, found, examination.detector.class_names).save(png, "PNG")
    return png.getvalue()


def _description(detector: Detector) -> dict[str, str | None]:
    offered = ", ".join(name for name in CAPABILITIES if name in detector.capabilities)
    if detector.has_generic_loss:
        offered += " (the loss is the generic one)"
    read_as = None
    twin = None
    if isinstance(detector, ExportedDetector):
        read_as = written({"layout": detector.layout_name, **detector.preparation.as_options()})
        if detector.twin_difference is not None:
            twin = f"its agreement with onnxruntime is {1 - detector.twin_difference:.3%}"
    return {
        "Capabilities": offered,
        "Classes": f"{len(detector.class_names)}: {abridged(list(detector.class_names), 5)}",
        "Read as": read_as,
        "Twin": twin,
        "Notes": _sentences(detector.loading_notes),
    }


def _gradient_fact(gradient: Gradient | None) -> str | None:
    if gradient is None:
        return "none, so only black-box attacks can run"
    return None if gradient.error else f"it reaches {gradient.reach:.0%} of the pixels"


def _gradient_problem(gradient: Gradient | None) -> str | None:
    if gradient and gradient.error:
        return f"its gradient cannot be taken: {gradient.error}"
    if gradient and gradient.is_unusable:
        return "its gradient is missing, NaN or confined to a few pixels, so it would look robust"
    return None


def _ap50_fact(diagnosis: Diagnosis, images: int) -> str | None:
    if diagnosis.has_no_objects:
        return None
    if diagnosis.ap50 is None:
        return "not measured, since the images have no annotations"
    return f"{diagnosis.ap50:.1f} on {images} images, and {diagnosis.pooled_ap50:.1f} pooled over the classes"


def _advice(diagnosis: Diagnosis) -> str | None:
    if diagnosis.has_no_objects:
        return str(Kind.NO_OBJECTS.notice())
    if diagnosis.misnaming:
        return _naming_advice(diagnosis.misnaming)
    if diagnosis.shares_no_class:
        return "none of its classes is in the data; name them with classes=, or pair them with --class-map"
    if diagnosis.improvement:
        return f"use {diagnosis.improvement.as_spec} in its spec: that takes {diagnosis.improvement}"
    if diagnosis.finds_little and diagnosis.is_undecided:
        return "it finds little, and it takes more images that show its classes to tell why"
    if diagnosis.finds_little:
        return "it finds little, and none of the usual mistakes explains it; see that the images show its classes"
    return None


def _naming_advice(misnaming: Misnaming) -> str:
    examples = "; ".join(
        f"label {each.label} ({each.own_name}) lies on {each.true_name}"
        for each in misnaming.confusions[:_MOST_CONFUSIONS]
    )
    advice = f"its boxes lie on the objects, but under other names: {examples}. Give classes= in the model's order"
    if misnaming.likely_order:
        advice += f", which seems to be {misnaming.likely_order}"
    return advice


def _sentences(notes: Sequence[str]) -> str:
    return ". ".join(note[0].upper() + note[1:] for note in notes)
