"""The breaking points of a run, from the rows of its searches."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from art_od.core.identity import digest
from art_od.evaluation.results.row_data import RowData
from art_od.evaluation.results.store import RunStore, StoredRow
from art_od.metrics.bootstrap import draw_resamples
from art_od.metrics.breaking import Curve
from art_od.metrics.robustness import drop
from art_od.threats.rms import psnr_of

_SEARCHES = "searches"
"""The key of the store's document that lists the rows of each finished search, by the names of what was searched."""

Ladder = dict[int, RowData]
"""One detector's rows, by rung."""


def ladder_of(store: RunStore, rows: Sequence[StoredRow]) -> Ladder:
    """Empty unless all of `rows` are complete, and about one detector and one set of images."""
    ladder = {round(np.log2(row.facts["protocol"]["rms"])): RowData(store, row) for row in rows}
    is_whole = all(data.is_scored for data in ladder.values())
    subjects = {digest(row.scorer, row.selection, row.facts["class_table"]) for row in rows}
    return dict(sorted(ladder.items())) if is_whole and len(subjects) == 1 else {}


def record_search(store: RunStore, rows: Sequence[StoredRow]) -> None:
    name = digest([rows[0].facts.get(key) for key in ("victim", "data", "defences", "classes")])
    with store.transaction():
        store.put_document(_SEARCHES, {**(store.document(_SEARCHES) or {}), name: [row.slot for row in rows]})


def finished_ladders(store: RunStore) -> Iterator[Ladder]:
    stored = store.rows_by_slot()
    for slots in (store.document(_SEARCHES) or {}).values():
        ladder = ladder_of(store, [stored[slot] for slot in slots])
        if ladder and curve_of(ladder).next_rung() is None:  # Or its rows have since been made for another detector.
            yield ladder


def curve_of(ladder: Ladder) -> Curve:
    """It is kept in the store, since each rung of a search asks again."""
    first = next(iter(ladder.values()))
    row, store = first.row, first.store
    crafts = {rung: data.row.craft for rung, data in ladder.items()}
    names = [row.facts.get(name) for name in ("class_table", "classes", "seed")]
    key = f"curve:{digest(crafts, row.scorer, row.selection, names)}"
    if (kept := store.document(key)) is None:
        resamples = draw_resamples(first.units, row.facts["seed"])
        curve = Curve.measured(
            first.truths, first.clean, {rung: own.attacked for rung, own in ladder.items()}, resamples, first.cap
        )
        with store.transaction():
            store.put_document(key, kept := [curve.clean.tolist(), curve.attacked.tolist()])
    return Curve(list(ladder), np.array(kept[0]), np.array(kept[1]))


def breaking_points(store: RunStore, rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """The sturdiest first. `rows` are those of `results.json`."""
    by_id, found = {row["id"]: row for row in rows}, []
    for ladder in finished_ladders(store):
        own, curve = [by_id[data.row.slot] for data in ladder.values()], curve_of(ladder)
        # Those that share these were resampled alike, so their differences can be paired.
        shared = next(iter(ladder.values())).row.selection, *(own[0][key] for key in ("seed", "classes", "labels"))
        found.append((_entry(curve, own), curve, shared))
    for entry, curve, shared in found:
        entry["against"] = [
            {"victim": other["victim"], "defences": other["defences"], **_ratio(curve, their_curve)}
            for other, their_curve, theirs in found
            if other is not entry
            and theirs == shared
            and entry["interval"]
            and curve.estimate()
            and their_curve.estimate()
        ]
    return [entry for entry, *_ in sorted(found, key=lambda each: -[*each[1].estimate(), -np.inf][0])]


def rungs_of(points: list[dict[str, Any]]) -> set[str]:
    """The ids of the rows that are steps of a search."""
    return {rung["row"] for point in points for rung in point["curve"]}


def _entry(curve: Curve, rows: list[dict[str, Any]]) -> dict[str, Any]:
    estimate = curve.estimate() or [np.nan] * 3
    rms, *ends = (float(2**place) if np.isfinite(place) else None for place in estimate)
    names = ("victim", "victim_digest", "data", "data_digest", "defences", "classes", "images", "labels", "seed")
    clean = rows[0]["clean"]["ap50"]
    return {
        **{name: rows[0][name] for name in (*names, "attack_version")},
        "rms": rms,
        "off_ladder": {-np.inf: "below", np.inf: "above"}.get(estimate[0]),
        "interval": ends if rows[0]["resampled"]["count"] > 1 and clean else None,
        "psnr": rms and psnr_of(rms),
        "clean_ap50": clean,
        "curve": [
            {
                "rms": 2.0**rung,
                "ap50": None if np.isnan(ap50) else ap50,
                "ap50_drop": drop(clean, ap50),
                "row": row["id"],
            }
            for rung, ap50, row in zip(curve.rungs, curve.attacked[:, 0].tolist(), rows, strict=True)
        ],
    }


def _ratio(ours: Curve, theirs: Curve) -> dict[str, Any]:
    own, *resampled = 2 ** (ours.on_the_ladder() - theirs.on_the_ladder())
    low, high = np.nanpercentile(resampled, [2.5, 97.5]).tolist()
    return {"ratio": float(own), "interval": [low, high], "real": not low <= 1 <= high}
