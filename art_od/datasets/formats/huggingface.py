"""Hugging Face data sets with an `objects` column: as an object, saved to disk, in Parquet, or as an image folder."""

import functools
import glob
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from art_od.core.errors import UsageError, abridged, import_extra, one_line
from art_od.datasets.base import Dataset
from art_od.datasets.boxes import Form, Rotated
from art_od.datasets.formats.huggingface_objects import CLASS_KEYS, Names, Row, dataset_of
from art_od.datasets.images import SUFFIXES, Picture
from art_od.datasets.reading.files import absolute, files_in, lines, subfolders, walk
from art_od.datasets.reading.finding import Finder
from art_od.datasets.reading.image_annotation import ImageAnnotation
from art_od.datasets.reading.kinds import has_key
from art_od.datasets.reading.layout import unwrapped
from art_od.datasets.reading.splits import Choice, choose_split, is_split, kind_of

_METADATA = "metadata.jsonl"


def is_object(source: Any) -> bool:
    """One whose items are made by a transform is left to the reader of torch data sets."""
    kinds = {(each.__module__.partition(".")[0], each.__name__) for each in type(source).__mro__}
    return (
        bool(kinds & {("datasets", "Dataset"), ("datasets", "DatasetDict")})
        and getattr(source, "_format_type", None) != "custom"
    )


def load(
    source: Any,
    *,
    split: str | None = None,
    boxes: Form | None = None,
    class_names: Names = None,
    rotated: Rotated = "refuse",
) -> Dataset:
    """Hugging Face `datasets` with an `objects` column. `class_names` lists them, or is a file with one a line."""
    if isinstance(source, Path):
        if not (splits := _stored(source)):
            raise UsageError(f"{source}: found no saved data set, Parquet files or {_METADATA} here")
        choice = choose_split(source, list(splits), split)
        files = splits[choice.split]
        rows, names = (
            (list(_of_folder(files[0])), None) if files[0].name == _METADATA else _of_table(_opened(files), choice.name)
        )
    else:
        tables = source if isinstance(source, Mapping) else {"": source}
        choice = choose_split(Path(type(source).__name__), list(tables), split)
        choice = Choice(choice.split, Path(choice.name).name, choice.notes)
        rows, names = _of_table(tables[choice.split], choice.name)
    return dataset_of(rows, class_names or names, boxes, rotated, choice)


def _stored(path: Path) -> dict[str, list[Path]]:
    """By split: a folder that `save_to_disk` wrote, Parquet files, or the metadata of an image folder."""
    found: dict[str, list[Path]] = defaultdict(list)
    if not path.is_dir():
        return {"": [absolute(path)]} if path.suffix.lower() == ".parquet" or path.name == _METADATA else {}
    for root in unwrapped(path):
        is_dict = (root / "dataset_dict.json").is_file()
        inner = [each for each in subfolders(root) if is_dict or is_split(each.name) or each.name == "data"]
        for folder in (root, *inner, *(each for own in inner for each in subfolders(own) if is_split(each.name))):
            split = "" if folder == root or folder.name == "data" else folder.name
            if (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file():
                found[split].append(folder)
            elif has_key(folder / _METADATA, "objects"):
                found[split].append(folder / _METADATA)
            elif (tables := files_in(folder, {".parquet"})) and not walk(
                root, SUFFIXES
            ):  # Or they only describe those.
                for file in tables:
                    own = re.sub(r"-\d+-of-\d+.*", "", file.stem)
                    found[own if kind_of(own) else split].append(file)
        if found:
            break
    return found


def _opened(files: list[Path]) -> Any:
    library = import_extra("datasets", extra="datasets")
    try:
        if files[0].is_dir():
            return library.load_from_disk(str(files[0]))
        return library.Dataset.from_parquet([glob.escape(str(each)) for each in files])
    except Exception as error:  # Its errors share no base.
        raise UsageError(f"{files[0]}: cannot read this data set: {one_line(error.__cause__ or error)}") from error


def _of_table(table: Any, name: str) -> tuple[list[Row], Sequence[str] | None]:
    library, features = import_extra("datasets", extra="datasets"), table.features
    pictures = [key for key, feature in features.items() if isinstance(feature, library.Image)]
    if "objects" not in features or ("image" not in pictures and len(pictures) != 1):
        raise UsageError(f"{name}: it needs a column of images and one called objects, and has {abridged([*features])}")
    column, table = "image" if "image" in pictures else pictures[0], table.with_format(None)
    undecoded = table.select_columns(column).cast_column(column, library.Image(decode=False))
    facts = table.select_columns(
        [key for key in ("objects", "image_id", "width", "height") if key in features]
    ).to_list()
    ids = [each.get("image_id") for each in facts]
    has_ids, rows = len(set(ids) - {None}) == len(ids), []
    for index, each in enumerate(facts):
        path, key = Path(name, str(index)), ids[index] if has_ids else index
        size = (round(each["height"]), round(each["width"])) if each.get("height") and each.get("width") else None
        source = Picture(path, functools.partial(_content, undecoded, column, index))
        annotation = ImageAnnotation(id=key, path=path, where=f"{name}[{index}]", size=size, source=source)
        rows.append((annotation, each["objects"]))
    fields = _inner(features["objects"])
    fields = fields if isinstance(fields, Mapping) else {}
    return rows, next(filter(None, (getattr(_inner(fields.get(key)), "names", None) for key in CLASS_KEYS)), None)


def _inner(feature: Any) -> Any:
    """What a list holds."""
    return feature[0] if isinstance(feature, list) else getattr(feature, "feature", feature)


def _content(table: Any, column: str, index: int) -> bytes:
    image = table[index][column] or {}
    return image.get("bytes") or Path(image.get("path") or "").read_bytes()


def _of_folder(file: Path) -> Iterator[Row]:
    entries = {}
    for where, line in lines(file):
        try:
            entry = json.loads(line)
            entries[where] = str(entry["file_name"]), entry["objects"]
        except (ValueError, RecursionError, LookupError, TypeError) as error:
            raise UsageError(f"{where}: this is not JSON with file_name and objects: {one_line(error)}") from error
    finder = Finder((name for name, _ in entries.values()), [file.parent])
    for where, (name, objects) in entries.items():
        yield ImageAnnotation(id=name, path=finder.path(name), where=where), objects


load.recognises = lambda path: bool(_stored(path))  # type: ignore[attr-defined]
