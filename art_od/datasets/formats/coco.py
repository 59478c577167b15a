"""COCO's JSON format, as COCO, CVAT, Roboflow and others lay it out."""

import gc
import re
from collections import defaultdict
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, FiniteFloat, TypeAdapter, ValidationError
from pydantic.dataclasses import dataclass

from art_od.core.classes import plain_spelling
from art_od.core.errors import UsageError, abridged
from art_od.datasets.base import Dataset
from art_od.datasets.boxes import FIFTH_NUMBER, Box, BoxValidator, Form, Rotated, turned
from art_od.datasets.formats.labelme import is_labelme
from art_od.datasets.reading.assembly import ImageAnnotation, assemble, records_of
from art_od.datasets.reading.files import absolute, beginning, first_problem, read_json, subfolders
from art_od.datasets.reading.finding import Finder
from art_od.datasets.reading.labels import Classes
from art_od.datasets.reading.layout import annotation_folders, base_of, image_folders, split_of
from art_od.datasets.reading.splits import choose_split, is_split, kind_of

MAX_JSON_BYTES = 2 * 2**30
_USUAL_NAME = re.compile(r"instances_.*|_annotations\.coco", re.IGNORECASE)
_USUAL_LIST = re.compile(r'"(images|annotations)"\s*:\s*\[')
_USUAL_KEY = re.compile(r'"(image_id|category_id|categories|coco_url)"\s*:')
_PROBED_BYTES = 2**20
_Id = int | str | FiniteFloat


@dataclass(slots=True)
class _Image:
    id: _Id
    file_name: Any = None
    width: Any = None
    height: Any = None
    neg_category_ids: Any = None
    not_exhaustive_category_ids: Any = None


@dataclass(slots=True)
class _Annotation:
    image_id: _Id
    category_id: _Id
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    area: FiniteFloat | None = None
    iscrowd: bool | None = None
    rotation: FiniteFloat | None = None


class _Malformed(NamedTuple):
    image_id: Any
    cause: str


class _Other(NamedTuple):
    """An annotation for another of COCO's tasks."""

    kind: str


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
def load(
    path: Path,
    *,
    split: str | None = None,
    images: str | None = None,
    boxes: Form | None = None,
    rotated: Rotated = "refuse",
) -> Dataset:
    """COCO JSON: the file, or a folder that holds it, as COCO, CVAT and Roboflow lay it out."""
    found = _annotation_files(path)
    if not found:
        raise UsageError(f"{path}: found no COCO annotation file here")
    choice = choose_split(path, list(found), split)
    file, *others = found[choice.split]
    if others:
        raise UsageError(f"{path}: give one of these files instead: {abridged([*map(str, (file, *others))])}")
    content, validator = _parse(file), BoxValidator("xywh", boxes, rotated)
    classes = _classes(content, file)
    drawn, faults = _sort_annotations(content.annotations, classes, validator, file)
    content.annotations.clear()

    finder = Finder((str(each.file_name) for each in content.images), _image_folders(file, choice.split, images))
    entries: dict[str, ImageAnnotation] = {}
    for image in content.images:
        if (key := str(_plain(image.id))) in entries:
            raise UsageError(f"{file}: two images have the id {key}")
        where = f"{file}: image {key}"
        entry = ImageAnnotation(
            id=_plain(image.id), path=file, where=where, boxes=drawn.pop(key, []), fault=faults.get(key)
        )
        try:
            entry.path, entry.size = _path(image, finder), _size(image)
        except UsageError as error:
            entry.fault = f"{where}: {error}"
        entries[key] = entry
    if not entries:
        raise UsageError(f"{file}: it lists no images")
    for key in (drawn.keys() | faults.keys()) - entries.keys():
        fault = f"{file}: annotations refer to the image {key}, which is not among its images"
        entries[key] = ImageAnnotation(id=key, path=file, fault=fault)
    records = records_of(list(entries.values()), classes, validator)
    return assemble(records, classes, validator, name=choice.name, source=file, notes=choice.notes)


def _annotation_files(path: Path) -> dict[str, list[Path]]:
    """By split."""
    if not path.is_dir():
        return {_split_of(absolute(path)): [absolute(path)]}
    files = [file for own in annotation_folders(path, ".json").values() for file in own]
    # Captions, keypoints and results may lie beside the files with the usual names.
    usual = [file for file in files if _USUAL_NAME.fullmatch(file.stem)]
    others = [] if usual else list(filter(_is_coco, files))
    found = defaultdict(list)
    # A split's file that is damaged must not let another split be read in its place.
    for file in usual or [file for file in files if file in others or (others and is_split(file.stem))]:
        found[_split_of(file)].append(file)
    return found


def _is_coco(file: Path) -> bool:
    """In a large file, the list of images may be all that is seen."""
    start = beginning(file, _PROBED_BYTES)
    is_large = len(start) > _PROBED_BYTES / 4
    return bool(_USUAL_LIST.search(start) and (_USUAL_KEY.search(start) or (is_large and '"file_name"' in start)))


def _split_of(file: Path) -> str:
    own = re.sub("^instances_", "", file.stem, flags=re.IGNORECASE)
    return own if kind_of(own) else split_of(file.parent) or own


def _image_folders(file: Path, split: str, images: str | None) -> list[Path]:
    folders = image_folders(file.parent, split, images)
    if images is None:  # A folder of any name will do, but not another split's, whose images may have the same names.
        folders += [each for each in subfolders(base_of(file.parent)) if not (kind_of(split) and is_split(each.name))]
    return folders


def _parse(file: Path) -> _File:
    content = read_json(file, MAX_JSON_BYTES, object_hook=_compact)
    if not isinstance(content, dict):
        is_results = isinstance(content, list) and content and isinstance(content[0], _Annotation)
        kind = "a list of detections" if is_results else "not a COCO annotation file"
        raise UsageError(f"{file}: this is {kind}; give one with images, annotations and categories")
    first = annotations[0] if isinstance(annotations := content.get("annotations"), list) and annotations else None
    if isinstance(first, _Other):
        raise UsageError(f"{file}: this is a COCO {first.kind} file; give the instances file of the same images")
    try:
        parsed = _File.model_validate(content)
    except ValidationError as error:
        raise UsageError(f"{file}: this is not a COCO annotation file: {first_problem(error)}") from error
    if any(each.neg_category_ids or each.not_exhaustive_category_ids for each in parsed.images):
        raise UsageError(
            f"{file}: this is an LVIS file, in which each image is checked for only some classes, so COCO's AP would "
            "count true detections as false; give annotations that cover every class, or folder:PATH for none"
        )
    return parsed


def _compact(fields: dict[str, Any]) -> Any:
    """Shrink each annotation as soon as it is parsed, since its outline is most of the file."""
    if "image_id" not in fields:
        return fields
    if "bbox" not in fields and ("segments_info" in fields or "caption" in fields) and "height" not in fields:
        return _Other("panoptic" if "segments_info" in fields else "captions")
    if "file_name" in fields and "bbox" not in fields:
        return fields
    if isinstance(fields.get("bbox"), list) and len(fields["bbox"]) == 5:
        return _Malformed(fields["image_id"], f"bbox: {FIFTH_NUMBER}")
    if isinstance(attributes := fields.get("attributes"), dict):  # CVAT writes the box before turning.
        fields.setdefault("rotation", attributes.get("rotation"))
    try:
        return _read_annotation(fields)
    except ValidationError as error:
        return _Malformed(fields["image_id"], first_problem(error))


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
    annotations: list[Any], classes: Classes, validator: BoxValidator, file: Path
) -> tuple[dict[str, list[Box]], dict[str, str]]:
    """The boxes and the first fault of each image, by its id as text."""
    boxes: dict[str, list[Box]] = defaultdict(list)
    faults: dict[str, str] = {}
    for index, annotation in enumerate(annotations):
        if not isinstance(annotation, _Annotation | _Malformed):
            raise UsageError(f"{file}: annotations.{index} has no image_id")
        key = str(_plain(annotation.image_id))
        try:
            boxes[key].append(_box(annotation, classes, validator, f"annotations.{index}"))
        except UsageError as error:
            faults.setdefault(key, f"{file}: image {key}: {error}")
    return boxes, faults


def _box(annotation: _Annotation | _Malformed, classes: Classes, validator: BoxValidator, where: str) -> Box:
    if isinstance(annotation, _Malformed):
        raise UsageError(f"{where}: {annotation.cause}")
    if (name := str(_plain(annotation.category_id))) not in classes.labels:
        raise UsageError(f"{where}: the category_id {annotation.category_id!r} is not among the categories")
    whole = annotation.bbox[2] * annotation.bbox[3] if validator.form == "xywh" else None
    area = annotation.area if annotation.area and annotation.area > 0 else whole
    return turned(validator.box(annotation.bbox, name, bool(annotation.iscrowd), area), annotation.rotation or 0)


def _path(image: _Image, finder: Finder) -> Path:
    if not isinstance(image.file_name, str) or not image.file_name:
        raise UsageError("it has no file_name")
    return finder.path(image.file_name)


def _size(image: _Image) -> tuple[int, int] | None:
    try:
        height, width = _read_size((image.height or None, image.width or None))
    except ValidationError:
        raise UsageError(f"{image.width!r} by {image.height!r} is not a size in pixels") from None
    return (height, width) if height and width else None


def _recognises(path: Path) -> bool:
    return bool(_annotation_files(path)) if path.is_dir() else path.suffix.lower() == ".json" and not is_labelme(path)


load.recognises = _recognises  # type: ignore[attr-defined]
