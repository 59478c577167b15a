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
from art_od.datasets.boxes import FIFTH_NUMBER, Box, BoxValidator, Form, Rotated, boxless_note, turned
from art_od.datasets.reading.assembly import assemble, records_of
from art_od.datasets.reading.files import absolute, first_problem, read_json
from art_od.datasets.reading.finding import Finder
from art_od.datasets.reading.image_annotation import ImageAnnotation, once_each
from art_od.datasets.reading.kinds import MAX_JSON_BYTES, json_kind
from art_od.datasets.reading.labels import Classes
from art_od.datasets.reading.layout import annotation_folders, any_image_folders, split_of
from art_od.datasets.reading.orientation import is_sideways, set_upright, settle_orientation
from art_od.datasets.reading.splits import choose_split, is_split, kind_of
from art_od.datasets.tags import tags_of_fields

_USUAL_NAME = re.compile(r"instances_.*|_annotations\.coco", re.IGNORECASE)
_OWN_FIELDS = {"id", "file_name", "width", "height", "license", "flickr_url", "coco_url", "date_captured"}
"""Those that the format gives an image. Any others are its tags."""
_Id = int | str | FiniteFloat


@dataclass(slots=True)
class _Image:
    id: _Id
    file_name: Any = None
    width: Any = None
    height: Any = None
    neg_category_ids: Any = None
    not_exhaustive_category_ids: Any = None
    tags: Any = None


@dataclass(slots=True)
class _Annotation:
    image_id: _Id
    category_id: _Id
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    area: FiniteFloat | None = None
    iscrowd: bool | None = None
    rotation: FiniteFloat | None = None
    has_outline: bool = False
    has_keypoints: bool = False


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
    info: Any = None

    @property
    def is_label_studios(self) -> bool:
        return isinstance(self.info, dict) and self.info.get("contributor") == "Label Studio"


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
    notes = choice.notes + (_without_keypoints(content) if content.is_label_studios else [])
    drawn, outlines, faults = _sort_annotations(content.annotations, classes, validator, file)
    content.annotations.clear()

    folders = any_image_folders(file.parent, choice.split, images)
    finder = Finder((str(each.file_name) for each in content.images), folders)
    entries: dict[str, ImageAnnotation] = {}
    for image in content.images:
        if (key := str(_plain(image.id))) in entries:
            raise UsageError(f"{file}: two images have the id {key}")
        where = f"{file}: image {key}"
        entry = ImageAnnotation(
            id=_plain(image.id),
            path=file,
            where=where,
            boxes=drawn.pop(key, []),
            fault=faults.get(key),
            tags=image.tags,
        )
        try:
            entry.path, entry.size = _path(image, finder), _size(image)
        except UsageError as error:
            entry.fault = f"{where}: {error}"
        if content.is_label_studios and is_sideways(entry):
            _as_label_studio_showed(entry, outlines[key])
        entries[key] = entry
    if not entries:
        raise UsageError(f"{file}: it lists no images")
    for key in (drawn.keys() | faults.keys()) - entries.keys():
        fault = f"{file}: annotations refer to the image {key}, which is not among its images"
        entries[key] = ImageAnnotation(id=key, path=file, fault=fault)
    annotations, repeats = once_each(list(entries.values()), are_opinions=content.is_label_studios)
    notes += repeats + settle_orientation(annotations)
    records = records_of(annotations, classes, validator)
    return assemble(records, classes, validator, name=choice.name, source=file, notes=notes)


def _without_keypoints(content: _File) -> list[str]:
    """Label Studio adds one annotation around all keypoints of an image, which is no object. Returns the note."""
    kept = [each for each in content.annotations if not (isinstance(each, _Annotation) and each.has_keypoints)]
    count, content.annotations = len(content.annotations) - len(kept), kept
    return boxless_note({"keypoints": count})


def _as_label_studio_showed(entry: ImageAnnotation, outlines: list[int]) -> None:
    """It shows a photograph upright but records the stored size, and scales polygons by that size too."""
    assert entry.size is not None
    stretch = entry.size[0] / entry.size[1]
    for place in outlines:
        box = entry.boxes[place]
        entry.boxes[place] = box._replace(
            x1=box.x1 * stretch, y1=box.y1 / stretch, x2=box.x2 * stretch, y2=box.y2 / stretch
        )
    set_upright(entry)


def _annotation_files(path: Path) -> dict[str, list[Path]]:
    """By split."""
    if not path.is_dir():
        return {_split_of(absolute(path)): [absolute(path)]}
    files = [file for own in annotation_folders(path, ".json").values() for file in own]
    # Captions, keypoints and results may lie beside the files with the usual names.
    usual = [file for file in files if _USUAL_NAME.fullmatch(file.stem)]
    found = defaultdict(list)
    for file in usual or [file for file in files if json_kind(file) == "coco"]:
        found[_split_of(file)].append(file)
    # A split's file that is damaged must not let another split be read in its place.
    for file in files if found and not usual else ():
        if is_split(file.stem) or (is_split(_split_of(file)) and json_kind(file) == "damaged"):
            found.setdefault(_split_of(file), [file])
    return found


def _split_of(file: Path) -> str:
    own = re.sub("^instances_", "", file.stem, flags=re.IGNORECASE)
    return own if kind_of(own) else split_of(file.parent) or own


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
    if any((each.neg_category_ids, each.not_exhaustive_category_ids) != (None, None) for each in parsed.images):
        raise UsageError(
            f"{file}: this is an LVIS file, in which each image is checked for only some classes, so COCO's AP would "
            "count true detections as false; give annotations that cover every class, or folder:PATH for none"
        )
    for image, fields in zip(parsed.images, content["images"], strict=True):
        image.tags = tags_of_fields({name: value for name, value in fields.items() if name not in _OWN_FIELDS})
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
    fields.update(has_outline=bool(fields.get("segmentation")), has_keypoints="keypoints" in fields)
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
) -> tuple[dict[str, list[Box]], dict[str, list[int]], dict[str, str]]:
    """By each image's id as text: its boxes, the places of those that enclose an outline, and its first fault."""
    outlines: dict[str, list[int]] = defaultdict(list)
    boxes: dict[str, list[Box]] = defaultdict(list)
    faults: dict[str, str] = {}
    for index, annotation in enumerate(annotations):
        if not isinstance(annotation, _Annotation | _Malformed):
            raise UsageError(f"{file}: annotations.{index} has no image_id")
        key = str(_plain(annotation.image_id))
        try:
            boxes[key].append(_box(annotation, classes, validator, f"annotations.{index}"))
            if isinstance(annotation, _Annotation) and annotation.has_outline:
                outlines[key].append(len(boxes[key]) - 1)
        except UsageError as error:
            faults.setdefault(key, f"{file}: image {key}: {error}")
    return boxes, outlines, faults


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
    """Of a JSON file that is no other format's, this reader says what it lacks."""
    if path.is_dir():
        return bool(_annotation_files(path))
    if path.suffix.lower() != ".json":
        return False
    return bool(_USUAL_NAME.fullmatch(path.stem)) or json_kind(path) not in ("labelme", "labelstudio")


load.recognises = _recognises  # type: ignore[attr-defined]
