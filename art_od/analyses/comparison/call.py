"""`compare`: whether a model got worse."""

import os
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from art_od.analyses.comparison import BREAKING_POINT_MARGIN, sentences
from art_od.analyses.comparison.measure import Margins, decide
from art_od.analyses.comparison.pairing import Pairing
from art_od.analyses.comparison.present import DifferenceJson, as_markdown, difference_json, page_of
from art_od.analyses.folder.measure import FolderFigures
from art_od.analyses.folder.report_data import ReportData
from art_od.analyses.folder.result import Result
from art_od.analyses.folder.sources import sources_of
from art_od.core.errors import UsageError
from art_od.core.settings import Share, Weight, checked
from art_od.metrics.verdict import Outcome
from art_od.report.page import write_report
from art_od.results.provenance import envelope, environment
from art_od.results.store import check_not_an_evaluation, open_store

RunFolder = str | os.PathLike[str] | Result


@dataclass(frozen=True, kw_only=True)
class Comparison:
    verdict: Outcome | None
    """`None` without `fail_if_worse`."""
    differences: list[DifferenceJson]
    """The worst first. Each is new minus old, or for a breaking point in percent of the old one."""
    images_needed: int | None
    """About how many in all would decide an inconclusive gate."""
    notes: list[str]
    fail_if_worse: float | None
    breaking_point_margin: float | None
    markdown: str = field(repr=False)

    @property
    def failed(self) -> list[DifferenceJson]:
        """The real losses beyond their margins. There may be none in a gate that did not pass, so read `verdict`."""
        return [each for each in self.differences if each["fails"]]

    def to_dict(self) -> dict[str, Any]:
        content = {name: value for name, value in vars(self).items() if name != "markdown"}
        return envelope("comparison", environment("cpu"), {"passed": self.verdict in (None, "pass"), **content})

    def to_markdown(self) -> str:
        return self.markdown


def compare(
    old: RunFolder,
    new: RunFolder,
    *,
    fail_if_worse: float | None = None,
    breaking_point_margin: float | None = None,
    confidence: float | None = None,
    tags: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Comparison:
    """Pair two runs image by image: victims by their labels, and rows by attack, threat and budget.

    Each run is a folder or a `Result`. With `fail_if_worse`, the `verdict` is `pass` only if no figure can have fallen
    by more points than that, nor a breaking point by more than `breaking_point_margin` percent, by default 25. Recall,
    precision and false alarms are compared at `confidence`, by default the one that the runs were given. Recall is also
    compared by size and by tag: those of the runs, and those in the CSV file `tags`. Runs that cannot be compared
    raise `UsageError`. With `out`, that folder gets `results.json` and `report.html`.
    """
    margins = _margins(fail_if_worse, breaking_point_margin)
    confidence = checked("--confidence", confidence, Share | None)
    if out is not None:
        check_not_an_evaluation(out)
    old_folder = _folder(old)
    new_folder = _folder(new)
    is_same = old_folder.resolve() == new_folder.resolve()
    with open_store(old_folder) as before, nullcontext(before) if is_same else open_store(new_folder) as after:
        decision = decide(Pairing(before, after), margins, confidence, None if tags is None else Path(tags))
        if out:
            runs = [FolderFigures.read(before, "old"), FolderFigures.read(after, "new")]
            page = page_of(decision, f"{new_folder} against {old_folder}", sources_of(ReportData(runs)))
    comparison = Comparison(
        verdict=decision.verdict.outcome if decision.verdict else None,
        differences=[difference_json(each) for each in decision.judged],
        images_needed=decision.verdict.images_needed if decision.verdict else None,
        notes=[*sentences.cautions(decision), *sentences.reason(decision), *sentences.remarks(decision.pairing)],
        fail_if_worse=margins.points if margins else None,
        breaking_point_margin=margins.breaking_point if margins else None,
        markdown=as_markdown(decision),
    )
    if out:
        write_report(Path(out), comparison.to_dict(), page)
    return comparison


def _margins(points: float | None, percent: float | None) -> Margins | None:
    if points is None:
        if percent is not None:
            raise UsageError("--breaking-point-margin goes with --fail-if-worse")
        return None
    percent = checked("--breaking-point-margin", BREAKING_POINT_MARGIN if percent is None else percent, Weight)
    return Margins(checked("--fail-if-worse", points, Weight), percent)


def _folder(run: RunFolder) -> Path:
    return run.folder if isinstance(run, Result) else Path(run)
