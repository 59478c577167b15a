"""From a reader's classes and boxes to labels and tensors."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, pairwise

import numpy as np
import torch

from art_od.core.classes import is_placeholder
from art_od.core.detections import Detections
from art_od.datasets.boxes import FARTHEST, Box


class Classes:
    """A data set's classes as it spells them. A name that comes twice is one class, under its first id."""

    def __init__(self, named: Iterable[tuple[int | str, str]]) -> None:
        self.names: list[str] = []
        self.ids: list[int | str] = []
        self.notes: list[str] = []
        self.labels: dict[str, int] = {}
        """The label for each id, which is given as text."""
        by_name: dict[str, int] = {}
        for class_id, name in named:
            fresh = len(self.names)
            label = fresh if is_placeholder(name) else by_name.setdefault(name.strip(), fresh)
            if label == fresh:
                self.names.append(name.strip())
                self.ids.append(class_id)
            else:
                self.notes.append(f"the class {name!r} is merged into {self.names[label]!r}")
            self.labels[str(class_id)] = label

    @classmethod
    def named(cls, names: Iterable[str]) -> "Classes":
        """For formats whose objects name their class in words."""
        classes = cls((name, name) for name in dict.fromkeys(names))
        classes.ids = list(range(len(classes.names)))
        return classes

    def labelled(self, boxes: Iterable[Box]) -> list[tuple[Box, int]]:
        """A region for every class comes once for each. Boxes that no float holds are left out."""
        return [
            (box, label)
            for box in boxes
            if max(map(abs, box[:4])) < FARTHEST
            for label in (range(len(self.names)) if box.name is None else (self.labels[box.name],))
        ]


def to_detections(per_image: Sequence[Sequence[tuple[Box, int]]]) -> Iterator[Detections]:
    """Each image's labelled boxes, converted all at once."""
    rows = (
        (*box[:4], (box.x2 - box.x1) * (box.y2 - box.y1) if box.area is None else box.area, label, box.ignored)
        for box, label in chain.from_iterable(per_image)
    )
    table = np.fromiter(chain.from_iterable(rows), np.float32).reshape(-1, 7)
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
