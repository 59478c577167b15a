"""`verify`: requirements in, a verdict and its evidence out."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from typing_extensions import Unpack

from art_od.analyses.evaluation.present import row_json, subject_json
from art_od.analyses.slices.photographs import images_to_show
from art_od.analyses.slices.present import WeakSliceJson, weak_json
from art_od.analyses.slices.search import is_searched, row_searches
from art_od.analyses.verification import sentences
from art_od.analyses.verification.junit import junit_of
from art_od.analyses.verification.measure import gather
from art_od.analyses.verification.planning import plan
from art_od.analyses.verification.present import Report, RequirementJson, page_of, requirement_json, summary_of
from art_od.analyses.verification.requirements import Requirements, read_requirements
from art_od.attacks.corruption import Corrupt
from art_od.core.command import COMMAND
from art_od.core.errors import UsageError
from art_od.core.files import write_atomically
from art_od.core.options import showing_keywords
from art_od.datasets.tags import values_by_name
from art_od.metrics.verdict import Outcome
from art_od.report.page import Page, write_report
from art_od.report.sources import FROM_PYTHON
from art_od.results.protocol import Protocol
from art_od.results.provenance import envelope, now
from art_od.run.inputs import Data, RunKeywords, Victim
from art_od.run.options import RunOptions
from art_od.run.run import Run, open_run
from art_od.run.trials import Named, name_each

_KIND = "verification"
SUMMARY = "summary.md"


@dataclass(frozen=True, kw_only=True)
class Verification:
    verdict: Outcome
    requirements: list[RequirementJson]
    """In the order of the file."""
    weak_slices: list[WeakSliceJson]
    out: Path | None
    content: dict[str, Any] = field(repr=False)
    markdown: str = field(repr=False)
    page: Page = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """As in `results.json`."""
        return self.content

    def to_markdown(self) -> str:
        return self.markdown


@showing_keywords(RunOptions)
def verify(
    requirements: str | os.PathLike[str] | Mapping[str, Any],
    victim: Victim,
    data: Data,
    *,
    junit: str | os.PathLike[str] | None = None,
    corruptions: Mapping[str, Corrupt] | None = None,
    **keywords: Unpack[RunKeywords],
) -> Verification:
    """Say whether a detector meets its requirements: those of a YAML file, or that file's content.

    The `verdict` is `pass` only if every requirement passes. With `out`, that folder gets the page `report.html`,
    `results.json` and `summary.md`, and a second call resumes. `junit` names a file for a CI server. `corruptions` are
    functions of your own, by the names that the requirements give them. The other arguments are those of `evaluate`.
    """
    asked = read_requirements(requirements)
    options = _with_confidence(RunOptions(**keywords), asked)
    victims = name_each(victim)
    if len(victims) != 1:
        raise UsageError(f"verify takes one detector, not {len(victims)}")
    if junit is not None and (Path(junit).is_dir() or Path(junit).suffix.lower() != ".xml"):
        raise UsageError(f"--junit names the file to write, which must end in .xml, and {junit} does not")
    with open_run(data, victims, options) as run:
        report = _report(run, victims[0], asked, corruptions or {})
        with run.waiting("writing the evidence"):
            verification = _verification(report, None if options.out is None else run.folder)
        if run.selection.cuts:  # The run is about to be refused, and must leave no verdict behind.
            return verification
        if verification.out:
            write_report(verification.out, verification.content, verification.page)
            write_atomically(verification.out / SUMMARY, verification.markdown)
        if junit is not None:
            write_atomically(Path(junit), junit_of(report))
    return verification


def _with_confidence(options: RunOptions, asked: Requirements) -> RunOptions:
    if options.classes is not None:
        raise UsageError("each requirement names its own classes, so verify does not take --classes")
    if options.confidence is None:
        return replace(options, confidence=asked.confidence)
    with asked.at("confidence"):
        if asked.confidence not in (None, options.confidence):
            raise UsageError(
                f"confidence is {asked.confidence:g} here and {options.confidence:g} in the call; give one"
            )
    if options.confidence < Protocol.score_threshold:
        raise UsageError(f"--confidence must be at least {Protocol.score_threshold}, since no lower score is kept")
    return options


def _report(run: Run, victim: Named, asked: Requirements, functions: Mapping[str, Corrupt]) -> Report:
    evidence = gather(run, victim, plan(run, victim, asked, functions))
    if is_searched(evidence.clean_row.images):
        run.look_at_pictures()
    searches = row_searches([evidence.clean_row])
    run.keep_pictures(images_to_show(searches))
    tags = run.tags.of(run.selection)
    return Report(
        requirements=asked,
        evidence=evidence,
        searches=searches,
        not_tested=sentences.not_tested(evidence, values_by_name(run.tags.by_id.values())),
        tags_sha256=tags.table,
        environment=run.environment,
        command=COMMAND.get() or FROM_PYTHON,
        created=now(),
    )


def _verification(report: Report, out: Path | None) -> Verification:
    evidence = report.evidence
    page = page_of(report)
    requirements = [requirement_json(each, report.images) for each in evidence.checked]
    weak_slices = weak_json(report.searches)
    content = {
        "verdict": evidence.outcome,
        "title": report.requirements.title,
        **subject_json(evidence.clean_row),
        "confidence": evidence.clean_row.confidence if evidence.clean_row.confidence_given else None,
        "requirements_sha256": report.requirements.sha256,
        "tags_sha256": report.tags_sha256,
        "command": report.command,
        "created": report.created,
        "requirements": requirements,
        "weak_slices": weak_slices,
        "not_tested": report.not_tested,
        "remarks": page.remarks,
        "rows": [row_json(row) for row in evidence.rows],
    }
    return Verification(
        verdict=evidence.outcome,
        requirements=requirements,
        weak_slices=weak_slices,
        out=out,
        content=envelope(_KIND, report.environment, content),
        markdown=summary_of(report),
        page=page,
    )
