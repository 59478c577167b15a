"""The few slices in which a detector really finds less than in the rest, on the clean images.

Nearly every detector misses small objects, so a slice is judged by how many of its objects are found for each one that
their sizes would let one expect. A slice is named if the upper bound of that share is below the rest's lower bound.
The chance of naming one wrongly is shared among the kinds of slice, and within each kind among all that were searched.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import get_args

import numpy as np

from art_od.analyses.slices.measure import Confident, Counts, Slice, SliceKind, tag_slices
from art_od.core.grouping import grouped
from art_od.core.identity import digest
from art_od.metrics.estimate import Estimate, Units, estimate, interval_of, kept, rate
from art_od.metrics.pooled import Matches
from art_od.metrics.verdict import CHANCE, Limit, judge
from art_od.results.conditions import Looks, looks_of, tags_of
from art_od.results.detections import RowDetections
from art_od.results.image_set import ImageSet
from art_od.results.row import Row

PHOTOGRAPHS = 3
_LEAST_IMAGES = 16
_LEAST_UNITS = 5
_MOST_NAMED = 5
_QUARTERS = {
    "brightness": ("darkest", "brightest"),
    "contrast": ("lowest", "highest"),
    "sharpness": ("lowest", "highest"),
    "crowding": ("emptiest", "fullest"),
}
_ORDER = {"tag": 0, "picture": 1, "class": 1, "size": 2}
"""A tag names a condition that the user can act on, whereas small objects are no news."""


@dataclass(frozen=True, kw_only=True)
class WeakSlice:
    slice: Slice
    objects: int
    recall: float
    interval: list[float | None] | None
    rest: float
    """The recall of all other objects."""
    worst_images: list[int]
    """The places of those that fall furthest short."""


@dataclass(frozen=True)
class Search:
    searched: int
    weak: list[WeakSlice]


@dataclass(frozen=True, eq=False)
class RowSearch:
    row: Row
    """It stands for all rows with the same clean detections."""
    search: Search


def is_searched(images: ImageSet) -> bool:
    return images.annotated and len(images) >= _LEAST_IMAGES


def row_searches(rows: Sequence[Row]) -> list[RowSearch]:
    """One for each detector and set of annotated images, at the confidence that it was last given."""
    able = [row for row in rows if row.is_scored and is_searched(row.images)]
    most = {row.scorer: len(row.images) for row in sorted(able, key=lambda row: len(row.images))}
    able = [row for row in able if len(row.images) == most[row.scorer] or not row.is_sample]
    latest = [
        max(own, key=lambda row: (row.confidence_given, row.last_asked or ""))
        for own in grouped(able, lambda row: (row.victim, row.clean_key))
    ]
    return [RowSearch(row, _searched(row)) for row in latest]


def _searched(row: Row) -> Search:
    tags = tags_of(row).of(row.images.keys)
    looks = looks_of(row)

    def compute() -> Search:
        confident = Confident(*RowDetections(row).side(clean=True), row.confidence, row.protocol.max_detections)
        image_slices = tag_slices(tags) | picture_slices(looks or [], confident.matches)
        return search(confident, row.scored_names, image_slices, row.images.units)

    return row.store.cached(("weak", row.clean_key, row.confidence, digest(tags), bool(looks)), Search, compute)


def picture_slices(looks: Sequence[Looks], matches: Matches) -> dict[Slice, np.ndarray]:
    """The lowest and the highest quarter of the images, by each of their looks and by their number of objects."""
    columns = {name: np.array([getattr(each, name) for each in looks]) for name in asdict(looks[0])} if looks else {}
    columns["crowding"] = matches.objects_per_image()
    slices = {}
    for name, values in columns.items():
        low, high = np.quantile(values, [0.25, 0.75])
        lowest, highest = _QUARTERS[name]
        slices[Slice("picture", name, f"{lowest} quarter, up to {low:.3g}")] = values <= low
        slices[Slice("picture", name, f"{highest} quarter, from {high:.3g}")] = values >= high
    return slices


def search(
    confident: Confident, class_names: Sequence[str], image_slices: Mapping[Slice, np.ndarray], units: Units
) -> Search:
    whole = Counts.of(confident.matches)
    counts = confident.by_slice(class_names, image_slices)
    by_size = _expected_hits(confident)
    whatever_the_size = whole.objects * whole.hits.sum() / max(whole.objects.sum(), 1)
    tried = {}
    for each, own in counts.items():
        if each.kind == "size":
            expected = own.objects * whatever_the_size.sum() / whole.objects.sum()
        elif each.kind == "class":
            expected = _expected_hits(confident, class_names.index(each.value))
        else:
            expected = by_size * image_slices[each]
        rest = Counts(np.maximum(whole.hits - own.hits, 0), np.maximum(whole.objects - own.objects, 0))
        expected_of_rest = np.maximum((whatever_the_size if each.kind == "size" else by_size) - expected, 0)
        shares = _of_expected(own, expected, units), _of_expected(rest, expected_of_rest, units)
        if shares[0] and shares[1] and min(shares[0].units, shares[1].units) >= _LEAST_UNITS:
            tried[each] = _Trial(own, rest, expected, shares[0], shares[1])
    of_kind = Counter(each.kind for each in tried)
    weak = [each for each in tried if tried[each].is_worse(CHANCE / len(get_args(SliceKind)) / of_kind[each.kind])]
    weak.sort(key=lambda each: (_ORDER[each.kind], -tried[each].evidence))
    named = _without_repeats(weak, counts)[:_MOST_NAMED]
    return Search(len(tried), [tried[each].described(each, units) for each in named])


@dataclass(frozen=True, eq=False)
class _Trial:
    own: Counts
    rest: Counts
    expected: np.ndarray
    """The hits in each image, if only size mattered."""
    share: Estimate
    """The slice's hits as a percentage of those."""
    share_of_rest: Estimate

    def is_worse(self, chance: float) -> bool:
        is_lower = self.own.recall(None).value < self.rest.recall(None).value
        limit = Limit(at_most=self.share_of_rest.bounds()[0], strict=True)
        return is_lower and judge(self.share, limit, chance=chance).passes

    @property
    def evidence(self) -> float:
        """Its distance from the rest, in lengths of its upper bound's reach."""
        return (self.share_of_rest.value - self.share.value) / (self.share.bounds()[1] - self.share.value)

    def described(self, which: Slice, units: Units) -> WeakSlice:
        recall = self.own.recall(units)
        shortfall = self.expected - self.own.hits
        worst = np.argsort(-shortfall, kind="stable")[:PHOTOGRAPHS]
        return WeakSlice(
            slice=which,
            objects=recall.objects,
            recall=recall.value,
            interval=interval_of(estimate(recall)),
            rest=self.rest.recall(units).value,
            worst_images=worst[shortfall[worst] > 0].tolist(),
        )


def _expected_hits(confident: Confident, label: int | None = None) -> np.ndarray:
    """For each image: its objects, or those of one class, each counted by the recall of its size group."""
    expected = np.zeros(confident.matches.images)
    for matches in confident.by_size.values():
        recall = matches.is_hit.sum() / max(len(matches.object_label), 1)
        is_counted = np.full(len(matches.object_label), True) if label is None else matches.object_label == label
        expected += recall * np.bincount(matches.object_image[is_counted], minlength=matches.images)
    return expected


def _of_expected(counts: Counts, expected: np.ndarray, units: Units) -> Estimate | None:
    return estimate(kept(counts.recall(units), rate(expected, counts.objects, units)))


def _without_repeats(slices: Sequence[Slice], counts: Mapping[Slice, Counts]) -> list[Slice]:
    """Dark images are dull too. So a look is left out if the images that are named already hold a third of it."""
    named = []
    is_named = np.zeros(1, bool)
    for each in slices:
        objects = counts[each].objects
        if each.kind == "picture" and 3 * (objects * is_named).sum() >= objects.sum():
            continue
        named.append(each)
        if each.kind in ("tag", "picture"):
            is_named = is_named | (objects > 0)
    return named
