"""Which of a run's detectors loses least, and whether that is more than chance."""

import statistics
from dataclasses import dataclass
from typing import Any

import numpy as np

from art_od.evaluation.results.breaking import rungs_of
from art_od.evaluation.results.combining import CONDITIONS, Row, grouped
from art_od.evaluation.results.row_data import RowData
from art_od.evaluation.results.store import RunStore


@dataclass(frozen=True)
class Contest:
    rows: list[Row]
    """Each detector's worst, the smallest drop first."""
    lead: list[float] | None
    """The paired 95 % interval of the second drop less the first."""


def most_telling_contest(store: RunStore, results: dict[str, Any]) -> Contest | None:
    """Among the budgets at which several detectors faced the same attacks, that whose drops are nearest to a half."""
    if results["scorecards"] or results["remedies"]:
        return None
    rungs = rungs_of(results["breaking_points"])
    direct = [
        row
        for row in results["rows"]
        if row["ap50_drop"] is not None and row["victim"] == row["source"]
        if not (row["control"] or row["corruption"] or row["id"] in rungs)
    ]
    worst = [
        {
            **max(own, key=lambda row: row["ap50_drop"]),
            "faced": sorted((row["attack"], row["surrogates"]) for row in own),
        }
        for own in grouped(direct, lambda row: [row["setting"], row["seed"]])
    ]
    shared = ("faced", "seed", "labels", *CONDITIONS)
    contests = [own for own in grouped(worst, lambda row: [row[key] for key in shared]) if len(own) > 1]
    if not contests:
        return None
    chosen = min(contests, key=lambda own: abs(statistics.fmean(row["ap50_drop"] for row in own) - 50))
    chosen.sort(key=lambda row: row["ap50_drop"])
    if chosen[0]["resampled"]["count"] < 2:
        return Contest(chosen, None)
    stored = store.rows_by_slot()
    first, second = (_kept(RowData(store, stored[row["id"]])) for row in chosen[:2])
    lead = (first - second)[1:]
    return Contest(chosen, np.nanpercentile(lead, [2.5, 97.5]).tolist() if np.isfinite(lead).any() else None)


def _kept(data: RowData) -> np.ndarray:
    clean = data.resampled(clean=True)["ap50"]
    return 100 * data.resampled()["ap50"] / np.where(clean > 0, clean, np.nan)
