"""What a report needs of a run, read from its store."""

from dataclasses import dataclass, field, replace
from typing import Any

from art_od.evaluation.results.combining import Row, collect
from art_od.evaluation.results.contests import Contest, most_telling_contest
from art_od.evaluation.results.provenance import about_key
from art_od.evaluation.results.row_data import RowData
from art_od.evaluation.results.store import RunStore
from art_od.report.clips import animation
from art_od.report.gallery import BYTES, gallery
from art_od.report.remedies import remedy_tables
from art_od.report.shots import Shot
from art_od.report.study_tables import study_tables
from art_od.report.table import Table

STUDIES = "studies"
"""The key of the store's document that holds each study that was run in it, by title."""
_CLIP_ROWS = 3


@dataclass(frozen=True)
class Run:
    """The dictionaries are by the ids of rows."""

    name: str
    results: dict[str, Any]
    contest: Contest | None
    studies: list[str] = field(default_factory=list)
    study_tables: list[Table] = field(default_factory=list)
    about: dict[str, dict[str, Any]] = field(default_factory=dict)
    shots: dict[str, list[Shot]] = field(default_factory=dict)
    clips: dict[str, bytes] = field(default_factory=dict)
    """For video, an animation for each of the strongest rows."""


def read_figures(store: RunStore, name: str) -> Run:
    """Without anything to look at."""
    about = {row.slot: store.document(about_key(row.slot)) or {} for row in store.rows()}
    return Run(name, collect(store), None, about=about)


def read_run(store: RunStore, name: str = "", *, one_of: int = 1) -> Run:
    """`one_of` is the number of runs that share the page."""
    run, studies = read_figures(store, name), store.document(STUDIES) or {}
    results = run.results
    tables = [table for study in studies.values() for table in study_tables(study, results["rows"])]
    shown, stored = _strongest_first(results["rows"]), store.rows_by_slot()
    clips = {row["id"]: animation(RowData(store, stored[row["id"]])) for row in shown[:_CLIP_ROWS]}
    return replace(
        run,
        contest=most_telling_contest(store, results),
        studies=[*studies],
        study_tables=tables + remedy_tables(results["remedies"]),
        shots=gallery(store, shown, BYTES / one_of),
        clips={slot: clip for slot, clip in clips.items() if clip},
    )


def _strongest_first(rows: list[Row]) -> list[Row]:
    """Each detector's strongest row leads, as in the conclusions."""

    def strength(row: Row) -> tuple[Any, ...]:
        is_lesser = row["control"], bool(row["corruption"]), row["victim"] != row["source"], not row["standard"]
        return *is_lesser, -(row["ap50_drop"] or 0)

    ordered = sorted((row for row in rows if row["status"] == "ok"), key=strength)
    leaders = {row["victim"]: row["id"] for row in reversed(ordered)}
    return sorted(ordered, key=lambda row: leaders[row["victim"]] != row["id"])
