"""Every interval of the package. A `Figure` is a measured value, and `estimate` gives it an interval.

The images are taken to be a random sample, drawn in independent units: photographs, clips or blocks of frames. The
standard error is the jackknife's, from the figure without each unit in turn. `Spread` turns it into bounds.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
from scipy.special import stdtrit

Units = Sequence[int] | np.ndarray | None
"""The unit of each image, as any whole numbers. With `None`, each image is its own."""

_TWO_SIDED = 0.025
_ROUNDING = 1e-9
_UNSEEN_PULL = 1.25
_COUNTS_IN_AN_UNSEEN_IMAGE = 3


@dataclass(frozen=True, eq=False, kw_only=True)
class Figure:
    """A value of a set of images, and what it is without each unit. It is NaN where it is undefined."""

    value: float
    left_out: np.ndarray
    """(all units,)"""
    limits: tuple[float, float]
    """The range of possible values."""
    scale: float
    """What the figure would change by if every trial turned from failure to success."""
    images: int
    units: int
    """Those that hold an object."""
    objects: int
    trials: float
    """The objects, if each unit had one image. Further frames or placements show the same objects again."""
    least_skew: float = 0
    """What is assumed on either side, if the sample shows less."""


class Bounded(Protocol):
    def bounds(self, chance: float) -> tuple[float, float]:
        """A lower and an upper bound. The true figure is beyond each with this chance."""


@dataclass(frozen=True)
class Estimate:
    """A figure with its two-sided 95 % `interval`, which is `None` if the images are too few for one."""

    value: float
    interval: tuple[float, float] | None
    images: int
    units: int
    objects: int
    spread: Bounded | None = field(default=None, repr=False, compare=False)

    def bounds(self, chance: float = 0.05) -> tuple[float, float]:
        """One-sided bounds: the true figure is beyond each with this chance. They are infinite without an interval."""
        if self.spread is None:
            return -math.inf, math.inf
        return self.spread.bounds(chance)

    @property
    def is_exact(self) -> bool:
        """Whether it compares identical predictions."""
        return isinstance(self.spread, _Exact)


def value_of(figure: Figure | Estimate | None) -> float | None:
    """Its value as users get it: `None` where it is undefined or infinite."""
    return figure.value if figure and math.isfinite(figure.value) else None


def interval_of(estimate: Estimate | None) -> list[float | None] | None:
    """Its interval as users get it. An open end is `None`."""
    if estimate is None or estimate.interval is None:
        return None
    return [end if math.isfinite(end) else None for end in estimate.interval]


def unit_numbers(units: Units, images: int) -> np.ndarray:
    """The unit of each image, counted from 0 without gaps."""
    if units is None:
        return np.arange(images)
    if len(units) != images:
        raise ValueError(f"{images} images need as many units, not {len(units)}")
    return np.unique(units, return_inverse=True)[1]


def share(value: float, left_out: np.ndarray, objects: np.ndarray, unit_of_image: np.ndarray) -> Figure:
    """A percentage that is about objects, given the number of `objects` in each image."""
    in_unit = np.bincount(unit_of_image, objects)
    images_with_objects = np.bincount(unit_of_image, objects > 0)
    trials = float((in_unit / np.maximum(images_with_objects, 1)).sum())
    return Figure(
        value=float(value),
        left_out=left_out,
        limits=(0, 100),
        scale=100,
        images=len(objects),
        units=int(np.count_nonzero(in_unit)),
        objects=int(in_unit.sum()),
        trials=trials,
    )


def rate(successes: Sequence[float] | np.ndarray, totals: Sequence[float] | np.ndarray, units: Units = None) -> Figure:
    """The `successes` of all images, as a percentage of their `totals`. Placements in one image share a unit."""
    unit_of_image = unit_numbers(units, len(totals))
    parts = np.bincount(unit_of_image, successes)
    wholes = np.bincount(unit_of_image, totals)
    value = 100 * _divided(parts.sum(), wholes.sum())
    left_out = 100 * _divided(parts.sum() - parts, wholes.sum() - wholes)
    return share(float(value), left_out, np.asarray(totals), unit_of_image)


def mean_count(counts: Sequence[float] | np.ndarray, units: Units = None) -> Figure:
    """The mean of something that is counted in each image. Its `objects` are the sum of the counts."""
    mean = rate(counts, np.ones(len(counts)), units)
    return replace(
        mean,
        value=mean.value / 100,
        left_out=mean.left_out / 100,
        limits=(0, math.inf),
        scale=1,
        objects=int(np.sum(counts)),
    )


def difference(first: Figure, second: Figure) -> Figure:
    """`first` less `second`, which are about the same images."""
    return replace(
        _least_certain([first, second]),
        value=first.value - second.value,
        left_out=first.left_out - second.left_out,
        limits=(first.limits[0] - second.limits[1], first.limits[1] - second.limits[0]),
    )


def mean(figures: Sequence[Figure]) -> Figure:
    """The mean of figures of one kind, about the same images."""
    return replace(
        _least_certain(figures),
        value=float(np.mean([each.value for each in figures])),
        left_out=np.mean([each.left_out for each in figures], 0),
    )


def kept(changed: Figure, clean: Figure) -> Figure:
    """`changed` as a percentage of `clean`. It is undefined where `clean` is 0."""
    both = _least_certain([changed, clean])
    return replace(
        both,
        value=100 * float(_divided(changed.value, clean.value)),
        left_out=100 * _divided(changed.left_out, clean.left_out),
        limits=(0, math.inf),
        scale=100,
        # Only what succeeded before can be kept.
        trials=both.trials * min(1, clean.value / clean.scale),
    )


def drop(changed: Figure, clean: Figure) -> Figure:
    """The percentage of `clean` that is lost."""
    rest = kept(changed, clean)
    return replace(
        rest,
        value=100 - rest.value,
        left_out=100 - rest.left_out,
        limits=(-math.inf, 100),
    )


def cautious(figure: Figure, *, seldom_above: float = math.inf) -> Figure:
    """For a bound that must hold by itself in a small sample. Plain bounds are right on average, and not on each side.

    A sample may lack the rare images that pull a figure down, so this assumes one that pulls a little harder than any
    that was seen. A share that is kept is `seldom_above` 100, and so is skewed near that as any share is.
    """
    pulls = np.abs(figure.left_out - figure.left_out.mean()) if figure.units else np.zeros(1)
    near_ceiling = max(figure.scale - 2 * max(seldom_above - figure.value, 0), 0) / max(figure.trials, 1)
    is_count = figure.scale == 1
    return replace(
        figure,
        least_skew=max(_UNSEEN_PULL * float(pulls.max()), near_ceiling),
        scale=_COUNTS_IN_AN_UNSEEN_IMAGE if is_count else figure.scale,
        units=min(figure.units, math.ceil(figure.trials)),
    )


def estimate(figure: Figure, *, identical: bool = False) -> Estimate | None:
    """The figure with its interval; `None` if it is undefined.

    Pass `identical` for the difference of two models whose predictions are the same in every image. That is known to
    be exactly 0, whereas two models that only score the same may differ in other images.
    """
    if identical:
        return _estimate(0, _Exact(0), figure)
    if math.isnan(figure.value):
        return None
    return _estimate(figure.value, Spread.of(figure), figure)


@dataclass(frozen=True)
class Spread:
    """Student's bounds, widened on the side to which the figure is skewed."""

    figure: Figure
    error: float
    skew: float

    @classmethod
    def of(cls, figure: Figure) -> "Spread | None":
        """`None` if the figure rests on one unit."""
        if figure.units < 2 or not np.isfinite(figure.left_out).all():
            return None
        pulls = figure.left_out.mean() - figure.left_out
        error = math.sqrt((len(pulls) - 1) * pulls.var())
        skew = float((pulls**3).sum() / (pulls**2).sum()) if error > _ROUNDING else 0
        return cls(figure, error, skew)

    def bounds(self, chance: float) -> tuple[float, float]:
        value = self.figure.value
        lowest, highest = self.figure.limits
        low = value - self._reach(chance, max(-self.skew, self._skew_near_limit(highest - value)))
        high = value + self._reach(chance, max(self.skew, self._skew_near_limit(value - lowest)))
        return float(max(low, lowest)), float(min(high, highest))

    def _skew_near_limit(self, distance: float) -> float:
        """A sample near a limit may lack the rare images that pull away from it, and then shows no skew of its own.

        This is the skew that independent trials would have, as in Wilson's interval.
        """
        return max(self.figure.scale - 2 * distance, 0) / max(self.figure.trials, 1)

    def _reach(self, chance: float, skew: float) -> float:
        if self.error <= _ROUNDING:
            return self.figure.scale * (1 - chance ** (1 / self.figure.units))
        t = float(stdtrit(self.figure.units - 1, 1 - chance))
        shift = t**2 * max(skew, self.figure.least_skew) / 2
        return shift + math.hypot(shift, t * self.error)


def crossing(places: Sequence[float], figures: Sequence[Figure], level: float) -> Estimate | None:
    """Where `figures` first fall to `level`, interpolated between their `places`, which are logarithms to base 2.

    The value is 2 to that power: 0 before the first place, and infinite after the last. Its bounds are where the
    figures' bounds fall to the level, as in Fieller's method.
    """
    if any(math.isnan(each.value) for each in figures):
        return None
    value = _crossings(places, np.array([[each.value] for each in figures]), level)[0]
    spreads = [own for each in figures if (own := Spread.of(each))]
    spread = _Crossing(places, spreads, level) if len(spreads) == len(figures) else None
    return _estimate(2**value, spread, _least_certain(figures))


def crossing_ratio(
    first: tuple[Sequence[float], Sequence[Figure]],
    second: tuple[Sequence[float], Sequence[Figure]],
    level: float,
    *,
    identical: bool = False,
) -> Estimate | None:
    """One `crossing` over another, each given by its places and figures, which are about the same images.

    A crossing beyond the places counts as the nearest of them in the value, and leaves the interval open on that side.
    """
    sample = _least_certain([*first[1], *second[1]])
    if identical:
        return _estimate(1, _Exact(1), sample)
    above = crossing(*first, level)
    below = crossing(*second, level)
    if above is None or below is None:
        return None
    values = []
    left_out = []
    for places, figures in (first, second):
        own = _crossings(places, np.array([np.append(each.value, each.left_out) for each in figures]), level)
        values.append(float(np.clip(own[0], places[0], places[-1])))
        left_out.append(own[1:])
    spread = None
    if above.spread and below.spread:
        spread = _Ratio(values[0], values[1], above.spread, below.spread, _correlation(*left_out))
    return _estimate(2 ** (values[0] - values[1]), spread, sample)


@dataclass(frozen=True)
class _Exact:
    value: float

    def bounds(self, chance: float) -> tuple[float, float]:
        return self.value, self.value


@dataclass(frozen=True)
class _Crossing:
    places: Sequence[float]
    spreads: Sequence[Spread]
    level: float

    def bounds(self, chance: float) -> tuple[float, float]:
        low, high = _crossings(self.places, np.array([each.bounds(chance) for each in self.spreads]), self.level)
        # Nothing is known beyond the places, so a bound that lies there comes back to the last one.
        return float(2 ** min(low, self.places[-1])), float(2 ** max(high, self.places[0]))


@dataclass(frozen=True)
class _Ratio:
    """Zou and Donner's bounds for a difference, here of logarithms, from the bounds of its two terms."""

    above: float
    below: float
    above_spread: Bounded
    below_spread: Bounded
    correlation: float

    def bounds(self, chance: float) -> tuple[float, float]:
        with np.errstate(divide="ignore"):
            above = np.abs(np.log2(self.above_spread.bounds(chance)) - self.above)
            below = np.abs(np.log2(self.below_spread.bounds(chance)) - self.below)
        value = self.above - self.below
        return 2 ** (value - self._reach(above[0], below[1])), 2 ** (value + self._reach(above[1], below[0]))

    def _reach(self, first: float, second: float) -> float:
        if math.isinf(first + second):
            return math.inf
        return math.sqrt((first - second) ** 2 + 2 * (1 - self.correlation) * first * second)


def _estimate(value: float, spread: Bounded | None, sample: Figure) -> Estimate:
    interval = None if spread is None else spread.bounds(_TWO_SIDED)
    return Estimate(float(value), interval, sample.images, sample.units, sample.objects, spread)


def _least_certain(figures: Sequence[Figure]) -> Figure:
    """The first figure, with the smallest of all their counts."""
    if len({(each.images, len(each.left_out)) for each in figures}) != 1:
        raise ValueError("figures can be combined only if they are about the same images and units")
    return replace(
        figures[0],
        units=min(each.units for each in figures),
        objects=min(each.objects for each in figures),
        trials=min(each.trials for each in figures),
    )


def _crossings(places: Sequence[float], curves: np.ndarray, level: float) -> np.ndarray:
    """Where each of the `curves` (places, any number) first falls to `level`; infinite if not between two places."""
    at = np.asarray(places, float)
    columns = np.arange(curves.shape[1])
    has_fallen = curves <= level
    after = has_fallen.argmax(0)
    before = np.maximum(after - 1, 0)
    way = _divided(curves[before, columns] - level, curves[before, columns] - curves[after, columns])
    between = np.where(after == 0, -np.inf, at[before] + way * (at[after] - at[before]))
    return np.where(has_fallen.any(0), between, np.inf)


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """It is 0 where it cannot be measured."""
    if not np.isfinite([first, second]).all() or min(first.std(), second.std()) < _ROUNDING:
        return 0
    correlation = float(np.corrcoef(first, second)[0, 1])
    return correlation if correlation < 1 - _ROUNDING else 0


def _divided(part: np.ndarray | float, whole: np.ndarray | float) -> np.ndarray:
    """NaN unless `whole` is above 0."""
    return part / np.where(np.asarray(whole) > _ROUNDING, whole, np.nan)
