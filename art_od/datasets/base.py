"""A data set: records that are read at once, and images that are decoded on demand."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from art_od.core.detections import Detections
from art_od.core.errors import UsageError
from art_od.core.identity import digest
from art_od.datasets.images import picture_size, read_picture


class Sample(NamedTuple):
    id: int | str
    image: Tensor
    """(3, H, W) uint8 RGB."""
    truth: Detections | None


@dataclass(frozen=True, kw_only=True, eq=False)
class Record:
    """One image and what is known of it."""

    id: int | str
    path: Path
    truth: Detections | None = None
    """The annotations, labelled by the data set's class names; `None` if the data set has none."""
    size: tuple[int, int] | None = None
    """The (height, width) that the annotations assume."""


class Dataset(Sequence[Sample]):
    """Images in id order. `class_names[i]` names label `i`, and `class_ids[i]` is its id in COCO result files."""

    def __init__(
        self,
        records: Sequence[Record],
        *,
        name: str,
        class_names: Sequence[str] = (),
        class_ids: Sequence[int | str] | None = None,
    ) -> None:
        if not records:
            raise UsageError(f"{name}: found no images")
        self.records = sorted(records, key=lambda record: _natural_order(record.id))
        self.name, self.class_names = name, tuple(class_names)
        self.class_ids = tuple(range(len(class_names)) if class_ids is None else class_ids)
        self.notes: list[str] = []
        """What the user should know about how the data was read."""
        self._stems = _distinct_stems(self.records)

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> Sample:  # type: ignore[override]
        record = self.records[index]
        return Sample(record.id, self.read(record), record.truth)

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))

    @property
    def annotated(self) -> bool:
        return self.records[0].truth is not None

    def select(self, indices: Sequence[int]) -> Dataset:
        """The same data set with these images only."""
        part = copy.copy(self)
        part.records = [self.records[index] for index in sorted(indices)]
        return part

    def stem(self, record: Record) -> str:
        """A file stem that is safe to write, and that no other image of the data set has."""
        return self._stems[record.id]

    def read(self, record: Record) -> Tensor:
        return read_picture(record.path, record.size)

    def inspect(self, record: Record) -> tuple[tuple[int, int], str]:
        """The image's (height, width) and a digest of its content, raising for what is cheap to find wrong."""
        return picture_size(record.path, record.size), digest(record.path.read_bytes())


def _natural_order(image_id: int | str) -> list[str | int]:
    """The same order for 2 and 10 as for "2" and "10"."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", str(image_id)))]


def _distinct_stems(records: Sequence[Record]) -> dict[int | str, str]:
    stems: dict[int | str, str] = {}
    own, taken = {record.path.stem.casefold() for record in records}, set()
    for record in records:
        if record.id in stems:
            raise UsageError(f"{record.path}: two images have the id {record.id!r}")
        stem, number = record.path.stem, 1
        while stem.casefold() in taken or (number > 1 and stem.casefold() in own):
            number += 1
            stem = f"{record.path.stem}-{number}"
        taken.add(stem.casefold())
        stems[record.id] = stem
    return stems
