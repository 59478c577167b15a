"""`Result`: the figures of a run folder, as users get them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from art_od.analyses.audit.present import ScorecardJson, scorecard_json
from art_od.analyses.breaking_point.present import BreakingPointJson, breaking_point_json
from art_od.analyses.corruptions.present import CorruptionsJson, HalfSizeJson, corruptions_json, half_size_json
from art_od.analyses.evaluation.present import RowJson, WorstCaseJson, row_json, worst_case_json
from art_od.analyses.folder.measure import FolderFigures, common_terms
from art_od.analyses.remedies.present import RemedyJson, remedy_json
from art_od.analyses.slices.present import RowRecallsJson, WeakSliceJson, recalls_json, weak_json
from art_od.core.errors import UsageError, import_extra
from art_od.core.files import Scratch
from art_od.results.provenance import Environment

if TYPE_CHECKING:
    import pandas

_BY_NAME = ("per_class", "class_support", "relative_robustness", "tracks")  # By class, detector or track.


@dataclass(frozen=True, kw_only=True)
class Result:
    """The content of `results.json`. Earlier rows of the same run folder are in it too.

    Args:
        rows: One for each victim, attack and budget.
        worst_cases: One for each setting.
        protocol: The terms that all rows share; the others are `None`.
        environment: Versions and hardware.
        out: The run folder.
        requested: The rows that this call asked for.
        breaking_points: One for each finished search, the sturdiest detector first.
        corruptions: The mean performance under corruption, for each detector.
        distances: The size at which half of the objects are lost, for each detector that has met `distance`.
        slices: Recall by class, size and tag, for each row with a given confidence or with tags.
        weak_slices: The slices of the clean images that are really worse than the rest.
        scorecards: An audit's figures, for each detector.
        remedies: What a study of remedies found, one for each remedy and attack.
        scratch=None: The temporary folder of a run without `out`.

    Example:
        result = evaluate(victim, "auto", data)
        drop = result.requested[0]["ap50_drop"]
    """

    rows: list[RowJson]
    worst_cases: list[WorstCaseJson]
    protocol: dict[str, Any]
    environment: Environment | None
    out: Path | None
    requested: list[RowJson]
    breaking_points: list[BreakingPointJson] = field(default_factory=list)
    corruptions: list[CorruptionsJson] = field(default_factory=list)
    distances: list[HalfSizeJson] = field(default_factory=list)
    slices: list[RowRecallsJson] = field(default_factory=list)
    weak_slices: list[WeakSliceJson] = field(default_factory=list)
    scorecards: list[ScorecardJson] = field(default_factory=list)
    remedies: list[RemedyJson] = field(default_factory=list)
    scratch: Scratch | None = field(default=None, repr=False, compare=False)

    @property
    def folder(self) -> Path:
        """Where its store lies. Without `out` that is a temporary folder, which lasts as long as this result."""
        if self.out is not None:
            return self.out
        if self.scratch is None or not self.scratch.path.is_dir():
            raise UsageError("this result's detections are gone; evaluate with out=FOLDER to keep them")
        return self.scratch.path

    @property
    def failed(self) -> list[RowJson]:
        """The requested rows that have no scores; each has its `error`."""
        return [row for row in self.requested if row["status"] != "ok"]

    def to_dataframe(self) -> "pandas.DataFrame":
        """`rows` as a pandas table, with nested figures in columns such as `clean_ap50`."""
        rows = [{key: value for key, value in row.items() if key not in _BY_NAME} for row in self.rows]
        return import_extra("pandas", extra="pandas").json_normalize(rows, sep="_")


def content_of(figures: FolderFigures) -> dict[str, Any]:
    """What `results.json` and a `Result` both hold, by their keys."""
    return {
        "protocol": common_terms(figures.rows),
        "rows": [row_json(row) for row in figures.rows],
        "worst_cases": [worst_case_json(case) for case in figures.worst_cases],
        "corruptions": [corruptions_json(means) for means in figures.corruptions],
        "distances": [half_size_json(each) for each in figures.half_sizes],
        "slices": [recalls_json(each) for each in figures.recalls],
        "weak_slices": weak_json(figures.searches),
        "breaking_points": [breaking_point_json(point) for point in figures.breaking_points],
        "remedies": [remedy_json(finding) for finding in figures.remedies],
        "scorecards": [scorecard_json(card) for card in figures.scorecards],
    }
