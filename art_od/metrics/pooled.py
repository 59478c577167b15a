"""Pooled AP50: detections are matched to objects by class, as COCO does, and one curve is drawn over all classes.

`match_images` does the matching once. Every figure, of any images and classes, is then taken from its `Matches`.
"""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from pycocotools.mask import iou as coco_iou

from art_od.core.detections import Detections
from art_od.metrics.estimate import Figure, Units, mean_count, rate, share, unit_numbers
from art_od.metrics.outcomes import MATCH_IOU

SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}
"""COCO's groups by area. As there, an area on a boundary is in both."""
_RECALLS = np.linspace(0, 1, 101)
_CELLS_AT_ONCE = 2**16


@dataclass(frozen=True, eq=False)
class Matches:
    """Which detections found an object, in the order of the images. Those that COCO ignores are left out.

    All fields are arrays, so `vars(matches)` can be stored, and `Matches(**arrays)` reads it back.
    """

    image: np.ndarray
    """(detections,)"""
    label: np.ndarray
    """(detections,)"""
    score: np.ndarray
    """(detections,)"""
    is_hit: np.ndarray
    """(detections,)"""
    object_image: np.ndarray
    """(objects,)"""
    object_label: np.ndarray
    """(objects,)"""
    checksum: np.ndarray
    """(images,): of all that was predicted in each image."""

    @property
    def images(self) -> int:
        return len(self.checksum)

    def of_images(self, images: Sequence[int] | np.ndarray) -> "Matches":
        """These images, in this order. One may be named several times."""
        chosen = np.asarray(images, int)
        detections, image = _rows_of(self.image, self.images, chosen)
        objects, object_image = _rows_of(self.object_image, self.images, chosen)
        return Matches(
            image=image,
            label=self.label[detections],
            score=self.score[detections],
            is_hit=self.is_hit[detections],
            object_image=object_image,
            object_label=self.object_label[objects],
            checksum=self.checksum[chosen],
        )

    def of_classes(self, labels: Collection[int]) -> "Matches":
        """The detections and objects of these classes, in all the images."""
        objects = np.isin(self.object_label, list(labels))
        chosen = self._of_detections(np.isin(self.label, list(labels)))
        return replace(chosen, object_image=self.object_image[objects], object_label=self.object_label[objects])

    def above(self, confidence: float) -> "Matches":
        """The detections that score more than `confidence`. Matching goes by falling score, so theirs still holds."""
        return self._of_detections(self.score > np.float32(confidence))

    def substituted(self, where: np.ndarray, other: "Matches") -> "Matches":
        """With the matches of `other` in the images that the mask `where` marks."""
        both = Matches(
            image=np.concatenate([self.image, other.image + self.images]),
            label=np.concatenate([self.label, other.label]),
            score=np.concatenate([self.score, other.score]),
            is_hit=np.concatenate([self.is_hit, other.is_hit]),
            object_image=np.concatenate([self.object_image, other.object_image + self.images]),
            object_label=np.concatenate([self.object_label, other.object_label]),
            checksum=np.concatenate([self.checksum, other.checksum]),
        )
        places = np.arange(self.images)
        return both.of_images(np.where(where, places + self.images, places))

    def has_same_predictions(self, other: "Matches") -> bool:
        """Whether both were made from the same boxes, labels and scores, of all classes, in every image."""
        return np.array_equal(self.checksum, other.checksum)

    def labels(self) -> list[int]:
        """The classes that have objects."""
        return np.unique(self.object_label).tolist()

    def objects_per_image(self) -> np.ndarray:
        return np.bincount(self.object_image, minlength=self.images)

    def hits_per_image(self) -> np.ndarray:
        return np.bincount(self.image[self.is_hit], minlength=self.images)

    def false_alarms_per_image(self) -> np.ndarray:
        return np.bincount(self.image[~self.is_hit], minlength=self.images)

    def _of_detections(self, mask: np.ndarray) -> "Matches":
        rows = np.flatnonzero(mask)
        return replace(
            self, image=self.image[rows], label=self.label[rows], score=self.score[rows], is_hit=self.is_hit[rows]
        )


def match_images(
    truths: Sequence[Detections], found: Sequence[Detections], cap: int = 100, sizes: Collection[str] = ()
) -> Matches:
    """Match each image's detections to its objects at IoU 0.5. As in COCO, the `cap` best of each class count.

    A detection of a class that has no object is false, even where no image has one. Otherwise a small sample, which
    lacks most classes, would be spared most false detections. With `sizes`, objects of other sizes are ignored,
    and so are detections of other sizes that find nothing.
    """
    labels, scores, hits, object_labels, checksums = [], [], [], [], []
    for truth, reported in zip(truths, found, strict=True):
        objects = truth.to_dict()
        detections = _ranked(reported, cap)
        is_crowd, is_ignored = _ignored(objects)
        if sizes:
            is_ignored |= ~has_size(objects, sizes)
        is_hit, is_excused = _match(detections, objects, is_crowd, is_ignored)
        if sizes:
            is_excused |= ~is_hit & ~has_size(detections, sizes)
        labels.append(detections["labels"][~is_excused])
        scores.append(detections["scores"][~is_excused])
        hits.append(is_hit[~is_excused])
        object_labels.append(objects["labels"][~is_ignored])
        checksums.append(
            hashlib.blake2b(b"".join(map(np.ndarray.tobytes, detections.values())), digest_size=8).digest()
        )
    images = np.arange(len(truths), dtype=np.int32)
    return Matches(
        image=np.repeat(images, [len(each) for each in labels]),
        label=_joined(labels, np.int32),
        score=_joined(scores, np.float32),
        is_hit=_joined(hits, np.bool_),
        object_image=np.repeat(images, [len(each) for each in object_labels]),
        object_label=_joined(object_labels, np.int32),
        checksum=np.frombuffer(b"".join(checksums), np.int64).copy(),
    )


def has_size(objects: Mapping[str, np.ndarray], sizes: Collection[str]) -> np.ndarray:
    """Which of the objects, as `Detections.to_dict` gives them, are in one of these groups."""
    areas = objects["area"] if "area" in objects else _with_sides(objects["boxes"])[:, 2:].prod(1)
    return np.any([(SIZES[name][0] <= areas) & (areas <= SIZES[name][1]) for name in sizes], 0)


def pooled_ap50(matches: Matches, units: Units = None) -> Figure:
    """COCO's mean precision at 101 recalls, in percent. `units` has each image's unit; by default it is its own.

    The mean jumps whenever the highest recall passes one of the 101, and a jackknife would take each jump for a large
    variance. So in what leaving a unit out changes, the area under the curve stands for the 100 recalls above 0.
    """
    unit_of_image = unit_numbers(units, matches.images)
    per_image = matches.objects_per_image()
    objects = np.bincount(unit_of_image, per_image)
    order = np.argsort(-matches.score, kind="stable")
    is_hit = matches.is_hit[order]
    if not objects.sum():
        return share(np.nan, np.full(len(objects), np.nan), per_image, unit_of_image)
    hits = np.arange(1, is_hit.sum() + 1)
    envelope = np.maximum.accumulate((hits / (np.flatnonzero(is_hit) + 1))[::-1])[::-1]
    value = np.append(envelope, 0)[np.searchsorted(hits / objects.sum(), _RECALLS)].mean()
    sums, peaks = _curves_without_each_unit(is_hit, unit_of_image[matches.image[order]], len(objects))
    others = objects.sum() - objects
    area_changes = sums / np.where(others > 0, others, np.nan) - envelope.sum() / objects.sum()
    changes = (peaks - envelope.max(initial=0) + 100 * area_changes) / len(_RECALLS)
    return share(100 * value, 100 * (value + changes), per_image, unit_of_image)


def recall(matches: Matches, units: Units = None) -> Figure:
    """The percentage of the objects that were found. Pass `matches.above(confidence)`."""
    return rate(matches.hits_per_image(), matches.objects_per_image(), units)


def precision(matches: Matches, units: Units = None) -> Figure:
    """The percentage of the detections that found an object; its `objects` are the detections."""
    hits = matches.hits_per_image()
    return rate(hits, hits + matches.false_alarms_per_image(), units)


def false_alarms(matches: Matches, units: Units = None) -> Figure:
    """The mean number of false detections in an image."""
    return replace(mean_count(matches.false_alarms_per_image(), units), objects=len(matches.object_label))


def _curves_without_each_unit(is_hit: np.ndarray, unit: np.ndarray, units: int) -> tuple[np.ndarray, np.ndarray]:
    """The sum of the interpolated precision at every hit, and its peak, for detections in order of falling score.

    Precision peaks only where a run of hits ends, whichever unit is left out. So the curves have one column a run,
    and each is the whole curve less the running counts of one unit.
    """
    ends = np.flatnonzero(is_hit & ~np.append(is_hit[1:], False))
    if not len(ends):
        return np.zeros(units), np.zeros(units)
    columns = len(ends)
    column = np.repeat(np.arange(columns), np.diff(ends, prepend=-1))
    cells = unit[: len(column)] * columns + column
    hit_cells = np.sort(cells[is_hit[: len(column)]])
    cells = np.sort(cells)
    hits = np.bincount(hit_cells % columns, minlength=columns)
    sums = np.empty(units)
    peaks = np.empty(units)
    step = max(1, _CELLS_AT_ONCE // columns)
    for first in range(0, units, step):
        rows = range(first, min(first + step, units))
        other_hits = hits - _counted(hit_cells, rows, columns)
        other_detections = ends + 1 - _counted(cells, rows, columns).cumsum(1)
        precisions = other_hits.cumsum(1) / np.maximum(other_detections, 1)
        envelopes = np.maximum.accumulate(precisions[:, ::-1], axis=1)[:, ::-1]
        sums[first : rows.stop] = (envelopes * other_hits).sum(1)
        peaks[first : rows.stop] = envelopes[:, 0]
    return sums, peaks


def _counted(cells: np.ndarray, rows: range, columns: int) -> np.ndarray:
    """(rows, columns): how often each cell of these rows is among the sorted `cells`."""
    start, stop = np.searchsorted(cells, [rows.start * columns, rows.stop * columns])
    return np.bincount(cells[start:stop] - rows.start * columns, minlength=len(rows) * columns).reshape(-1, columns)


def _ranked(found: Detections, cap: int) -> dict[str, np.ndarray]:
    """The `cap` best detections of each class, by falling score."""
    columns = {name: getattr(found, name).detach().cpu().numpy() for name in ("boxes", "labels", "scores")}
    order = np.argsort(-columns["scores"], kind="stable")
    if len(order) > cap:
        by_class = np.argsort(columns["labels"][order], kind="stable")
        labels = columns["labels"][order][by_class]
        places = np.arange(len(labels)) - np.searchsorted(labels, labels)
        order = order[np.sort(by_class[places < cap])]
    return {name: column[order] for name, column in columns.items()}


def _ignored(objects: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Which objects are crowds, and which are ignored: the crowds, and single objects marked by a negative area."""
    is_marked = objects.get("iscrowd", np.zeros(len(objects["labels"]), bool))
    is_single = objects.get("area", np.zeros(len(is_marked))) < 0
    return is_marked & ~is_single, is_marked | is_single


def _match(
    detections: dict[str, np.ndarray], objects: dict[str, np.ndarray], is_crowd: np.ndarray, is_ignored: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Which detections found an object, and which an ignored one, by the rules of pycocotools."""
    is_hit = np.zeros(len(detections["labels"]), bool)
    is_excused = is_hit.copy()
    if not len(is_hit) or not len(is_crowd):
        return is_hit, is_excused
    overlaps = coco_iou(_with_sides(detections["boxes"]), _with_sides(objects["boxes"]), is_crowd.astype(np.uint8))
    rows, columns = np.nonzero((overlaps >= MATCH_IOU) & (detections["labels"][:, None] == objects["labels"]))
    # A detection prefers an object that counts, then the larger overlap, then the later object.
    order = np.lexsort((-columns, -overlaps[rows, columns], is_ignored[columns], rows))
    taken: set[int] = set()
    last_matched = -1
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row == last_matched or column in taken:
            continue
        last_matched = row
        is_excused[row] = is_ignored[column]
        is_hit[row] = not is_ignored[column]
        if not is_crowd[column]:
            taken.add(column)
    return is_hit, is_excused


def _with_sides(corners: np.ndarray) -> np.ndarray:
    boxes = corners.astype(float)
    boxes[:, 2:] -= boxes[:, :2]
    return boxes


def _joined(parts: list[np.ndarray], dtype: type) -> np.ndarray:
    return np.concatenate([np.empty(0, dtype), *parts]).astype(dtype)


def _rows_of(image: np.ndarray, images: int, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the `chosen` images in a table that is sorted by `image`, and the new image of each."""
    starts = np.searchsorted(image, np.arange(images + 1, dtype=image.dtype))
    counts = np.diff(starts)[chosen]
    shifts = starts[:-1][chosen] - (np.cumsum(counts) - counts)
    rows = np.arange(counts.sum()) + np.repeat(shifts, counts)
    return rows, np.repeat(np.arange(len(chosen), dtype=np.int32), counts)
