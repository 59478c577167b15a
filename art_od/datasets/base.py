"""A data set: records that are read at once, and images that are decoded on demand."""

from __future__ import annotations

import contextlib
import copy
import functools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from art_od.core.detections import Detections
from art_od.core.errors import UsageError
from art_od.datasets.boxes import BoxValidator, Sized, check_inside
from art_od.datasets.images import Picture, Source
from art_od.datasets.reading.files import folded

_LONGEST_STEM = 200  # Bytes: file systems allow 255, and a number and a suffix must fit too.
_CHECKED_IMAGES = 300


class Sample(NamedTuple):
    id: int | str
    image: Tensor
    """(3, H, W) uint8 RGB."""
    truth: Detections | None


class Moment(NamedTuple):
    """Where a frame lies in its clip."""

    clip: str
    number: int
    rate: float | None = None
    """Frame numbers a second, from this frame to the next that is taken."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Record:
    """One image and what is known of it.

    Args:
        id: Unique in its data set.
        path: The image file.
        truth=None: The annotations, labelled by the data set's class names; `None` if the data set has none.
        size=None: The (height, width) that the annotations assume.
        fault=None: What is wrong with this image's annotations, naming the file. It is raised only when the image is
            used.
        source=None: Its pixels, if `path` only names them, as for a frame of a video.
        moment=None: For a frame, where it lies in its clip.
        tracks=(): For a frame, the id of the object in each box of `truth`.
        tags=None: What else is known of it, as text by name, such as `{"time": "night"}`.

    Example:
        truth = Detections.from_dict({"boxes": [[8, 8, 40, 40]], "labels": [0]})
        record = Record(id=1, path=Path("street.jpg"), truth=truth)
    """

    id: int | str
    path: Path
    truth: Detections | None = None
    size: tuple[int, int] | None = None
    fault: str | None = None
    source: Source | None = field(default=None, repr=False)
    moment: Moment | None = None
    tracks: tuple[str | None, ...] = ()
    tags: Mapping[str, str] | None = None
    _as_spelled: Record | None = field(default=None, init=False, repr=False)
    """The record before classes were merged."""


class DeferredRecord(Record):
    """A record whose `truth` and `size` take the image to work out, so `describe` gives them on first use."""

    def __init__(self, describe: Callable[[], dict[str, Any]] = dict, **known: Any) -> None:
        vars(self).update(known, _describe=describe)

    @functools.cached_property
    def _described(self) -> dict[str, Any]:
        try:
            return vars(self)["_describe"]()
        except UsageError as error:
            return {"truth": Detections.empty(), "fault": str(error)}

    @functools.cached_property
    def truth(self) -> Detections | None:
        return self._described.get("truth")

    @functools.cached_property
    def size(self) -> tuple[int, int] | None:
        return self._described.get("size")

    @functools.cached_property
    def fault(self) -> str | None:
        return self._described.get("fault")


class Dataset(Sequence[Sample]):
    """Images in id order.

    Args:
        records: One for each image.
        name: What rows call it.
        class_names=(): `class_names[i]` names label `i`.
        class_ids=None: `class_ids[i]` is its id in COCO result files; by default `i`.

    Example:
        first = Dataset(data.records[:1], name="first", class_names=data.class_names)
        image_id, image, truth = first[0]
    """

    _validator: BoxValidator | None = BoxValidator()
    """`None` once its boxes have been checked."""
    spellings: tuple[tuple[str, ...], tuple[int | str, ...]] | None = None
    """The names and ids of the classes before some were merged."""
    _merge_notes: Sequence[str] = ()
    annotation_path: str | None = None
    """The file or folder of its annotations."""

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
        self.records = sorted(records, key=lambda record: natural_order(record.id))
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

    @property
    def whole_size(self) -> int:
        """The number of images before any `select`."""
        return len(self._stems)

    def select(self, indices: Sequence[int]) -> Dataset:
        """The same data set with these images only."""
        part = copy.copy(self)
        part.records = [self.records[index] for index in sorted(indices)]
        return part

    def stem(self, record: Record) -> str:
        """A file stem that is safe to write, and that no other image of the data set has."""
        return self._stems[record.id]

    def read(self, record: Record) -> Tensor:
        raise_fault(record)
        image = source_of(record).read(record.size)
        check_boxes(record, image.shape[1:])
        return image

    def inspect(self, record: Record) -> tuple[tuple[int, int], str]:
        """The image's (height, width) and a digest of its content, raising for what is cheap to find wrong."""
        raise_fault(record)
        size = source_of(record).size(record.size)
        check_boxes(record, size)
        return size, source_of(record).content()


def source_of(record: Record) -> Source:
    return record.source or Picture(record.path)


def spread(items: Sequence[Any]) -> Sequence[Any]:
    """As many as it takes to check them all."""
    return items[:: len(items) // _CHECKED_IMAGES + 1]


def box_notes(dataset: Dataset, source: object) -> list[str]:
    """The validator's notes on its boxes, unless it has them already. This raises if they cannot be believed."""
    if dataset._validator is None:
        return []
    images: list[Sized] = []
    for record in spread(dataset.records):
        with contextlib.suppress(UsageError):  # The fault of one image is raised when that is used.
            if record.truth:
                images.append((record.truth.boxes.cpu().numpy(), record.size or source_of(record).size()))
    return dataset._validator.notes(images, source)


def content_keys(contents: Iterable[str]) -> frozenset[str]:
    """Digests from `Dataset.inspect`, in the short form in which trained things note their images."""
    return frozenset(content[:12] for content in contents)


def content_keys_of(dataset: Dataset) -> frozenset[str]:
    return content_keys(dataset.inspect(record)[1] for record in dataset.records)


def raise_fault(record: Record) -> None:
    if record.fault is not None:
        raise UsageError(record.fault)


def check_boxes(record: Record, size: Sequence[int]) -> None:
    check_inside([] if record.truth is None else record.truth.boxes.tolist(), size, record.path)


def natural_order(image_id: int | str) -> tuple[list[str | int], str]:
    """The same order for 2 and 10 as for "2" and "10"."""
    parts = re.split(r"([0-9]{1,100})", str(image_id))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(image_id)


def _distinct_stems(records: Sequence[Record]) -> dict[int | str, str]:
    stems: dict[int | str, str] = {}
    wanted = [record.path.stem.encode(errors="replace")[:_LONGEST_STEM].decode(errors="ignore") for record in records]
    own = set(map(folded, wanted))
    uses: dict[str, int] = {}
    for record, stem in zip(records, wanted, strict=True):
        if record.id in stems:
            raise UsageError(f"{record.path}: two images have the id {record.id!r}")
        key = folded(stem)
        number = uses.get(key, 0) + 1
        while number > 1 and f"{key}-{number}" in own:
            number += 1
        uses[key] = number
        stems[record.id] = stem if number == 1 else f"{stem}-{number}"
    return stems
