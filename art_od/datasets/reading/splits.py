"""Choosing one of the splits that a folder holds."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from art_od.core.errors import UsageError, abridged

_KINDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "trainval": "trainval",
    "minival": "minival",
}
_FOLDER = re.compile(rf"({'|'.join(_KINDS)})([-_ ](set|dev|data|images))?[-_ ]?\d*", re.IGNORECASE)


@dataclass(frozen=True)
class Choice:
    split: str
    name: str
    """The data set's name: the same however its path and split were spelled."""
    notes: list[str]


def is_split(folder_name: str) -> bool:
    return bool(_FOLDER.fullmatch(folder_name))


def kind_of(name: str) -> str | None:
    """Which usual split `name` stands for: `val` for `valid`, `val2017` and `cars_validation`."""
    return next((_KINDS[word] for word in reversed(re.findall("[a-z]+", name.lower())) if word in _KINDS), None)


def choose_split(path: Path, splits: Sequence[str], wanted: str | None) -> Choice:
    """The `wanted` split; by default the only one, or validation, or else test. An empty name means no splits."""
    splits, name = sorted(set(splits)), str(path.resolve())
    listed = abridged([split for split in splits if split], 12)
    if wanted is not None:
        matches = _matching(splits, str(wanted))
        if not matches:
            raise UsageError(f"{path}: there is no split {wanted!r}; it has {listed or 'no splits'}")
    else:
        usual = (_matching(splits, kind) for kind in ("val", "minival", "test"))
        matches = splits if len(splits) == 1 else next(filter(None, usual), [])
    if len(matches) != 1:
        raise UsageError(f"{path}: choose one of its splits by adding ,split=NAME to the path: {listed}")
    (split,) = matches
    if len(splits) == 1:
        only_training = wanted is None and kind_of(split) == "train"
        return Choice(split, name, [f"read the split {split!r}, the only one found"] * only_training)
    note = f"read the split {split!r} (of {listed}); add ,split=NAME to the path for another"
    return Choice(split, f"{name},split={split}", [note] * (wanted is None))


def _matching(splits: Sequence[str], wanted: str) -> list[str]:
    kind = _KINDS.get(wanted.lower())
    same = [split for split in splits if split.lower() == wanted.lower()]
    return same or [split for split in splits if kind and kind_of(split) == kind]


def named_every(name: str, every: int) -> str:
    """The name of a data set of which only some frames are taken."""
    return name if every == 1 else f"{name},every={every}"
