"""The breaking point: the RMS at which an attack takes half of the clean AP50. Rung `n` is an RMS of `2 ** n`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from art_od.core.detections import Detections
from art_od.metrics.outcomes import match
from art_od.metrics.precision import average_precision

LOWEST, FIRST, HIGHEST = -6, -2, 4


@dataclass(frozen=True)
class Curve:
    """AP50 by rung. Along the last axis of each array, the figure of the real images comes before the resamples'."""

    rungs: list[int]
    clean: np.ndarray
    attacked: np.ndarray
    """(rungs, 1 + resamples)"""

    @classmethod
    def measured(
        cls,
        truths: Sequence[Detections],
        clean: Sequence[Detections],
        attacked: Mapping[int, Sequence[Detections]],
        resamples: np.ndarray,
        cap: int = 100,
    ) -> "Curve":
        """An image in which nothing is found at one rung counts as broken above, where the same change is allowed."""

        def ap50(found: Sequence[Detections]) -> np.ndarray:
            precision = average_precision(truths, found, resamples, cap)
            return np.array([precision.scores["ap50"], *precision.resampled["ap50"]], float)

        rungs, scores = sorted(attacked), []
        broken: dict[int, Detections] = {}
        for rung in rungs:
            pairs = enumerate(zip(attacked[rung], truths, strict=True))
            broken |= {image: found for image, (found, truth) in pairs if not match(found, truth)[0].any()}
            scores.append(ap50([broken.get(image, found) for image, found in enumerate(attacked[rung])]))
        return cls(rungs, ap50(clean), np.stack(scores))

    def crossings(self) -> np.ndarray:
        """Between rungs, interpolated. It is infinite beyond those measured, and NaN where nothing was found at all."""
        with np.errstate(invalid="ignore", divide="ignore"):
            kept, rungs, columns = self.attacked / self.clean, np.array(self.rungs), np.arange(len(self.clean))
            after = (kept <= 0.5).argmax(0)
            before = np.maximum(after - 1, 0)
            share = (kept[before, columns] - 0.5) / (kept[before, columns] - kept[after, columns])
            between = rungs[before] + share * (rungs[after] - rungs[before])
        found = np.where((kept <= 0.5).any(0), np.where(after == 0, -np.inf, between), np.inf)
        return np.where(self.clean > 0, found, np.nan)

    def estimate(self) -> list[float]:
        """The crossing and the ends of its 95 % interval; nothing, if the detector finds nothing."""
        own, *resampled = self.crossings()
        return [] if np.isnan(own) else [own, *np.nanpercentile(resampled or [own], [2.5, 97.5], method="nearest")]

    def next_rung(self) -> int | None:
        """One that is needed until the crossing and both its ends lie between neighbouring rungs, or off the ladder."""
        drops = 1 - self.attacked[:, 0] / (self.clean[0] or np.nan)
        for place in self.estimate():
            if place == -np.inf and self.rungs[0] > LOWEST:
                return max(LOWEST, self.rungs[0] - (2 if drops[0] > 0.95 else 1))
            if place == np.inf and self.rungs[-1] < HIGHEST:
                return min(HIGHEST, self.rungs[-1] + (2 if drops[-1] < 0.1 else 1))
            if np.isfinite(place) and (missing := {int(np.ceil(place)) - 1, int(np.ceil(place))} - {*self.rungs}):
                return min(missing, key=lambda rung: abs(rung - place))
        return None

    def on_the_ladder(self) -> np.ndarray:
        """`crossings`, with those beyond the measured rungs at the nearest one, which understates a difference."""
        return self.crossings().clip(self.rungs[0], self.rungs[-1])
