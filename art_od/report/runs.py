"""What a report needs of a run, read from its store."""

from dataclasses import dataclass
from typing import Any

from art_od.core.boxes import rescale
from art_od.core.detections import Detections
from art_od.evaluation.results.combining import Row, collect
from art_od.evaluation.results.store import CLEAN, Exhibit, RunStore
from art_od.evaluation.results.summary import RowData
from art_od.report.clips import animation
from art_od.report.remedies import remedy_tables
from art_od.report.study_tables import study_tables
from art_od.report.table import Table

STUDIES = "studies"
"""The key of the store's document that holds each study that was run in it, by title."""
_GALLERY_ROWS, _CLIP_ROWS = 8, 3
_MOST_BOXES = 25


@dataclass(frozen=True)
class Picture:
    row: Row
    file: str
    exhibit: Exhibit
    clean: list[dict[str, Any]]
    attacked: list[dict[str, Any]]
    counts: tuple[int, int]
    """Confident detections before and after, of which only the best are drawn."""


@dataclass(frozen=True)
class Run:
    name: str
    results: dict[str, Any]
    study_tables: list[Table]
    gallery: list[Picture]
    clips: list[tuple[Row, bytes]]
    """For video, an animation for each of the strongest rows."""


def read_run(store: RunStore, name: str = "") -> Run:
    results = collect(store)
    tables = [
        table for study in (store.document(STUDIES) or {}).values() for table in study_tables(study, results["rows"])
    ]
    tables += remedy_tables(results["remedies"])
    gallery, stored = _gallery(store, results["rows"]), {row.slot: row for row in store.rows()}
    shown = list({picture.row["id"]: picture.row for picture in gallery}.values())[:_CLIP_ROWS]
    clips = [(row, clip) for row in shown if (clip := animation(RowData(store, stored[row["id"]])))]
    return Run(name, results, tables, gallery, clips)


def _gallery(store: RunStore, rows: list[Row]) -> list[Picture]:
    """The worst images of the strongest attacks: each victim's strongest first."""
    stored = {row.slot: row for row in store.rows()}
    direct = [row for row in rows if row["status"] == "ok" and row["victim"] == row["source"]]
    direct.sort(key=lambda row: -(row["ap50_drop"] or 0))
    rank = {row["id"]: sum(other["victim"] == row["victim"] for other in direct[:at]) for at, row in enumerate(direct)}
    pictures = []
    for row in sorted(direct, key=lambda row: rank[row["id"]])[:_GALLERY_ROWS]:
        data = RowData(store, stored[row["id"]])
        exhibits = [exhibit for exhibit in store.exhibits(data.row.craft) if exhibit.image in data.images]
        for exhibit in exhibits[: None if rank[row["id"]] == 0 else 1]:
            facts = store.image(exhibit.image)[0]
            clean, attacked = (
                store.score(craft, data.row.scorer, exhibit.image).above(row["confidence"])
                for craft in (CLEAN, data.row.craft)
            )
            before, after = (_boxes(found, data.facts["class_names"], facts["size"]) for found in (clean, attacked))
            pictures.append(Picture(row, facts["file"], exhibit, before, after, (len(clean), len(attacked))))
    return pictures


def _boxes(found: Detections, class_names: list[str], size: tuple[int, int]) -> list[dict[str, Any]]:
    """In percent of the image, the best last so that it is drawn on top."""
    best = found.best(_MOST_BOXES)
    corners = rescale(best.boxes, size, (100, 100)).clamp(0, 100).tolist()
    return [
        {"left": x1, "top": y1, "width": x2 - x1, "height": y2 - y1, "name": class_names[label], "score": score}
        for (x1, y1, x2, y2), label, score in zip(corners, best.labels.tolist(), best.scores.tolist(), strict=True)
    ][::-1]
