"""KITTI's object labels."""

import re
from pathlib import Path

from art_od.core.classes import plain_spelling
from art_od.core.errors import UsageError
from art_od.datasets.base import Dataset
from art_od.datasets.files import beginning, lines
from art_od.datasets.layout import annotation_folders, split_of
from art_od.datasets.objects import check_corners, number
from art_od.datasets.sheets import Marked, Sheet, Sheets, image_sets
from art_od.datasets.splits import kind_of

_ROW = re.compile(r"^[ \t]*[A-Za-z][\w -]*?([ \t]+-?\d[\d.e+-]*){14}", re.MULTILINE)
_NAME_END = re.compile(r"\s+(?=[-+.\d])")
_PROBED = 50


def load(path: Path, *, split: str | None = None, images: str | None = None) -> Dataset:
    """KITTI object labels: `label_2` beside `image_2`, or `labels` beside `images`."""
    if not (folders := _folders(path)):
        raise UsageError(f"{path}: found no KITTI label files here")
    lists = image_sets([*folders])
    if kind_of(split_of(next(iter(folders)))) == "train":  # The test list names other images by the same numbers.
        lists = {name: file for name, file in lists.items() if kind_of(name) != "test"}
    return Sheets(path, folders, read=_read, is_ours=_is_kitti, lists=lists, split=split, images=images).dataset()


def _folders(path: Path) -> dict[Path, list[Path]]:
    return {
        folder: files
        for folder, files in annotation_folders(path, ".txt").items()
        if folder.name.lower() == "label_2" or any(map(_is_kitti, files[:_PROBED]))
    }


def _is_kitti(file: Path) -> bool:
    return bool(_ROW.search(beginning(file, 1024)))


def _read(file: Path) -> Sheet:
    objects = []
    for where, line in lines(file):
        name, *rest = _NAME_END.split(line, maxsplit=1)
        values = [number(word, where) for word in "".join(rest).split()]
        if len(values) not in (14, 15):  # Some tools add a score.
            raise UsageError(f"{where}: a KITTI row is a class and 14 numbers, but this has {len(values)} numbers")
        x1, y1, x2, y2 = values[3:7]
        check_corners(x1, y1, x2, y2, where)
        ignored = plain_spelling(name) == "dontcare"
        objects.append(Marked(x1, y1, x2, y2, None if ignored else name, ignored))
    return Sheet(objects=objects)


load.recognises = lambda path: bool(_folders(path))  # type: ignore[attr-defined]
