"""COCO's JSON format, as COCO, CVAT, Roboflow and others lay it out."""

import gc
import json
import re
from collections import defaultdict
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, FiniteFloat, TypeAdapter, ValidationError
from pydantic.dataclasses import dataclass

from art_od.core.classes import plain_spelling
from art_od.core.detections import Detections
from art_od.core.errors import UsageError, abridged, one_line
from art_od.datasets.base import Dataset, Record
from art_od.datasets.files import absolute, beginning, locate, read_bytes, subfolders
from art_od.datasets.layout import annotation_folders, base_of, image_folders, split_of
from art_od.datasets.objects import Box, Classes, check_corners, check_in_pixels, to_detections
from art_od.datasets.splits import choose_split, is_split, kind_of

MAX_JSON_BYTES = 2 * 2**30
_USUAL_NAME = re.compile(r"instances_.*|_annotations\.coco", re.IGNORECASE)
_USUAL_KEY = re.compile(r'"(images|annotations)"\s*:\s*\[')
_Id = int | str | FiniteFloat


@dataclass(slots=True)
class _Image:
    id: _Id
    file_name: Any = None
    width: Any = None
    height: Any = None


@dataclass(slots=True)
class _Annotation:
    image_id: _Id
    category_id: _Id
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    area: FiniteFloat | None = None
    iscrowd: bool | None = None


class _Malformed(NamedTuple):
    image_id: Any
    cause: str


class _Category(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)
    id: _Id
    name: str
    supercategory: Any = None


class _File(BaseModel):
    images: list[_Image]
    annotations: list[Any]
    categories: list[_Category]


_read_annotation = TypeAdapter(_Annotation).validator.validate_python
_read_size = TypeAdapter(tuple[int | None, int | None]).validator.validate_python


@contextmanager
def _without_collecting() -> Iterator[None]:
    """A large file makes millions of objects and no cycles, and looking for those would double the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_collecting()
def load(path: Path, *, split: str | None = None, images: str | None = None) -> Dataset:
    """COCO JSON: the file, or a folder that holds it, as COCO, CVAT and Roboflow lay it out."""
    found = _annotation_files(path)
    if not found:
        raise UsageError(f"{path}: found no COCO annotation file here")
    choice = choose_split(path, list(found), split)
    file, *others = found[choice.split]
    if others:
        raise UsageError(f"{path}: give one of these files instead: {abridged([*map(str, (file, *others))])}")
    content = _parse(file)
    classes = _classes(content, file)
    boxes, faults = _sort_annotations(content.annotations, classes, file)
    content.annotations.clear()
    check_in_pixels(boxes.values(), file)

    paths = locate([str(image.file_name) for image in content.images], _image_folders(file, choice.split, images))
    truths = to_detections([boxes.get(str(_plain(image.id)), ()) for image in content.images])
    records: dict[str, Record] = {}
    for image, picture, truth in zip(content.images, paths, truths, strict=True):
        if (key := str(_plain(image.id))) in records:
            raise UsageError(f"{file}: two images have the id {key}")
        size, fault = _size(image, file)
        records[key] = Record(id=_plain(image.id), path=picture, truth=truth, size=size, fault=fault or faults.get(key))
    if not records:
        raise UsageError(f"{file}: it lists no images")
    for key in (boxes.keys() | faults.keys()) - records.keys():
        fault = f"{file}: annotations refer to the image {key}, which is not among its images"
        records[key] = Record(id=key, path=file, truth=Detections.empty(), fault=fault)
    dataset = Dataset(list(records.values()), name=choice.name, class_names=classes.names, class_ids=classes.ids)
    dataset.notes += choice.notes + classes.notes
    return dataset


def _annotation_files(path: Path) -> dict[str, list[Path]]:
    """By split."""
    if not path.is_dir():
        return {_split_of(absolute(path)): [absolute(path)]}
    files = [file for own in annotation_folders(path, ".json").values() for file in own]
    # Captions, keypoints and results may lie beside the files with the usual names.
    usual = [file for file in files if _USUAL_NAME.fullmatch(file.stem)]
    found = defaultdict(list)
    for file in usual or [file for file in files if is_split(file.stem) or _USUAL_KEY.search(beginning(file, 2**20))]:
        found[_split_of(file)].append(file)
    return found


def _split_of(file: Path) -> str:
    own = re.sub("^instances_", "", file.stem, flags=re.IGNORECASE)
    return own if kind_of(own) else split_of(file.parent) or own


def _image_folders(file: Path, split: str, images: str | None) -> list[Path]:
    folders = image_folders(file.parent, split, images)
    if images is None:  # A folder of any name will do, but not another split's, whose images may have the same names.
        folders += [each for each in subfolders(base_of(file.parent)) if not (kind_of(split) and is_split(each.name))]
    return folders


def _parse(file: Path) -> _File:
    try:
        content = json.loads(read_bytes(file, MAX_JSON_BYTES), object_hook=_compact)
        if not isinstance(content, dict):
            raise UsageError(f"{file}: this is not a COCO annotation file, with images, annotations and categories")
        return _File.model_validate(content)
    except UsageError:
        raise
    except ValidationError as error:
        raise UsageError(f"{file}: this is not a COCO annotation file: {_cause(error)}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{file}: this is not UTF-8 text; save it as UTF-8") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file}: this is not valid JSON: {one_line(error)}") from error


def _compact(fields: dict[str, Any]) -> Any:
    """Shrink each annotation as soon as it is parsed, since its outline is most of the file."""
    if "image_id" not in fields or "file_name" in fields:
        return fields
    try:
        annotation = _read_annotation(fields)
    except ValidationError as error:
        return _Malformed(fields["image_id"], _cause(error))
    if isinstance(attributes := fields.get("attributes"), dict) and attributes.get("rotation"):
        return _Malformed(fields["image_id"], "rotated boxes cannot be scored")  # CVAT writes the box before turning.
    return annotation


def _cause(error: ValidationError) -> str:
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc'][:3]))}: {first['msg'].lower()}"


def _plain(identifier: Any) -> Any:
    """Tools that pass through floating point write the id 7 as 7.0."""
    if isinstance(identifier, float):
        return int(identifier) if identifier.is_integer() else str(identifier)
    return identifier


def _classes(content: _File, file: Path) -> Classes:
    names: dict[str, str] = {}
    for category in content.categories:
        known = names.setdefault(str(_plain(category.id)), category.name)
        if plain_spelling(known) != plain_spelling(category.name):
            raise UsageError(f"{file}: the category id {category.id} is both {known!r} and {category.name!r}")
    used = {str(_plain(each.category_id)) for each in content.annotations if isinstance(each, _Annotation)}
    real = (each for each in content.categories if not _is_dummy_parent(each, content.categories, used))
    return Classes((_plain(each.id), each.name) for each in real)


def _is_dummy_parent(category: _Category, categories: list[_Category], used: Container[str]) -> bool:
    """Roboflow adds the project itself as a category above the real ones."""
    return (
        category.supercategory == "none"
        and str(_plain(category.id)) not in used
        and any(other.supercategory == category.name for other in categories)
    )


def _sort_annotations(
    annotations: list[Any], classes: Classes, file: Path
) -> tuple[dict[str, list[Box]], dict[str, str]]:
    """The boxes and the first fault of each image, by its id as text."""
    boxes: dict[str, list[Box]] = defaultdict(list)
    faults: dict[str, str] = {}
    for index, annotation in enumerate(annotations):
        if not isinstance(annotation, _Annotation | _Malformed):
            raise UsageError(f"{file}: annotations.{index} has no image_id")
        key = str(_plain(annotation.image_id))
        try:
            boxes[key].append(_box(annotation, classes, f"annotations.{index}"))
        except UsageError as error:
            faults.setdefault(key, f"{file}: image {key}: {error}")
    return boxes, faults


def _box(annotation: _Annotation | _Malformed, classes: Classes, where: str) -> Box:
    if isinstance(annotation, _Malformed):
        raise UsageError(f"{where}: {annotation.cause}")
    if (label := classes.labels.get(str(_plain(annotation.category_id)))) is None:
        raise UsageError(f"{where}: the category_id {annotation.category_id!r} is not among the categories")
    x, y, width, height = annotation.bbox
    check_corners(x, y, x + width, y + height, where)
    area = annotation.area if annotation.area and annotation.area > 0 else width * height
    return Box(x, y, x + width, y + height, area, label, bool(annotation.iscrowd))


def _size(image: _Image, file: Path) -> tuple[tuple[int, int] | None, str | None]:
    """The recorded size, or else what is wrong with the image's entry."""
    if not isinstance(image.file_name, str) or not image.file_name:
        return None, f"{file}: image {image.id} has no file_name"
    try:
        height, width = _read_size((image.height or None, image.width or None))
    except ValidationError:
        return None, f"{file}: image {image.id}: {image.width!r} by {image.height!r} is not a size in pixels"
    return (height, width) if height and width else None, None


def _recognises(path: Path) -> bool:
    return bool(_annotation_files(path)) if path.is_dir() else path.suffix.lower() == ".json"


load.recognises = _recognises  # type: ignore[attr-defined]
