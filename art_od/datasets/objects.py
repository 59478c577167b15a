"""From the classes and boxes that any reader finds to labels and tensors."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from art_od.core.classes import is_placeholder, plain_spelling
from art_od.core.detections import Detections
from art_od.core.errors import UsageError

_FARTHEST = 1e9


class Box(NamedTuple):
    x1: float
    y1: float
    x2: float
    y2: float
    area: float
    label: int
    ignored: bool


class Classes:
    """A data set's classes. Names that differ only in spelling become one class, under the first name and id."""

    def __init__(self, named: Iterable[tuple[int | str, str]]) -> None:
        self.names: list[str] = []
        self.ids: list[int | str] = []
        self.notes: list[str] = []
        self.labels: dict[str, int] = {}
        """The label for each id, which is given as text."""
        by_spelling: dict[str, int] = {}
        for class_id, name in named:
            fresh = len(self.names)
            label = fresh if is_placeholder(name) else by_spelling.setdefault(plain_spelling(name), fresh)
            if label == fresh:
                self.names.append(name.strip())
                self.ids.append(class_id)
            else:
                self.notes.append(f"the class {name!r} is merged into {self.names[label]!r}")
            self.labels[str(class_id)] = label


def number(text: Any, where: str) -> float:
    try:
        value = float(text)
    except (TypeError, ValueError):
        value = math.nan
    if not math.isfinite(value):
        raise UsageError(f"{where}: {str(text)[:40]!r} is not a number")
    return value


def check_corners(x1: float, y1: float, x2: float, y2: float, where: str) -> None:
    if not (-_FARTHEST < x1 <= x2 < _FARTHEST and -_FARTHEST < y1 <= y2 < _FARTHEST):
        raise UsageError(f"{where}: the box from ({x1:g}, {y1:g}) to ({x2:g}, {y2:g}) has a negative or absurd size")


def box_of(x1: float, y1: float, x2: float, y2: float, label: int, ignored: bool = False) -> Box:
    return Box(x1, y1, x2, y2, (x2 - x1) * (y2 - y1), label, ignored)


def check_in_pixels(per_image: Iterable[Sequence[Sequence[float]]], source: Path | str) -> None:
    """Refuse corners that are shares of the image, which would score zero with no sign of the cause."""
    fractional = False
    for box in chain.from_iterable(per_image):
        if max(box[:4]) > 1:
            return
        fractional |= any(corner % 1 for corner in box[:4])
    if fractional:
        raise UsageError(
            f"{source}: every box lies within the first pixel; give them in pixels, not shares of the image"
        )


def to_detections(per_image: Sequence[Sequence[Box]]) -> Iterator[Detections]:
    """Each image's boxes, converted all at once."""
    values = chain.from_iterable(chain.from_iterable(per_image))
    table = np.fromiter(values, np.float32).reshape(-1, len(Box._fields))
    columns: dict[str, np.ndarray] = {
        "boxes": table[:, :4].copy(),
        "area": table[:, 4].copy(),
        "labels": table[:, 5].astype(np.int64),
        "iscrowd": table[:, 6].astype(bool),
        "scores": np.ones(len(table), np.float32),
    }
    for start, end in pairwise(accumulate(map(len, per_image), initial=0)):
        # Sliced in NumPy, because a slice of a tensor takes the whole tensor along when it is sent to a worker.
        yield Detections(**{name: torch.from_numpy(column[start:end]) for name, column in columns.items()})
