"""A figure with its interval. Every interval is made here."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import t as student


@dataclass(frozen=True)
class Estimate:
    value: float | None
    interval: list[float] | None = None
    """Its central 95 %."""


def from_resamples(values: np.ndarray, units: int) -> Estimate:
    """`values` holds the figure of the real images, and then that of each resample of their `units`."""
    value = float(values[0]) if np.isfinite(values[0]) else None
    if units < 2 or value is None or not np.isfinite(values[1:]).any():
        return Estimate(value)
    return Estimate(value, np.nanpercentile(values[1:], [2.5, 97.5]).tolist())


def among_many(values: np.ndarray, units: int, count: int) -> Estimate:
    """One of `count` figures, whose intervals hold together 95 times in 100 (Bonferroni's rule)."""
    reach = student.ppf(1 - 0.025 / count, units - 1) * float(np.nanstd(values[1:]))
    return Estimate(float(values[0]), [float(values[0] - reach), float(values[0] + reach)])
