"""What users may pass to the public functions."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias, TypedDict

from art.attacks.attack import EvasionAttack
from art.defences.preprocessor import Preprocessor

from art_od.core.errors import UsageError
from art_od.datasets.base import Dataset
from art_od.datasets.formats.folder import bundled
from art_od.estimators.adapters.wrap import DetectorLike
from art_od.registry.loading import DataLike, load_dataset

DEFAULT_VICTIM = "hf:facebook/detr-resnet-50"
DEFAULT_ATTACK = "auto"

Victim: TypeAlias = str | DetectorLike
"""A spec, or anything that `as_detector` takes."""
Victims: TypeAlias = Victim | Sequence[Victim]
AttackLike: TypeAlias = str | EvasionAttack | Callable[..., EvasionAttack]
"""A spec, a built attack, or a factory that gets the victim and its `context`."""
Attacks: TypeAlias = AttackLike | Sequence[AttackLike]
Defences: TypeAlias = str | Preprocessor | Sequence[str | Preprocessor]
Data: TypeAlias = Dataset | DataLike | None
"""`None` stands for the photographs that scikit-image bundles."""


class WorkKeywords(TypedDict, total=False):
    """The keywords that say where a run works and keeps its results. `RunOptions` defines each."""

    device: str
    workers: int | None
    ray_address: str | None
    out: str | os.PathLike[str] | None
    debug: bool
    progress: bool


class RunKeywords(WorkKeywords, total=False):
    """All keywords of `RunOptions`, in the form from which editors complete them."""

    defences: Defences
    train_data: Data
    class_map: Mapping[str, str] | None
    classes: str | Sequence[str] | None
    confidence: float | None
    tags: str | os.PathLike[str] | None
    max_detections: int
    limit: int | None
    skip_bad_images: bool
    seed: int
    precision: str
    acceleration: bool
    batch_size: int | None
    save_images: bool


def check_limit(limit: int | None) -> None:
    if limit is not None and limit < 1:
        raise UsageError(f"--limit must be at least 1, not {limit}")


def as_dataset(data: Data, limit: int | None = None) -> Dataset:
    """`data`, or only its first images."""
    check_limit(limit)
    if data is None:
        dataset = bundled()
    elif isinstance(data, Dataset):
        dataset = data
    else:
        dataset = load_dataset(data)
    return dataset if limit is None else dataset.select(range(len(dataset))[:limit])
