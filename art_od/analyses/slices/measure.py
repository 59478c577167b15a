"""Recall at the confidence, for each class, size and tag."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from art_od.core.detections import Detections
from art_od.core.identity import digest
from art_od.datasets.tags import Tags, values_by_name
from art_od.metrics.estimate import Figure, Units, estimate, interval_of, rate
from art_od.metrics.pooled import SIZES, Matches, match_images
from art_od.results.conditions import tags_of
from art_od.results.detections import RowDetections
from art_od.results.row import Row

MOST_VALUES = 50
"""A tag with more is a name or a measurement, and is not broken down."""

SliceKind = Literal["tag", "picture", "class", "size"]


@dataclass(frozen=True)
class Slice:
    """Some of the objects: those of a class or a size, or those in the images with a tag or a look."""

    kind: SliceKind
    name: str
    value: str

    @property
    def label(self) -> str:
        return f"{self.name}: {self.value}"


class Counts(NamedTuple):
    """For each image."""

    hits: np.ndarray
    objects: np.ndarray

    @classmethod
    def of(cls, matches: Matches) -> "Counts":
        return cls(matches.hits_per_image(), matches.objects_per_image())

    def where(self, is_chosen: np.ndarray) -> "Counts":
        return Counts(self.hits * is_chosen, self.objects * is_chosen)

    def recall(self, units: Units) -> Figure:
        return rate(self.hits, self.objects, units)


class Confident:
    """What was found above a confidence, over all objects and in each size group."""

    def __init__(self, truths: Sequence[Detections], found: Sequence[Detections], confidence: float, cap: int) -> None:
        sure = [each.above(confidence) for each in found]
        self.matches = match_images(truths, sure, cap)
        self.by_size = {size: match_images(truths, sure, cap, [size]) for size in SIZES}

    def by_slice(self, class_names: Sequence[str], image_slices: Mapping[Slice, np.ndarray]) -> dict[Slice, Counts]:
        """Those that have objects: the slices of images, the sizes, and the classes with the most objects first."""
        whole = Counts.of(self.matches)
        counts = {each: whole.where(is_chosen) for each, is_chosen in image_slices.items()}
        counts |= {Slice("size", "size", size): Counts.of(matches) for size, matches in self.by_size.items()}
        labels, objects = np.unique(self.matches.object_label, return_counts=True)
        for label in labels[np.argsort(-objects, kind="stable")].tolist():
            counts[Slice("class", "class", class_names[label])] = Counts.of(self.matches.of_classes([label]))
        return {each: own for each, own in counts.items() if own.objects.any()}


def tag_slices(all_tags: Sequence[Tags]) -> dict[Slice, np.ndarray]:
    """For each value of each tag, which of the images have it."""
    slices: dict[Slice, np.ndarray] = {}
    for name, values in values_by_name(all_tags).items():
        if len(values) <= MOST_VALUES:
            column = np.array([tags.get(name, "") for tags in all_tags], object)
            slices |= {Slice("tag", name, value): column == value for value in values}
    return slices


@dataclass(frozen=True)
class Recall:
    slice: Slice
    objects: int
    value: float
    interval: list[float | None] | None


@dataclass(frozen=True, eq=False)
class RowRecalls:
    row: Row
    clean: dict[Slice, Recall]
    attacked: dict[Slice, Recall]


def row_recalls(rows: Sequence[Row]) -> list[RowRecalls]:
    """Of the scored rows that were given a confidence, or whose images have tags."""
    found = []
    tags = {}
    for row in (each for each in rows if each.is_scored):
        if row.image_set_key not in tags:
            own = tags_of(row).of(row.images.keys)
            tags[row.image_set_key] = (tag_slices(own), digest(own))
        slices, tags_key = tags[row.image_set_key]
        if row.confidence_given or slices:
            clean, attacked = (_recalls(row, slices, tags_key, clean=clean) for clean in (True, False))
            found.append(RowRecalls(row, clean, attacked))
    return found


def _recalls(row: Row, slices: Mapping[Slice, np.ndarray], tags_key: str, *, clean: bool) -> dict[Slice, Recall]:
    def compute() -> list[Recall]:
        confident = Confident(*RowDetections(row).side(clean=clean), row.confidence, row.protocol.max_detections)
        counts = confident.by_slice(row.scored_names, slices)
        figures = {each: own.recall(row.images.units) for each, own in counts.items()}
        return [Recall(each, own.objects, own.value, interval_of(estimate(own))) for each, own in figures.items()]

    key = ("recalls", row.clean_key if clean else row.attacked_key, row.confidence, tags_key)
    return {each.slice: each for each in row.store.cached(key, list[Recall], compute)}
