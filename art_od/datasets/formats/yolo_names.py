"""YOLO without a `data.yaml`, as Label Studio, CVAT, labelImg and Darknet have it: the classes are lines of a file."""

import re
from collections import defaultdict
from pathlib import Path

from art_od.core.errors import UsageError, abridged
from art_od.datasets.base import Dataset
from art_od.datasets.boxes import BoxValidator
from art_od.datasets.formats.yolo_rows import Labels, dataset_of, has_rows
from art_od.datasets.images import SUFFIXES
from art_od.datasets.reading.annotation_files import key_of
from art_od.datasets.reading.files import absolute, files_in, read_json, read_names, subfolders, walk
from art_od.datasets.reading.finding import Finder
from art_od.datasets.reading.kinds import ANNOTATION_FOLDER
from art_od.datasets.reading.labels import Classes
from art_od.datasets.reading.layout import (
    annotation_folders,
    holds_images,
    image_folders,
    split_of,
    unwrapped,
)
from art_od.datasets.reading.splits import choose_split, is_split

_NAMES_FILE = re.compile(r"classes\.txt|.*\.names|_?darknet\.labels", re.IGNORECASE)
_CVAT_FOLDER = re.compile(r"obj_(.+)_data|obj")


def recognises(path: Path) -> bool:
    root = _root(path)
    return bool(_names_files(root) and _label_folders(root))


def load(path: Path, split: str | None, images: str | None, validator: BoxValidator) -> Dataset:
    root = _root(path)
    folders, by_split = _label_folders(root), defaultdict(list)
    for folder in folders:
        by_split[_split_of(folder)].append(folder)
    choice = choose_split(root, list(by_split), split)
    folder, *others = by_split[choice.split]
    if others:
        raise UsageError(
            f"{path}: it has labels in several folders; keep one: {abridged([*map(str, (folder, *others))])}"
        )
    file = _names_file([absolute(path)] if path.is_file() else _names_files(root), folder)

    files = {key_of(each, folder): each for each in folders[folder]}
    finder = Finder(files, [folder] * (images is None) + image_folders(folder, choice.split, images))
    found = {label: finder.find(key) for key, label in files.items()}
    if not any(found.values()):
        raise UsageError(f"{folder}: found none of these labels' images; say where they are with ,images=FOLDER")
    # A folder that the user names may hold more images than were annotated.
    labels: Labels = {} if images else dict.fromkeys(walk(finder.home, SUFFIXES, is_split))
    labels |= {picture: label for label, own in found.items() for picture in own}
    orphans = [label for label, own in found.items() if not own and has_rows(label)]
    return dataset_of(labels, orphans, file, _classes(file), validator, choice)


def _root(path: Path) -> Path:
    return path if path.is_dir() else absolute(path).parent if _NAMES_FILE.fullmatch(path.name) else path


def _places(root: Path) -> list[Path]:
    """The folders of a data set, down to a split's own labels."""
    places = list(unwrapped(root))
    for _ in range(2):
        places += [each for place in places for each in subfolders(place) if _is_usual(each.name)]
    return list(dict.fromkeys(places))


def _is_usual(name: str) -> bool:
    return bool(holds_images(name) or ANNOTATION_FOLDER.fullmatch(name) or _CVAT_FOLDER.fullmatch(name))


def _names_files(root: Path) -> list[Path]:
    files = (file for place in _places(root) for file in files_in(place, {".txt", ".names", ".labels"}))
    return [file for file in files if _NAMES_FILE.fullmatch(file.name)]


def _label_folders(root: Path) -> dict[Path, list[Path]]:
    """Those with rows; or, if all label files are empty, those."""
    found = {place: files_in(place, {".txt"}) for place in _places(root)}
    found |= annotation_folders(root, ".txt")
    found |= {place: walk(place, {".txt"}) for place in found if _CVAT_FOLDER.fullmatch(place.name)}
    found = {
        folder: [each for each in files if not _NAMES_FILE.fullmatch(each.name)] for folder, files in found.items()
    }
    with_rows = {folder: files for folder, files in found.items() if any(map(has_rows, files))}
    return with_rows or {folder: files for folder, files in found.items() if _has_empty_labels(folder, files)}


def _has_empty_labels(folder: Path, files: list[Path]) -> bool:
    empty = [key_of(file, folder) for file in files if not file.stat().st_size]
    return any(map(Finder(empty, [folder, *image_folders(folder, _split_of(folder), None)]).find, empty))


def _split_of(folder: Path) -> str:
    if match := _CVAT_FOLDER.fullmatch(folder.name):
        return match[1] or ""
    return split_of(folder) or (folder.parent.name if is_split(folder.parent.name) else "")


def _names_file(files: list[Path], folder: Path) -> Path:
    """Each split may have its own."""
    own = [file for file in files if folder.is_relative_to(file.parent)] or files
    if len({tuple(read_names(file)) for file in own}) > 1:
        raise UsageError(
            f"these files name different classes; give one of them as the data: {abridged([*map(str, own)])}"
        )
    return own[0]


def _classes(file: Path) -> Classes:
    """A project in Label Studio may number its classes itself, and then only `notes.json` has those numbers."""
    names, notes = read_names(file), file.with_name("notes.json")
    try:
        numbered = [(int(each["id"]), each["name"].strip()) for each in read_json(notes)["categories"]]
    except (LookupError, TypeError, ValueError, AttributeError):  # There is no such file, or it is not Label Studio's.
        numbered = []
    if [name for _, name in numbered] != names:
        return Classes(enumerate(names))
    if len(dict(numbered)) < len(numbered):
        raise UsageError(f"{notes}: two classes have the same number")
    return Classes(sorted(numbered))
