"""KITTI's object labels."""

import functools
import re
from itertools import islice
from pathlib import Path

from art_od.core.classes import plain_spelling
from art_od.core.errors import UsageError
from art_od.datasets.base import Dataset
from art_od.datasets.boxes import BoxValidator, Form, Rotated, number
from art_od.datasets.reading.annotation_files import AnnotationFiles, image_sets
from art_od.datasets.reading.files import lines
from art_od.datasets.reading.image_annotation import ImageAnnotation
from art_od.datasets.reading.kinds import rough_text
from art_od.datasets.reading.layout import annotation_folders, split_of
from art_od.datasets.reading.splits import kind_of

_ROW = re.compile(r"^[ \t]*[A-Za-z][\w -]{0,100}?([ \t]+-?\d[\d.e+-]*){14}", re.MULTILINE)
_NAME_END = re.compile(r"\s+(?=[-+.\d])")
_PROBED = 50


def load(
    path: Path,
    *,
    split: str | None = None,
    images: str | None = None,
    boxes: Form | None = None,
    rotated: Rotated = "refuse",
) -> Dataset:
    """KITTI object labels: `label_2` beside `image_2`, or `labels` beside `images`."""
    if not (folders := _folders(path)):
        raise UsageError(f"{path}: found no KITTI label files here")
    lists = image_sets([*folders])
    if kind_of(split_of(next(iter(folders)))) == "train":  # The test list names other images by the same numbers.
        lists = {name: file for name, file in lists.items() if kind_of(name) != "test"}
    validator = BoxValidator("xyxy", boxes, rotated)
    read = functools.partial(_read, validator=validator)
    found = AnnotationFiles(path, folders, read=read, is_ours=_is_kitti, lists=lists, split=split, images=images)
    return found.dataset(validator)


def _folders(path: Path) -> dict[Path, list[Path]]:
    return {
        folder: files
        for folder, files in annotation_folders(path, ".txt").items()
        if folder.name.lower() == "label_2"
        or any(map(_ROW.search, islice(filter(None, map(rough_text, files)), _PROBED)))
    }


def _is_kitti(file: Path) -> bool:
    return bool(_ROW.search(rough_text(file)))


def _read(file: Path, validator: BoxValidator) -> ImageAnnotation:
    boxes = []
    for where, line in lines(file):
        name, *rest = _NAME_END.split(line, maxsplit=1)
        values = [number(word, where) for word in "".join(rest).split()]
        if len(values) not in (14, 15):  # Some tools add a score.
            raise UsageError(f"{where}: a KITTI row is a class and 14 numbers, but this has {len(values)} numbers")
        ignored = plain_spelling(name) == "dontcare"
        boxes.append(validator.box(values[3:7], None if ignored else name, ignored))
    return ImageAnnotation(id="", path=Path(), boxes=boxes)


load.recognises = lambda path: bool(_folders(path))  # type: ignore[attr-defined]
