"""A verification as JSON, a table, the page of evidence, and a summary that fits a pull request."""

from collections.abc import Sequence
from dataclasses import dataclass

from typing_extensions import TypedDict

from art_od.analyses.evaluation.names import Names
from art_od.analyses.evaluation.remarks import remarks
from art_od.analyses.folder.sources import attacks_of
from art_od.analyses.slices.photographs import photograph
from art_od.analyses.slices.present import weak_conclusion, weak_parts
from art_od.analyses.slices.search import RowSearch
from art_od.analyses.verification import sentences
from art_od.analyses.verification.measure import Checked, Evidence, Finding
from art_od.analyses.verification.requirements import Requirements
from art_od.core.grouping import distinct
from art_od.metrics.estimate import interval_of, value_of
from art_od.metrics.verdict import Outcome
from art_od.report import sources
from art_od.report.cells import Cell, between, number
from art_od.report.page import Listing, Page, Part
from art_od.report.photographs import OBJECTS_LEGEND, Allowance
from art_od.report.sentences import labelled
from art_od.report.table import Table, markdown
from art_od.results.provenance import Environment

_PAGE_BYTES = 8_000_000
_MOST_IN_A_SUMMARY = 30


class FindingJson(TypedDict):
    threat: str | None
    row: str | None
    figure: float | None
    interval: list[float | None] | None
    clean_figure: float | None
    verdict: Outcome


class RequirementJson(FindingJson):
    name: str
    measure: str
    classes: list[str]
    sizes: list[str]
    where: dict[str, list[str]]
    at_least: float | None
    at_most: float | None
    keeps: float | None
    objects: int
    images: int
    bounds: list[float | None] | None
    reason: str
    images_needed: int | None
    warnings: list[str]
    threats: list[FindingJson]


@dataclass(frozen=True, kw_only=True, eq=False)
class Report:
    """All that the page and the files tell."""

    requirements: Requirements
    evidence: Evidence
    searches: list[RowSearch]
    not_tested: list[str]
    tags_sha256: str | None
    environment: Environment
    command: str
    created: str

    @property
    def images(self) -> int:
        return len(self.evidence.clean_row.images)

    @property
    def names(self) -> Names:
        return Names([self.evidence.clean_row])

    @property
    def victim(self) -> str:
        return self.names.victim(self.evidence.clean_row)


def requirement_json(checked: Checked, images: int) -> RequirementJson:
    planned = checked.planned
    own = planned.requirement
    verdict = checked.worst.verdict
    has_bounds = verdict.bounds and verdict.estimate and verdict.estimate.interval
    return {
        "name": own.name,
        **_finding_json(checked.worst),
        "measure": own.measure,
        "classes": planned.classes,
        "sizes": own.sizes,
        "where": planned.where,
        "at_least": own.at_least,
        "at_most": own.at_most,
        "keeps": own.keeps,
        "objects": checked.objects,
        "images": checked.images,
        "bounds": [end if abs(end) < float("inf") else None for end in verdict.bounds or ()] if has_bounds else None,
        "reason": sentences.reason(checked, images),
        "images_needed": verdict.images_needed,
        "warnings": list(map(str, verdict.doubts)),
        "threats": list(map(_finding_json, checked.findings)),
    }


def _finding_json(finding: Finding) -> FindingJson:
    row = finding.row
    return {
        "verdict": finding.verdict.outcome,
        "figure": value_of(finding.verdict.estimate),
        "interval": interval_of(finding.verdict.estimate),
        "clean_figure": finding.clean,
        "threat": sentences.threat_name(row) if row and not row.is_clean else None,
        "row": row.id if row else None,
    }


def requirements_table(checked: Sequence[Checked], labels: str) -> Table:
    return Table.of(
        labelled("Requirements", [labels]),
        checked,
        {
            "Requirement": lambda each: each.planned.requirement.name,
            "Verdict": lambda each: each.worst.verdict.outcome,
            "Measure": lambda each: sentences.measure_name(each.planned.requirement),
            "Limit": lambda each: sentences.limit_text(each.planned.requirement),
            "Figure": lambda each: _figure(each, each.worst),
            "95 % interval": lambda each: _interval(each, each.worst),
            "Objects": lambda each: each.objects,
        },
        text_columns=4,
    )


def _figure(checked: Checked, finding: Finding) -> Cell:
    found = finding.verdict.estimate
    form = sentences.form_of(checked.planned.requirement)
    if found and checked.planned.requirement.measure == "breaking_point" and not value_of(found):
        return number(None, missing=f"{'above' if found.value else 'below'} the ladder")
    return number(value_of(found), form)


def _interval(checked: Checked, finding: Finding) -> Cell:
    return between(interval_of(finding.verdict.estimate), sentences.form_of(checked.planned.requirement))


def page_of(report: Report) -> Page:
    """Ask while the store is open."""
    evidence = report.evidence
    clean = evidence.clean_row
    room = Allowance(_PAGE_BYTES)
    details = [part for each in _open_ones_first(evidence.checked) for part in _details(each, report.images, room)]
    return Page(
        title=report.requirements.title,
        subject=sources.subject([clean.victim], [clean.data], [report.created]),
        verdict=evidence.outcome,
        conclusion=sentences.conclusion(evidence, report.victim) + weak_conclusion(report.searches, report.names),
        results=[requirements_table(evidence.checked, clean.labels), OBJECTS_LEGEND, *details],
        weak_slices=weak_parts(report.searches, report.names),
        untested=[*report.not_tested, sentences.NO_CONFORMITY],
        remarks=remarks_of(evidence),
        sources=_sources(report),
    )


def remarks_of(evidence: Evidence) -> list[str]:
    """A requirement chooses its own threat, so departures from the survey's protocol are no remark here."""
    return remarks(evidence.rows, with_departures=False)


def _open_ones_first(checked: Sequence[Checked]) -> list[Checked]:
    return sorted(checked, key=lambda each: ("fail", "inconclusive", "pass").index(each.worst.verdict.outcome))


def _details(checked: Checked, images: int, room: Allowance) -> list[Part]:
    own = checked.planned.requirement
    worst = checked.worst
    figure = f"{_figure(checked, worst)} ({_interval(checked, worst)}), as {sentences.measure_name(own)}"
    facts: dict[str, object] = {
        "Figure and interval": figure if worst.verdict.estimate else None,
        "Why": sentences.reason(checked, images),
        "Slice": f"{sentences.slice_text(checked)} ({checked.objects:,} objects, {checked.images:,} images)",
        "Threat": sentences.threat_text(checked),
        "Without the threat": None if worst.clean is None else sentences.form_of(own)(worst.clean),
    }
    parts: list[Part] = [Listing(f"{worst.verdict.outcome.capitalize()}: {own.name}", facts)]
    if len(checked.findings) > 1:
        lines: list[list[Cell]] = [
            [
                sentences.threat_name(each.row) if each.row else None,
                each.verdict.outcome,
                _figure(checked, each),
                _interval(checked, each),
            ]
            for each in checked.findings
        ]
        parts.append(Table(f"Each threat of {own.name}", ["Threat", "Verdict", "Figure", "95 % interval"], lines, 2))
    for image in worst.worst_images:
        assert worst.row is not None
        shown = photograph(worst.row, image, checked.labels, own.sizes, is_clean=worst.row.is_clean)
        parts += [shown] if shown and room.takes(shown.jpegs) else []
    return parts


def _sources(report: Report) -> list[Part]:
    rows = report.evidence.rows
    clean = report.evidence.clean_row
    origin = clean.origin
    detector: dict[str, object] = {
        "Loaded from": origin.spec if origin and origin.spec else clean.victim,
        "SHA-256 of the file": clean.victim_sha256 or "none, since it was not loaded from one file",
        "Digest": clean.victim_digest,
        "Defences": " + ".join(clean.defences) or None,
        "Confidence": clean.confidence if clean.confidence_given else None,
    }
    requirements: dict[str, object] = {
        "File": report.requirements.source,
        "SHA-256": report.requirements.sha256,
        "SHA-256 of the tags": report.tags_sha256,
    }
    call: dict[str, object] = {
        "Command": report.command,
        "Date": sources.when([report.created]),
        "Images measured": sources.when(row.created for row in rows),
        "Seed": clean.seed,
        "Device": ", ".join(distinct(filter(None, (row.devices for row in rows)))) or None,
        "Detections an image": clean.protocol.max_detections,
    }
    data = sources.about_images(
        clean.data,
        clean.images.digest,
        len(clean.images),
        whole_size=origin.whole_size if origin else None,
        annotations=origin.annotation_path if origin else None,
    )
    attacks = attacks_of([row for row in rows if not row.limits.corruption and not row.is_clean])
    return [
        f"An object is found by a detection of its class at an IoU of 0.5 or more. {sources.DIGESTS}",
        Listing(f"Detector: {report.victim}", detector),
        Listing("Requirements", requirements),
        data,
        Listing("Run", call),
        Listing("Versions and hardware", dict(report.environment)),
        *([attacks] if attacks.rows else []),
    ]


def summary_of(report: Report) -> str:
    """In Markdown."""
    evidence = report.evidence
    clean = evidence.clean_row
    shown = _open_ones_first(evidence.checked)[:_MOST_IN_A_SUMMARY]
    _, _, table = requirements_table(shown, clean.labels).to_markdown().partition("\n\n")
    conclusion = sentences.conclusion(evidence, report.victim)
    reasons = [
        f"- {markdown(each.planned.requirement.name + ': ' + sentences.reason(each, report.images))}"
        for each in shown
        if not each.worst.verdict.passes
    ]
    identity = f"SHA-256 {clean.victim_sha256}" if clean.victim_sha256 else f"digest {clean.victim_digest}"
    ending = [f"The detector has the {identity}.", conclusion.sure[0], *conclusion.doubts]
    if len(shown) < len(evidence.checked):
        ending.insert(0, f"The page has all {len(evidence.checked)} requirements.")
    blocks = [
        f"## {evidence.outcome.capitalize()}: {markdown(report.requirements.title)}",
        markdown(conclusion.found[0]),
        table.rstrip(),
        "\n".join(reasons),
        markdown(" ".join(ending)),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"
