"""The YOLO format of Ultralytics and Roboflow: `data.yaml`, and a text file of rows for each image."""

import functools
import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import yaml

from art_od.core.detections import Detections
from art_od.core.errors import UsageError, abridged, one_line
from art_od.datasets.base import Dataset, DeferredRecord, Record
from art_od.datasets.files import absolute, beginning, files_in, folded, lines, locate, path_parts, read_bytes, walk
from art_od.datasets.images import SUFFIXES, picture_size
from art_od.datasets.layout import unwrapped
from art_od.datasets.objects import Box, Classes, box_of, check_corners, number, to_detections
from art_od.datasets.splits import choose_split, is_split
from art_od.datasets.yaml_files import load_yaml

_YAML = {".yaml", ".yml"}
_NAMES_KEY = re.compile(r"""\bnames["']?\s*:""")
_ROW = re.compile(r"\s*\d[\d.e+]*([ \t]+-?[\d.][\d.e+-]*){4}")
_NOTHING: tuple[object, ...] = ("", "~", "null", "None", [])
_OVERHANG = 0.1


def load(path: Path, *, split: str | None = None) -> Dataset:
    """YOLO: `data.yaml` or its folder, with box or polygon rows."""
    files = _descriptions(path)
    if len(files) != 1:
        raise UsageError(f"{path}: expected one data.yaml, and found {abridged([*map(str, files)]) or 'none'}")
    file, settings = files[0], _parse(files[0])
    classes = _classes(settings, file)
    entries = {key: entry for key, entry in settings.items() if is_split(key) and entry not in _NOTHING}
    if not entries:
        raise UsageError(f"{file}: it names no images; add a line such as 'val: images/val'")
    if split is None and absolute(path).parent == file.parent and path.is_dir():  # The folder of one split.
        split = next((key for key, entry in entries.items() if path.name in path_parts(str(entry))), path.name)
    choice = choose_split(file.parent if file.stem == "data" else file, list(entries), split)

    entry, root = entries[choice.split], str(settings.get("path", ""))
    sources = [_find(file, root, str(each)) for each in (entry if isinstance(entry, list) else [entry])]
    labels, orphans = _pair(sources, file)
    if labels and not any(labels.values()):
        expected = _label_folder(next(iter(labels)).parent)
        raise UsageError(f"{expected}: found no label files for the images of {file}; to do without, use folder:PATH")
    read = functools.partial(_read, classes=classes, has_keypoints="kpt_shape" in settings)
    records: list[Record] = [
        DeferredRecord(functools.partial(read, picture, label), id=_id(picture, file), path=picture)
        for picture, label in labels.items()
    ]
    records += [
        Record(id=_id(label, file), path=label, truth=Detections.empty(), fault=f"{label}: its image is missing")
        for label in orphans
    ]
    dataset = Dataset(records, name=choice.name, class_names=classes.names, class_ids=classes.ids)
    dataset.notes += choice.notes + classes.notes
    if bare := [picture.name for picture, label in labels.items() if label is None]:
        dataset.notes.append(f"images without a label file count as showing no objects: {abridged(bare, 3)}")
    return dataset


def _descriptions(path: Path) -> list[Path]:
    if not path.is_dir():
        return [absolute(path)] if path.suffix.lower() in _YAML else []
    above = [absolute(path).parent] if is_split(path.name) and (path / "labels").is_dir() else []
    for folder in (*unwrapped(path), *above):
        files = files_in(folder, _YAML)
        usual = [file for file in files if file.stem.lower() == "data"]
        if found := usual or [file for file in files if _NAMES_KEY.search(beginning(file))]:
            return found
    return []


def _parse(file: Path) -> dict[str, Any]:
    try:
        # This loader leaves every value as text, so that classes called `no`, `on` or `010` keep their names.
        settings = load_yaml(read_bytes(file), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise UsageError(f"{file}: this is not valid YAML: {one_line(error)}") from error
    if not isinstance(settings, dict):
        raise UsageError(f"{file}: this is not a YOLO data file, with 'names' and 'val'")
    return settings


def _classes(settings: dict[str, Any], file: Path) -> Classes:
    names = settings.get("names")
    named = {str(key): name for key, name in enumerate(names)} if isinstance(names, list) else names
    if not (isinstance(named, dict) and named and all(k.isdecimal() and isinstance(v, str) for k, v in named.items())):
        raise UsageError(f"{file}: 'names' must list the classes, or map their numbers to them")
    if settings.get("nc", "") not in _NOTHING and number(settings["nc"], f"{file}: nc") != len(named):
        raise UsageError(f"{file}: nc is {settings['nc']}, but there are {len(named)} names")
    return Classes(sorted((int(key), name) for key, name in named.items()))


def _find(file: Path, root: str, entry: str) -> Path:
    """The folder or list that a split names. Its leading folders are often another machine's."""
    parts = path_parts(entry)
    here, stated = file.parent, file.parent.joinpath(*path_parts(root))
    tried = [stated.joinpath(*parts), here.joinpath(*parts)]
    if parts[:1] == ("..",):  # Roboflow writes ../valid/images for a folder beside the file.
        tried.insert(0, stated.joinpath(*parts[1:]))
    if parts and (parts[0] in ("..", "/", here.name) or parts[0].endswith(":")):
        least = 2 if len(parts) > 1 and is_split(parts[-2]) else 1
        tried += [here.joinpath(*parts[start:]) for start in range(1, len(parts) - least + 1)]
    for path in tried:
        if os.path.exists(path):  # noqa: PTH110 (never raises)
            return Path(os.path.normpath(path))
    raise UsageError(f"{file}: cannot find {entry}; looked for {tried[0]}")


def _pair(sources: list[Path], file: Path) -> tuple[dict[Path, Path | None], list[Path]]:
    """Each image with its label file, and the label files that have no image."""
    by_folder: dict[Path, list[Path]] = defaultdict(list)
    complete = []
    for source in sources:
        if source.is_dir():
            pictures = walk(source, SUFFIXES)
            complete += [_label_folder(each) for each in {source, *(picture.parent for picture in pictures)}]
        else:
            pictures = locate([line for _, line in lines(source)], [source.parent, file.parent, source.parent.parent])
        for picture in pictures:
            by_folder[picture.parent].append(picture)
    labels: dict[Path, Path | None] = {}
    for folder, pictures in by_folder.items():
        found = files_in(_label_folder(folder), {".txt"})
        exact, stems = {each.stem: each for each in found}, {picture.stem for picture in pictures}
        loose = {folded(each.stem): each for each in found if each.stem not in stems}
        labels |= {picture: exact.get(picture.stem) or loose.get(folded(picture.stem)) for picture in pictures}
    unused = {each for folder in complete for each in files_in(folder, {".txt"})} - set(labels.values())
    return labels, [each for each in unused if _ROW.match(beginning(each, 256))]


def _label_folder(folder: Path) -> Path:
    """The last `images` in the path becomes `labels`; if there is no such folder, labels lie beside the images."""
    parts = folder.parts
    for index in reversed(range(len(parts))):
        if parts[index].lower() == "images":
            (labels,) = locate(["labels"], [Path(*parts[:index])])
            if labels.is_dir():
                return labels.joinpath(*parts[index + 1 :])
            break
    return folder


def _id(picture: Path, file: Path) -> str:
    return str(picture).removeprefix(f"{file.parent}{os.sep}").replace(os.sep, "/")


def _read(picture: Path, label: Path | None, *, classes: Classes, has_keypoints: bool) -> dict[str, Any]:
    size = picture_size(picture)
    rows = ((where, line.split()) for where, line in (lines(label) if label else ()))
    boxes = [_box(words[:5] if has_keypoints else words, size, classes, where) for where, words in rows]
    return {"truth": next(to_detections([boxes])), "size": size}


def _box(words: list[str], size: tuple[int, int], classes: Classes, where: str) -> Box:
    class_id, *values = (number(word, where) for word in words)
    if len(values) < 4 or len(values) % 2:
        raise UsageError(
            f"{where}: a row is a class and then 4 numbers or a polygon's points, not {len(values)} numbers"
        )
    if not class_id.is_integer() or (label := classes.labels.get(str(int(class_id)))) is None:
        raise UsageError(f"{where}: the class {words[0]} is out of range; the data file names {len(classes.labels)}")
    if min(values) < -_OVERHANG or max(values) > 1 + _OVERHANG:
        raise UsageError(f"{where}: coordinates must be shares of the image, from 0 to 1")
    if len(values) == 4:
        x, y, width, height = values
        x1, y1, x2, y2 = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    else:
        x1, y1, x2, y2 = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    check_corners(x1, y1, x2, y2, where)
    return box_of(x1 * size[1], y1 * size[0], x2 * size[1], y2 * size[0], label)


load.recognises = lambda path: bool(_descriptions(path))  # type: ignore[attr-defined]
