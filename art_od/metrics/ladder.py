"""The breaking point: the RMS at which an attack takes half of the clean pooled AP50. Rung `n` is an RMS of `2**n`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from art_od.metrics.estimate import Estimate, Figure, Units, crossing, crossing_ratio, kept
from art_od.metrics.pooled import Matches, pooled_ap50

LOWEST = -6
FIRST = -2
HIGHEST = 4
_HALF = 50
_LEAST_FOR_ENDS = 4  # Images. With fewer, the whole ladder would be climbed only to find the interval open.


@dataclass(frozen=True)
class Curve:
    """Pooled AP50 without the attack, and at each rung that was measured, the lowest first."""

    rungs: list[int]
    clean: Figure
    attacked: list[Figure]

    @classmethod
    def measured(cls, clean: Matches, attacked: Mapping[int, Matches], units: Units = None) -> "Curve":
        """An image in which nothing is found at one rung counts as broken above, where the same change is allowed."""
        rungs = sorted(attacked)
        figures = []
        below = attacked[rungs[0]]
        for rung in rungs:
            has_recovered = (below.hits_per_image() == 0) & (attacked[rung].hits_per_image() > 0)
            below = attacked[rung].substituted(has_recovered, below) if has_recovered.any() else attacked[rung]
            figures.append(pooled_ap50(below, units))
        return cls(rungs, pooled_ap50(clean, units), figures)

    def kept(self) -> list[Figure]:
        """The percentage of the clean figure at each rung."""
        return [kept(each, self.clean) for each in self.attacked]

    def breaking_point(self) -> Estimate | None:
        """The RMS in levels, interpolated in its logarithm; `None` if the detector finds nothing in the clean images.

        The value and the ends of its interval are 0 below the measured rungs, and infinite above them.
        """
        return crossing(self.rungs, self.kept(), _HALF)

    def nearest_measured_rms(self) -> float | None:
        """The breaking point, or the last rung if it lies beyond that; `None` if the detector finds nothing."""
        point = self.breaking_point()
        return float(np.clip(point.value, 2.0 ** self.rungs[0], 2.0 ** self.rungs[-1])) if point else None

    def ratio_to(self, other: "Curve", *, identical: bool = False) -> Estimate | None:
        """This breaking point over the other, on the same images. `identical` is as in `estimate`."""
        return crossing_ratio((self.rungs, self.kept()), (other.rungs, other.kept()), _HALF, identical=identical)

    def next_rung(self) -> int | None:
        """One that is needed until the point and both its ends lie between neighbouring rungs, or off the ladder."""
        point = self.breaking_point()
        if point is None:
            return None
        shares = [each.value for each in self.kept()]
        ends = point.interval if point.interval and point.units >= _LEAST_FOR_ENDS else ()
        for rms in (point.value, *ends):
            if rms == 0 and self.rungs[0] > LOWEST:
                return max(LOWEST, self.rungs[0] - (2 if shares[0] < 5 else 1))
            if rms == math.inf and self.rungs[-1] < HIGHEST:
                return min(HIGHEST, self.rungs[-1] + (2 if shares[-1] > 90 else 1))
            if 2.0 ** self.rungs[0] < rms <= 2.0 ** self.rungs[-1]:
                place = float(np.log2(rms))
                missing = {math.ceil(place) - 1, math.ceil(place)} - set(self.rungs)
                if missing:
                    return min(missing, key=lambda rung: abs(rung - place))
        return None
