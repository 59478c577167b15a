"""What a remedy changed, set against the detector without it, image by image."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from art_od.evaluation.results.breaking import Ladder, curve_of
from art_od.evaluation.results.row_data import RowData

REMEDIES = "remedies"
"""The key of the store's document that holds the findings of each study of remedies, by its title."""

Change = dict[str, Any]
"""`before`, `after`, and the 95 % `interval` of their difference, or for a breaking point of their ratio."""


def ap50_change(before: Sequence[RowData], after: Sequence[RowData], *, clean: bool = False) -> Change:
    """Each side has the AP50 of its worst row."""
    old, new = (
        min((each.resampled(clean=clean)["ap50"] for each in side), key=lambda own: own[0]) for side in (before, after)
    )
    return _change(old[0], new[0], new - old, before[0])


def breaking_change(before: Ladder, after: Ladder) -> Change:
    old, new = (2 ** curve_of(each).on_the_ladder() for each in (before, after))
    return _change(old[0], new[0], new / old, next(iter(before.values())))


def is_gain(change: Change, unchanged: float = 0) -> bool:
    return bool(change["interval"]) and change["interval"][0] > unchanged


def _change(before: float, after: float, changes: np.ndarray, data: RowData) -> Change:
    has_interval = max(data.units) and np.isfinite(changes[0])
    return {
        "before": float(before) if np.isfinite(before) else None,
        "after": float(after) if np.isfinite(after) else None,
        "interval": np.nanpercentile(changes[1:], [2.5, 97.5]).tolist() if has_interval else None,
    }
