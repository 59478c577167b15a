"""The size in pixels at which half of the objects are lost, from the rows of the corruption `distance`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torchvision.ops import box_area

from art_od.core.grouping import grouped
from art_od.metrics.estimate import crossing, rate
from art_od.metrics.outcomes import match
from art_od.results.detections import RowDetections
from art_od.results.row import Row
from art_od.threats.corruption import DISTANCE

_HALF = 50
_LEAST_UNITS = 5  # In a group of sizes.


@dataclass(frozen=True, kw_only=True)
class HalfSize:
    """A size is the side of a square with the area of the object's box."""

    pixels: float | None
    """`None` if it lies beyond the sizes that were seen."""
    interval: list[float | None] | None
    smallest_seen: float
    largest_seen: float
    is_below_seen: bool
    """Whether most objects are still found at the smallest size."""
    objects: int


@dataclass(frozen=True, eq=False)
class RowsHalfSize:
    row: Row
    """It stands for all severities."""
    size: HalfSize


def half_sizes(rows: Sequence[Row]) -> list[RowsHalfSize]:
    """One for each detector and set of images that has enough objects."""
    distant = [row for row in rows if row.is_scored and row.limits.corruption == DISTANCE]
    found = []
    for own in grouped(distant, lambda row: (row.victim, row.clean_key, row.confidence)):
        key = ("half size", [row.content_key for row in own])
        sizes = own[0].store.cached(key, list[HalfSize], lambda own=own: _measured(own))  # type: ignore[misc]
        found += [RowsHalfSize(own[0], size) for size in sizes]
    return found


def _measured(rows: Sequence[Row]) -> list[HalfSize]:
    """Of the objects that are found in the clean images."""
    first = rows[0]
    clean = RowDetections(first)
    was_found = [
        match(sure.above(first.confidence), truth)[0] for sure, truth in zip(clean.clean, clean.truths, strict=True)
    ]
    images, sides, is_found = [], [], []
    for row in rows:
        for place, (truth, found) in enumerate(zip(*RowDetections(row).side(clean=False), strict=True)):
            images += [place] * int(was_found[place].sum())
            sides += box_area(truth.boxes).sqrt().numpy()[was_found[place]].tolist()
            is_found += match(found.above(row.confidence), truth)[0][was_found[place]].tolist()
    objects = int(sum(each.sum() for each in was_found))
    size = half_size(np.array(images, int), np.array(sides), np.array(is_found), first.images.units, objects)
    return [size] if size else []


def half_size(
    images: np.ndarray, sides: np.ndarray, is_found: np.ndarray, units: Sequence[int], objects: int
) -> HalfSize | None:
    """The arrays have an entry for each object at each distance. Sizes are grouped by their power of two."""
    places = -np.log2(np.maximum(sides, 1))  # A crossing is searched for from the lowest place, the largest size.
    middles, figures = [], []
    for octave in np.unique(np.floor(places)):
        is_in = np.floor(places) == octave
        hits, totals = (np.bincount(images[chosen], minlength=len(units)) for chosen in (is_in & is_found, is_in))
        figure = rate(hits, totals, units)
        if figure.units >= _LEAST_UNITS:
            middles.append(float(places[is_in].mean()))
            figures.append(figure)
    point = crossing(middles, figures, _HALF) if len(figures) > 1 else None
    if point is None:
        return None
    return HalfSize(
        pixels=_pixels(point.value),
        interval=point.interval and [_pixels(end) for end in reversed(point.interval)],
        smallest_seen=2 ** -middles[-1],
        largest_seen=2 ** -middles[0],
        is_below_seen=math.isinf(point.value),
        objects=objects,
    )


def _pixels(inverse: float) -> float | None:
    return 1 / inverse if 0 < inverse < math.inf else None
