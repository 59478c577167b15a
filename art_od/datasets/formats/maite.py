"""A data set of MAITE's protocol for object detection."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from art_od.core.errors import UsageError
from art_od.core.maite import in_unit_range, names_of, objects_of
from art_od.datasets.base import Dataset
from art_od.datasets.boxes import Rotated
from art_od.datasets.formats import pytorch
from art_od.datasets.tags import Tags, tags_of_fields


def load(
    source: Any, *, class_names: Sequence[str] | Mapping[int, str] | None = None, rotated: Rotated = "refuse"
) -> Dataset:
    name = str(source.metadata["id"])
    class_names = class_names or names_of(source)
    if not class_names:
        raise UsageError(f"{name}: its metadata has no index2label; use art_od.load_dataset(data, class_names=[...])")
    tags = [_tags(source, index) for index in range(len(source))]
    return pytorch.of_items(_Pairs(source), name, class_names, "xyxy", rotated, tags)


def _tags(source: Any, index: int) -> Tags:
    """Only where they can be had without reading every image."""
    if not hasattr(source, "get_metadata"):
        return {}
    return tags_of_fields({name: value for name, value in source.get_metadata(index).items() if name != "id"})


class _Pairs:
    """Its items in torchvision's convention."""

    def __init__(self, source: Any) -> None:
        self._source = source

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, index: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        image, target, *_ = self._source[index]
        return in_unit_range(image), objects_of(target)
