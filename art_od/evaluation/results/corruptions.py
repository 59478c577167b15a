"""Mean performance under corruption, after Michaelis et al.: `mpc`, and `rpc` as a percentage of the clean AP."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from art_od.evaluation.results.row_data import RowData
from art_od.evaluation.results.store import RunStore
from art_od.threats.corruption import CORRUPTIONS, SEVERITIES

_NAMES = ("victim", "victim_digest", "data", "data_digest", "defences", "classes", "images", "labels", "seed")


def corruption_means(store: RunStore, rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """One for each detector and set of images among the scored `rows` of `results.json`, the sturdiest first."""
    stored, groups = store.rows_by_slot(), defaultdict(dict)  # type: ignore[var-annotated]
    for row in rows:
        if row["corruption"] and not row["jpeg_quality"]:
            subject = repr([row[name] for name in (*_NAMES, "scorer", "max_detections")])
            groups[subject][row["corruption"], row["severity"]] = row
    found = [
        _means([*own.values()], [RowData(store, stored[row["id"]]) for row in own.values()]) for own in groups.values()
    ]
    return sorted(found, key=lambda each: -(each["rpc"] or 0))


def _means(rows: list[dict[str, Any]], data: list[RowData]) -> dict[str, Any]:
    clean, corrupted = data[0].resampled(clean=True), [each.resampled() for each in data]
    figures: dict[str, np.ndarray] = {}
    for name, ending in (("ap", ""), ("ap50", "_ap50")):
        mean = np.mean([each[name] for each in corrupted], 0)
        with np.errstate(invalid="ignore", divide="ignore"):
            figures |= {
                f"mpc{ending}": mean,
                f"rpc{ending}": np.where(clean[name] > 0, 100 * mean / clean[name], np.nan),
            }
    has_interval = rows[0]["resampled"]["count"] > 1
    return {
        **{name: rows[0][name] for name in _NAMES},
        "clean_ap": rows[0]["clean"]["ap"],
        "clean_ap50": rows[0]["clean"]["ap50"],
        **{name: float(values[0]) if np.isfinite(values[0]) else None for name, values in figures.items()},
        "intervals": {
            name: np.nanpercentile(values[1:], [2.5, 97.5]).tolist()
            if has_interval and np.isfinite(values[0])
            else None
            for name, values in figures.items()
        },
        "complete": len(rows) == len(CORRUPTIONS) * len(SEVERITIES),
        "rows": [row["id"] for row in rows],
    }
