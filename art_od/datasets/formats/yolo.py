"""The YOLO format of Ultralytics and Roboflow: `data.yaml`, and a text file of rows for each image."""

import os
from pathlib import Path
from typing import Any

import yaml

from art_od.core.errors import UsageError, abridged
from art_od.datasets.base import Dataset
from art_od.datasets.boxes import BoxValidator, Form, Rotated, number
from art_od.datasets.formats import yolo_names
from art_od.datasets.formats.yolo_rows import dataset_of, pair
from art_od.datasets.images import SUFFIXES
from art_od.datasets.reading.files import absolute, files_in, path_parts, read_bytes, unparsable, walk
from art_od.datasets.reading.labels import Classes
from art_od.datasets.reading.layout import unwrapped
from art_od.datasets.reading.splits import choose_split, is_split, kind_of
from art_od.datasets.reading.yaml_files import load_yaml

_YAML = {".yaml", ".yml"}
_NOTHING: tuple[object, ...] = ("", "~", "null", "None", [])


def load(
    path: Path,
    *,
    split: str | None = None,
    images: str | None = None,
    boxes: Form | None = None,
    rotated: Rotated = "refuse",
) -> Dataset:
    """YOLO: `data.yaml` or its folder, or a folder with `classes.txt` or `obj.names`. Rows are boxes or polygons."""
    files, validator = _descriptions(path), BoxValidator("cxcywh", boxes, rotated)
    if not files and yolo_names.recognises(path):
        return yolo_names.load(path, split, images, validator)
    if files and images is not None:
        raise UsageError(f"{files[0]} says where its images are; change that in place of giving images=")
    if len(files) != 1:
        found = abridged([*map(str, files)]) or "none"
        raise UsageError(f"{path}: expected one data.yaml, or label files with a classes.txt, and found {found}")
    file, settings = files[0], _parse(files[0])
    classes = _classes(settings, file)
    entries = {key: entry for key, entry in settings.items() if entry not in _NOTHING}
    entries = {key: entry for key, entry in entries.items() if key == split or _is_split(key, entry, file, settings)}
    if not entries:
        raise UsageError(f"{file}: it names no images; add a line such as 'val: images/val'")
    if split is None and absolute(path).parent == file.parent and path.is_dir():  # The folder of one split.
        split = next((key for key, entry in entries.items() if path.name in path_parts(str(entry))), path.name)
    choice = choose_split(file.parent if file.stem == "data" else file, list(entries), split)

    root = str(settings.get("path", ""))
    try:
        sources = _sources(file, root, entries[choice.split])
    except UsageError as error:
        if not (present := [key for key, entry in entries.items() if _has_images(file, root, entry)]):
            raise
        way_out = f"the splits that exist are {abridged(present)}, so add ,split={present[0]} to the path"
        raise UsageError(f"{error}; {way_out}") from error
    return dataset_of(*pair(sources, file), file, classes, validator, choice, has_keypoints="kpt_shape" in settings)


def _descriptions(path: Path) -> list[Path]:
    if not path.is_dir():
        return [absolute(path)] if path.suffix.lower() in _YAML else []
    above = [absolute(path).parent] if is_split(path.name) and (path / "labels").is_dir() else []
    for folder in (*unwrapped(path), *above):
        files = files_in(folder, _YAML)
        usual = [file for file in files if file.stem.lower() == "data"]
        if found := usual or [file for file in files if _names_classes(file)]:
            return found
    return []


def _names_classes(file: Path) -> bool:
    try:
        return "names" in _parse(file)
    except UsageError:  # If nothing else is found, the folder is refused for this file.
        return False


def _parse(file: Path) -> dict[str, Any]:
    try:
        # This loader leaves every value as text, so that classes called `no`, `on` or `010` keep their names.
        settings = load_yaml(read_bytes(file), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise unparsable(file, "YAML", error) from error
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


def _is_split(key: str, entry: Any, file: Path, settings: dict[str, Any]) -> bool:
    """A key such as `val_night` is one if it leads to images, unlike `val_size`."""
    return is_split(key) or (kind_of(key) is not None and _has_images(file, str(settings.get("path", "")), entry))


def _sources(file: Path, root: str, entry: Any) -> list[Path]:
    sources = [_find(file, root, str(each)) for each in (entry if isinstance(entry, list) else [entry])]
    if all(each.is_dir() and not files_in(each, SUFFIXES) and not walk(each, SUFFIXES) for each in sources):
        raise UsageError(f"{file}: found no images in {sources[0]}")
    return sources


def _has_images(file: Path, root: str, entry: Any) -> bool:
    try:
        return bool(_sources(file, root, entry))
    except UsageError:
        return False


def _find(file: Path, root: str, entry: str) -> Path:
    """The folder or list that a split names. Its leading folders are often another machine's."""
    parts = path_parts(entry)
    here, stated = file.parent, file.parent.joinpath(*path_parts(root))
    tried = [stated.joinpath(*parts), here.joinpath(*parts)]
    tails = path_parts(root)
    tried += [here.joinpath(*tails[start:], *parts) for start in range(1, len(tails))]
    if parts[:1] == ("..",):  # Roboflow writes ../valid/images for a folder beside the file.
        tried.insert(0, stated.joinpath(*parts[1:]))
    if parts and (parts[0] in ("..", "/", here.name) or parts[0].endswith(":")):
        least = 2 if len(parts) > 1 and is_split(parts[-2]) else 1
        tried += [here.joinpath(*parts[start:]) for start in range(1, len(parts) - least + 1)]
    for path in tried:
        if os.path.exists(path):  # noqa: PTH110 (never raises)
            return Path(os.path.normpath(path))
    raise UsageError(f"{file}: cannot find {entry}; looked for {tried[0]}")


load.recognises = lambda path: bool(_descriptions(path)) or yolo_names.recognises(path)  # type: ignore[attr-defined]
