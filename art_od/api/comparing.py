"""`compare`: whether a model got worse."""

import math
import os
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from art_od.core.files import write_atomically, write_json
from art_od.core.settings import Weight, checked
from art_od.evaluation.checks import FEW_IMAGES
from art_od.evaluation.results.differences import Pairing
from art_od.evaluation.results.provenance import envelope, environment
from art_od.evaluation.results.store import open_store
from art_od.report import sources
from art_od.report.conclusions.differences import chart, conclusion
from art_od.report.differences import as_markdown, difference_tables
from art_od.report.findings import Findings, Telling, check_folder, page_of
from art_od.report.gathered import Gathered
from art_od.report.page import Page
from art_od.report.runs import read_figures


@dataclass(frozen=True, kw_only=True)
class Comparison:
    differences: list[dict[str, Any]]
    """The worst first. Each is new minus old: in points of AP, or for a breaking point in percent of the old one."""
    notes: list[str]
    fail_if_worse: float | None

    @property
    def failed(self) -> list[dict[str, Any]]:
        """The differences that are real, and worse by more than `fail_if_worse`."""
        return [each for each in self.differences if each["fails"]]

    def to_dict(self) -> dict[str, Any]:
        return envelope("comparison", environment("cpu"), {"passed": not self.failed, **asdict(self)})

    def to_markdown(self) -> str:
        return as_markdown(self.differences, self.notes, self.fail_if_worse)


def compare(
    old: str | os.PathLike[str],
    new: str | os.PathLike[str],
    *,
    fail_if_worse: float | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Comparison:
    """Pair two run folders image by image: victims by their labels, and rows by attack, threat and budget.

    The result has `differences`, `notes`, `failed`, `to_dict()` and `to_markdown()`. Runs that cannot be compared
    raise `UsageError`, which says why. With `out`, that folder gets the comparison's `results.json` and `report.html`.
    """
    allowed = None if fail_if_worse is None else checked("--fail-if-worse", fail_if_worse, Weight)
    folder = None if out is None else check_folder(out)
    is_same = Path(old).resolve() == Path(new).resolve()
    with open_store(Path(old)) as before, nullcontext(before) if is_same else open_store(Path(new)) as after:
        pairing = Pairing(before, after)
        runs = [read_figures(before, "old"), read_figures(after, "new")] if folder else []
    differences = [
        {**each, "fails": allowed is not None and each["real"] and each["difference"] < -allowed}
        for each in pairing.differences()
    ]
    differences.sort(key=lambda each: (not each["fails"], not each["real"], each["difference"]))
    comparison = Comparison(
        differences=differences, notes=pairing.notes + _too_few(differences, allowed), fail_if_worse=allowed
    )
    if folder:
        write_json(folder / "results.json", comparison.to_dict())
        write_atomically(folder / "report.html", _page(comparison, Gathered(runs), f"{new} against {old}").html())
    return comparison


def _page(comparison: Comparison, runs: Gathered, subject: str) -> Page:
    found, allowed = comparison.differences, comparison.fail_if_worse
    telling = Telling(subject=subject, conclusion=conclusion(found, allowed), sources=sources.of_runs(runs))
    tables, pictures = difference_tables(found, allowed, len(found)), [*filter(None, [chart(found)])]
    return page_of(
        Findings(
            title="Comparison", rows=[], notes=comparison.notes, tables=tables, pictures=pictures, _telling=telling
        )
    )


def _too_few(differences: list[dict[str, Any]], allowed: float | None) -> list[str]:
    """An interval narrows with the root of the number of images."""
    notes = []
    for subject, unit, is_ratio in (("AP", "points", False), ("breaking point", "%", True)):
        own = [each for each in differences if (each["figure"] == "breaking_point") == is_ratio]
        margin, images = max(
            ((each["difference"] - each["interval"][0], each["images"]) for each in own), default=(0, 0)
        )
        if allowed and margin > allowed:
            needed = math.ceil(images * (margin / allowed) ** 2)
            notes.append(
                f"There are too few images to see a change of {allowed:g} {unit} in every {subject}: with {images}, "
                f"one of {margin:.1f} can pass as chance. That would take about {needed:,}."
            )
    fewest = min(each["images"] for each in differences)
    return notes or [f"{fewest} images are too few for steady intervals; use {FEW_IMAGES} or more."] * (
        fewest < FEW_IMAGES
    )
