"""Giving a part of an audit the images that it needs, or those that there is time for."""

import math
import time
from collections.abc import Callable, Collection, Iterable, Sequence

from art_od.analyses.evaluation.measure import ScoredRow
from art_od.run.feeding import OutOfTime
from art_od.run.run import Run

FIRST_SAMPLE = 40
WIDEST = 15
"""The points of the widest interval at which an attack's drop needs no more images."""
WIDEST_KEPT = 7
"""The same for a share kept under corruptions, in which detectors differ less."""
_LEAST = 2
_MOST_GROWTH = 4  # Under a deadline. A step that is cut short is of no use.
_LEAST_GROWTH = 1.1
_USABLE_TIME = 0.85

Rows = Sequence[ScoredRow]


def sample_of(run: Run, count: int) -> Run:
    """A run of `count` of the images. Their keys are digests, so the choice is random and holds every smaller one."""
    return run.part(set(sorted(image.key for image in run.selection.images)[:count]), is_sample=True)


def images_needed(count: int, intervals: Iterable[Sequence[float | None] | None], widest: float) -> int:
    """How many images a part needs, given the intervals of its figures on `count` images."""
    if count < FIRST_SAMPLE:
        return FIRST_SAMPLE
    return 2 * count if any(_width(each) > widest for each in intervals) else count


def _width(interval: Sequence[float | None] | None) -> float:
    low, high = interval or (None, None)
    return math.inf if low is None or high is None else high - low


def on_growing_samples(
    run: Run, measure: Callable[[Run], Rows], needed: Callable[[int, Rows], int], deadline: float
) -> Rows:
    """The rows of the last sample that `measure` finished. The first is finished whatever the `deadline`.

    `needed` tells from a sample's size and rows how many images to go on with. It is first asked about none.
    """
    total = len(run.selection.images)
    is_timed = math.isfinite(deadline)
    count = min(total, _LEAST if is_timed else needed(0, []))
    started = time.monotonic()
    rows = measure(sample_of(run, count))
    added = count
    while all(row.is_scored for row in rows):
        following = min(total, needed(count, rows))
        if is_timed:
            now = time.monotonic()
            affordable = count + int(_USABLE_TIME * (deadline - now) * added / (now - started))
            if affordable < min(following, _LEAST_GROWTH * count):
                break
            following = min(following, affordable, _MOST_GROWTH * count)
        if following <= count:
            break
        started = time.monotonic()
        try:
            with run.until(deadline):
                rows = measure(sample_of(run, following))
        except OutOfTime:
            break
        added = following - count
        count = following
    return rows


def remove_other_samples(run: Run, kept: Collection[str]) -> None:
    """Remove the rows of samples, unless their ids are `kept`. The results of their images stay in the store."""
    for row in run.store.rows():
        if row.id not in kept and row.is_sample:
            run.store.remove_row(row.id)
            run.requested.pop(row.id, None)
