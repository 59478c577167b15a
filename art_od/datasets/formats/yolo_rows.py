"""YOLO's label files: which image each belongs to, and what its rows say."""

import functools
import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from art_od.core.batching import Size
from art_od.core.detections import Detections
from art_od.core.errors import UsageError, abridged
from art_od.datasets.base import Dataset, DeferredRecord, Record
from art_od.datasets.boxes import FIFTH_NUMBER, Box, BoxValidator, around, corners, number
from art_od.datasets.images import SUFFIXES, Picture
from art_od.datasets.reading.assembly import assemble, records_of
from art_od.datasets.reading.files import files_in, lines, subfolders, walk
from art_od.datasets.reading.finding import Finder
from art_od.datasets.reading.image_annotation import ImageAnnotation
from art_od.datasets.reading.kinds import rough_text
from art_od.datasets.reading.labels import Classes
from art_od.datasets.reading.splits import Choice

Labels = dict[Path, Path | None]
"""Each image with its label file."""

_ROW = re.compile(r"^[ \t]*\d[\d.e+]*([ \t]+-?[\d.][\d.e+-]*){4}", re.MULTILINE)
_OVERHANG = 0.1


def has_rows(file: Path) -> bool:
    return bool(_ROW.search(rough_text(file)))


def pair(sources: list[Path], file: Path) -> tuple[Labels, list[Path]]:
    """For the folders, images and lists of images that `file` names. It also gives the labels that have no image."""
    by_folder: dict[Path, list[Path]] = defaultdict(list)
    complete = set()
    for source in sources:
        if source.is_dir():
            pictures = walk(source, SUFFIXES)
            complete |= {_label_folder(each) for each in {source, *(picture.parent for picture in pictures)}}
        elif source.suffix.lower() in SUFFIXES:
            pictures = [source]
        else:
            names = [line for _, line in lines(source)]
            pictures = list(map(Finder(names, [source.parent, file.parent, source.parent.parent]).path, names))
        for picture in pictures:
            by_folder[picture.parent].append(picture)
    labels: Labels = {}
    for folder, pictures in by_folder.items():
        found = files_in(_label_folder(folder), {".txt"})
        finder = Finder((each.stem for each in found), [folder], nested=False)
        own = {picture: label for label in found for picture in finder.find(label.stem)}
        by_stem = {each.stem: each for each in found}  # For an image that is listed and missing.
        labels |= {picture: own.get(picture) or by_stem.get(picture.stem) for picture in pictures}
    unused = {each for folder in complete for each in files_in(folder, {".txt"})} - set(labels.values())
    return labels, list(filter(has_rows, unused))


def dataset_of(
    labels: Labels,
    orphans: list[Path],
    file: Path,
    classes: Classes,
    validator: BoxValidator,
    choice: Choice,
    *,
    has_keypoints: bool = False,
) -> Dataset:
    """`file` is the one that names the classes."""
    if labels and not any(labels.values()):
        expected = _label_folder(next(iter(labels)).parent)
        raise UsageError(f"{expected}: found no label files for the images of {file}; to do without, use folder:PATH")
    read = functools.partial(_read, classes=classes, validator=validator, has_keypoints=has_keypoints)
    records: list[Record] = [
        DeferredRecord(functools.partial(read, picture, label), id=_id(picture, file), path=picture)
        for picture, label in labels.items()
    ]
    records += [
        Record(id=_id(label, file), path=label, truth=Detections.empty(), fault=f"{label}: its image is missing")
        for label in orphans
    ]
    bare = [picture.name for picture, label in labels.items() if label is None]
    notes = [f"images without a label file count as showing no objects: {abridged(bare, 3)}"] * bool(bare)
    return assemble(records, classes, validator, name=choice.name, source=file, notes=choice.notes + notes)


def _label_folder(folder: Path) -> Path:
    """The last `images` in the path becomes `labels`; if there is no such folder, labels lie beside the images."""
    parts = folder.parts
    for index in reversed(range(len(parts))):
        if parts[index].lower() == "images":
            beside = [each for each in subfolders(Path(*parts[:index])) if each.name.lower() == "labels"]
            return beside[-1].joinpath(*parts[index + 1 :]) if beside else folder
    return folder


def _id(picture: Path, file: Path) -> str:
    return str(picture).removeprefix(f"{file.parent}{os.sep}").replace(os.sep, "/")


def _read(
    picture: Path, label: Path | None, *, classes: Classes, validator: BoxValidator, has_keypoints: bool
) -> dict[str, Any]:
    size = Picture(picture).size()
    rows = ((where, line.split()) for where, line in (lines(label) if label else ()))
    boxes = [_box(words[:5] if has_keypoints else words, size, classes, validator, where) for where, words in rows]
    (record,) = records_of([ImageAnnotation(id="", path=picture, where=label, boxes=boxes)], classes, validator)
    return {"truth": record.truth, "size": size, "fault": record.fault}


def _ends_in_keypoints(values: list[float]) -> bool:
    """Whether a box is followed by triples of x, y and visibility (0, 1 or 2), which no polygon would look like."""
    rest, flags = values[4:], set(values[6::3])
    if not rest or len(rest) % 3 or not flags <= {0, 1, 2}:
        return False
    return len(values) % 2 == 1 or 2 in flags or not any(rest)


def _box(words: list[str], size: Size, classes: Classes, validator: BoxValidator, where: str) -> Box:
    class_id, *values = (number(word, where) for word in words)
    if _ends_in_keypoints(values):
        values = values[:4]
    if len(values) < 4 or len(values) % 2:
        why = f"; {FIFTH_NUMBER}" * (len(values) == 5)
        raise UsageError(
            f"{where}: a row is a class and then 4 numbers or a polygon's points, not {len(values)} numbers{why}"
        )
    if not class_id.is_integer() or (name := str(int(class_id))) not in classes.labels:
        raise UsageError(f"{where}: the class {words[0]} is out of range; the data names {len(classes.labels)}")
    if min(values) < -_OVERHANG or max(values) > 1 + _OVERHANG:
        raise UsageError(f"{where}: coordinates must be shares of the image, from 0 to 1")
    if len(values) > 4:
        return around([(x * size[1], y * size[0]) for x, y in zip(values[::2], values[1::2], strict=True)], name)
    x1, y1, x2, y2 = corners(values, validator.form)
    return Box(x1 * size[1], y1 * size[0], x2 * size[1], y2 * size[0], name)
