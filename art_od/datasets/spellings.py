"""Classes whose names differ only in spelling are one, unless the detector tells them apart too."""

import copy
import functools
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from art_od.core.classes import is_placeholder, plain_spelling
from art_od.core.detections import Detections
from art_od.datasets.base import Dataset, DeferredRecord, Record

D = TypeVar("D", bound=Dataset)


def merged(data: D, *known: Iterable[str]) -> D:
    """`data` with such classes under the first name and id. Those of which one list of `known` names has
    several spellings stay apart.
    """
    names, ids = data.spellings or (data.class_names, data.class_ids)
    apart = {plain for own in known for plain, count in Counter(map(plain_spelling, set(own))).items() if count > 1}
    keys = [
        label if is_placeholder(name) or plain_spelling(name) in apart else plain_spelling(name)
        for label, name in enumerate(names)
    ]
    first = {key: label for label, key in reversed(list(enumerate(keys)))}
    if len(first) == len(names) and not data.spellings:
        return data
    kept, result = {label: place for place, label in enumerate(sorted(first.values()))}, copy.copy(data)
    table = torch.tensor([kept[first[key]] for key in keys])
    result.class_names, result.class_ids = tuple(names[label] for label in kept), tuple(ids[label] for label in kept)
    result.records = [_relabelled(record._as_spelled or record, table) for record in data.records]
    notes = [f"the class {name!r} is merged into {names[first[key]]!r}" for name, key in zip(names, keys, strict=True)]
    result.notes = [note for note in data.notes if note not in data._merge_notes]
    result._merge_notes = [note for label, note in enumerate(notes) if label not in kept]
    result.notes, result.spellings = result.notes + result._merge_notes, (names, ids)
    return result


def as_spelled(data: Dataset, record: Record) -> tuple[Detections | None, tuple[str, ...]]:
    """A record's annotations before any merging, and the names of their labels."""
    if record._as_spelled and data.spellings:
        return record._as_spelled.truth, data.spellings[0]
    return record.truth, data.class_names


def _relabelled(record: Record, table: Tensor) -> Record:
    known = {name: getattr(record, name) for name in ("id", "path", "source", "moment", "tracks", "tags")}
    return DeferredRecord(functools.partial(_described, record, table), **known, _as_spelled=record)


def _described(record: Record, table: Tensor) -> dict[str, Any]:
    truth = record.truth if record.truth is None else replace(record.truth, labels=table[record.truth.labels])
    return {"truth": truth, "size": record.size, "fault": record.fault}
