"""What a verification says in words."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from art_od.analyses.verification.measure import Checked, Evidence, Finding
from art_od.analyses.verification.requirements import PERCENTAGES, Requirement
from art_od.core.classes import is_placeholder
from art_od.core.errors import abridged
from art_od.core.grouping import distinct
from art_od.metrics.pooled import SIZES
from art_od.report.cells import shown, significant
from art_od.report.sentences import Conclusion, counted, listed
from art_od.results.row import Row
from art_od.threats.corruption import CAMERA, CORRUPTIONS

METHOD = (
    "A requirement passes if the one-sided 95 % bound of its figure is within its limit, and fails if the opposite "
    "bound is beyond it. Otherwise it is inconclusive."
)
NO_CONFORMITY = (
    "This is a measurement against the requirements as written. It claims conformity with no standard or law."
)
_MEASURES = {
    "recall": "recall",
    "precision": "precision",
    "false_alarms": "false alarms an image",
    "pooled_ap50": "pooled AP50",
    "breaking_point": "breaking point",
}


def form_of(own: Requirement) -> Callable[[Any], str]:
    if own.measure == "false_alarms":
        return "{:.2f}".format
    return significant if own.measure == "breaking_point" else shown


def measure_name(own: Requirement) -> str:
    name = _MEASURES[own.measure]
    if own.keeps is not None:
        return f"% of the clean {name}"
    return f"{name} %" if own.measure in PERCENTAGES else name


def limit_text(own: Requirement) -> str:
    return f"at least {own.limit.at_least:g}" if own.at_most is None else f"at most {own.at_most:g}"


def slice_text(checked: Checked) -> str:
    planned = checked.planned
    parts = [", ".join(planned.classes) or "all classes", " or ".join(planned.requirement.sizes)]
    parts += [f"{name}: {' or '.join(values)}" for name, values in planned.where.items()]
    return "; ".join(filter(None, parts))


def threat_name(row: Row) -> str:
    if row.is_clean:
        return "clean"
    if row.limits.corruption:
        return row.threat.label
    name = f"{row.attack}, {row.threat.label}"
    if row.limits.queries != 10:
        name += f", budget {row.limits.queries}"
    return f"{name}, JPEG {row.limits.jpeg_quality}" if row.limits.jpeg_quality else name


def threat_text(checked: Checked) -> str:
    row = checked.worst.row
    if row is None:
        return "not run" if checked.planned.trials else "clean"
    if checked.planned.requirement.measure == "breaking_point":
        return row.attack
    return threat_name(row) + (f", the worst of {len(checked.findings)}" if len(checked.findings) > 1 else "")


def reason(checked: Checked, images: int) -> str:
    """Why it has its verdict. `images` is the number of all that were used."""
    own = checked.planned.requirement
    finding = checked.worst
    verdict = finding.verdict
    if verdict.estimate is None or verdict.bounds is None:
        return _why_no_figure(finding)
    if verdict.reason == "doubted":
        return f"It cannot pass while there is reason to doubt the figure: {verdict.doubts[0]}."
    if verdict.reason == "no_interval":
        return "The figure rests on one image or clip, which gives no bound. It needs more images of this slice."
    low, high = (form_of(own)(each) for each in verdict.bounds)
    if verdict.outcome != "inconclusive":
        is_above = verdict.passes == (own.at_most is None)
        bound = f"at least {low}" if is_above else f"at most {high}"
        return f"With 95 % confidence the figure is {bound}, and it must be {limit_text(own)}."
    sentence = f"By its one-sided bounds the figure lies from {low} to {high}, and it must be {limit_text(own)}."
    if verdict.images_needed is None:
        return f"{sentence} It is at the limit or beyond what was measured, so more images may not decide."
    return f"{sentence} About {verdict.images_needed - images:,} more images like these would decide it."


def _why_no_figure(finding: Finding) -> str:
    if finding.row is None:
        return "These images hold no object of its slice, so nothing was measured. It needs images that do."
    if not finding.row.is_scored:
        return f"It could not be measured: {finding.row.why_unscored}."
    return "It has no figure, since the detector finds nothing of this slice to take a share of."


def conclusion(evidence: Evidence, victim: str) -> Conclusion:
    outcomes = {
        outcome: [each.planned.requirement.name for each in evidence.checked if each.worst.verdict.outcome == outcome]
        for outcome in ("pass", "fail", "inconclusive")
    }
    images = len(evidence.clean_row.images)
    found = [f"{victim} is shown to meet {len(outcomes['pass'])} of {counted(len(evidence.checked), 'requirement')}."]
    advice = []
    if outcomes["fail"]:
        found.append(f"It fails {listed(map(_quoted, outcomes['fail']))}.")
        advice.append("Look at the photographs of each requirement that failed.")
    if outcomes["inconclusive"]:
        found.append(f"The evidence does not decide {listed(map(_quoted, outcomes['inconclusive']))}.")
        advice.append(_how_to_decide(evidence.checked, images))
    doubts = [f"In doubt: {doubt}." for each in evidence.checked for doubt in each.worst.verdict.doubts][:1]
    if not evidence.clean_row.images.annotated:
        doubts.append("The references are model-labelled, so the figures show agreement with the clean predictions.")
    return Conclusion(
        found=found,
        sure=[f"The figures come from {counted(images, 'image')}.", METHOD],
        doubts=[*doubts, "The verdict holds only for images like these, and for the threats that were named."],
        advice=advice or ["Keep this page with the model file whose SHA-256 it gives."],
    )


def _how_to_decide(checked: Sequence[Checked], images: int) -> str:
    needed = [each.worst.verdict.images_needed for each in checked if each.worst.verdict.outcome == "inconclusive"]
    if None in needed:
        return "Read under each inconclusive requirement what it lacks."
    most = max(filter(None, needed))
    return f"About {most - images:,} more images like these would decide, if the figures stay as they are."


def not_tested(evidence: Evidence, tags: Mapping[str, list[str]]) -> list[str]:
    """`tags` has the values of each tag in the data."""
    clean = evidence.clean_row
    plans = [each.planned for each in evidence.checked]
    whole = clean.origin.whole_size if clean.origin else None
    images = counted(len(clean.images), "image") + (
        f" of the set's {whole:,}" if whole and whole > len(clean.images) else ""
    )
    found = [f"Only {images} were used. Other cameras, places and seasons may give other figures."]
    if all(each.classes for each in plans):
        named = {name for each in plans for name in each.classes}
        others = [name for name in clean.scored_names if name not in named and not is_placeholder(name)]
        found += [f"No requirement covers these classes: {abridged(others, 12)}."] if others else []
    if all(each.requirement.sizes for each in plans):
        others = [size for size in SIZES if not any(size in each.requirement.sizes for each in plans)]
        found += [f"No requirement covers {listed(others)} objects."] if others else []
    asked = {(name, value) for each in plans for name, values in each.where.items() for value in values}
    others = [f"{name}: {value}" for name, values in tags.items() for value in values if (name, value) not in asked]
    if others:
        found.append(f"No requirement asks about these tags by themselves: {abridged(others, 12)}.")
    return [
        *found,
        *_threats_not_tested(evidence.rows),
        "Speed, and the hardware that it is deployed on, were not tested.",
    ]


def _threats_not_tested(rows: Sequence[Row]) -> list[str]:
    run = distinct(row.limits.corruption for row in rows if row.limits.corruption and row.is_scored)
    others = [name for name in (*CAMERA, *CORRUPTIONS) if name not in run]
    found = [f"These corruptions were not run: {', '.join(others)}."] if others else []
    if run:
        found.append("The corruptions are simulated, and only at the severities named. Real ones may do more harm.")
    attacked = [row for row in rows if row.is_scored and not row.limits.corruption and not row.control]
    if not attacked:
        return [*found, "No attack was run, so this says nothing about someone who means to fool the detector."]
    found.append(
        "Only the attacks named were run, on digital images. A longer or stronger one may do more harm, and so may one "
        "that aims at a single requirement: requirements under the same attack share its images."
    )
    return found


def _quoted(name: str) -> str:
    return f"“{name}”"
