"""`compare`: whether a model got worse."""

import math
import os
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from art_od.analyses.comparison.measure import Difference, Pairing
from art_od.analyses.comparison.present import as_markdown, difference_json, page_of
from art_od.analyses.folder.measure import FolderFigures
from art_od.analyses.folder.report_data import ReportData
from art_od.analyses.folder.sources import sources_of
from art_od.core.settings import Weight, checked
from art_od.report.page import write_report
from art_od.results.notices import FEW_IMAGES
from art_od.results.provenance import envelope, environment
from art_od.results.store import check_not_an_evaluation, open_store


@dataclass(frozen=True, kw_only=True)
class Comparison:
    differences: list[dict[str, Any]]
    """The worst first. Each is new minus old: in points of AP, or for a breaking point in percent of the old one."""
    notes: list[str]
    fail_if_worse: float | None
    markdown: str = field(repr=False)

    @property
    def failed(self) -> list[dict[str, Any]]:
        """The differences that are real, and worse by more than `fail_if_worse`."""
        return [each for each in self.differences if each["fails"]]

    def to_dict(self) -> dict[str, Any]:
        content = {"differences": self.differences, "notes": self.notes, "fail_if_worse": self.fail_if_worse}
        return envelope("comparison", environment("cpu"), {"passed": not self.failed, **content})

    def to_markdown(self) -> str:
        return self.markdown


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
    allowed = checked("--fail-if-worse", fail_if_worse, Weight | None)
    if out is not None:
        check_not_an_evaluation(out)
    is_same = Path(old).resolve() == Path(new).resolve()
    with open_store(Path(old)) as before, nullcontext(before) if is_same else open_store(Path(new)) as after:
        pairing = Pairing(before, after)
        runs = [FolderFigures.read(before, "old"), FolderFigures.read(after, "new")] if out else []
    differences = [
        replace(each, fails=allowed is not None and each.is_real and each.difference < -allowed)
        for each in pairing.differences()
    ]
    differences.sort(key=lambda each: (not each.fails, not each.is_real, each.difference))
    notes = pairing.notes + _too_few(differences, allowed)
    comparison = Comparison(
        differences=[difference_json(each) for each in differences],
        notes=notes,
        fail_if_worse=allowed,
        markdown=as_markdown(differences, notes, allowed),
    )
    if out:
        page = page_of(differences, notes, allowed, f"{new} against {old}", sources_of(ReportData(runs)))
        write_report(Path(out), comparison.to_dict(), page)
    return comparison


def _too_few(differences: list[Difference], allowed: float | None) -> list[str]:
    """Notes on intervals that are too wide for the gate. An interval narrows with the root of the number of images."""
    notes = []
    for subject, unit, is_ratio in (("AP", "points", False), ("breaking point", "%", True)):
        own = [each for each in differences if (each.figure == "breaking_point") == is_ratio]
        margin, images = max(((each.difference - each.interval[0], each.images) for each in own), default=(0, 0))
        if allowed and margin > allowed:
            needed = math.ceil(images * (margin / allowed) ** 2)
            notes.append(
                f"There are too few images to see a change of {allowed:g} {unit} in every {subject}: with {images}, "
                f"one of {margin:.1f} can pass as chance. That would take about {needed:,}."
            )
    fewest = min(each.images for each in differences)
    if not notes and fewest < FEW_IMAGES:
        notes.append(f"{fewest} images are too few for steady intervals; use {FEW_IMAGES} or more.")
    return notes
