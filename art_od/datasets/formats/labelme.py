"""LabelMe's JSON format: one file for each image, which may hold the image too."""

import base64
import functools
import math
import os
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, FiniteFloat, ValidationError

from art_od.core.errors import UsageError, unknown_name
from art_od.datasets.base import Dataset
from art_od.datasets.boxes import Box, BoxValidator, Rotated, around, boxless_note, whole_objects
from art_od.datasets.images import Picture
from art_od.datasets.reading.annotation_files import AnnotationFiles
from art_od.datasets.reading.files import absolute, first_problem, read_json, walk
from art_od.datasets.reading.image_annotation import ImageAnnotation
from art_od.datasets.reading.kinds import json_kind
from art_od.datasets.reading.splits import is_split
from art_od.datasets.tags import tags_of_fields

_BOXES = ("rectangle", "oriented_rectangle", "rotation")
_OUTLINES = ("polygon", "quadrilateral", "circle", "mask")
_BOXLESS = ("point", "points", "line", "linestrip", "cuboid")
_IGNORED = "__ignore__"


class _Shape(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)
    label: str
    points: list[tuple[FiniteFloat, FiniteFloat]]
    shape_type: str | None = None
    group_id: int | str | None = None


class _File(BaseModel):
    shapes: list[_Shape]
    imagePath: str | None = None
    imageData: str | None = None
    imageHeight: int | None = None
    imageWidth: int | None = None
    flags: Any = None


def load(path: Path, *, split: str | None = None, images: str | None = None, rotated: Rotated = "refuse") -> Dataset:
    """LabelMe: JSON files beside their images, or in a folder of annotations."""
    if not (folders := _folders(path)):
        raise UsageError(f"{path}: found no LabelMe files here")
    boxless = Counter[str]()
    read = functools.partial(_read, boxless=boxless)
    found = AnnotationFiles(path, folders, read=read, is_ours=_may_be_labelme, lists={}, split=split, images=images)
    found.notes = [note for note in found.notes if path.is_dir() or not note.startswith("left out")]
    found.notes += boxless_note(boxless)
    return found.dataset(BoxValidator(stated="xyxy", rotated=rotated))


def _folders(path: Path) -> dict[Path, list[Path]]:
    if not path.is_dir():
        is_labelme = path.suffix.lower() == ".json" and json_kind(path) == "labelme"
        return {absolute(path).parent: [absolute(path)]} if is_labelme else {}
    whole = absolute(path)
    kinds = {file: json_kind(file) for file in walk(whole, {".json"})}
    if "labelme" not in kinds.values():
        return {}
    by_split = defaultdict(list)  # The files mirror any folders that the images are sorted into.
    for file, kind in kinds.items():
        split = next((part for part in file.relative_to(whole).parts[:-1] if is_split(part)), "")
        if kind == "labelme" or (split and kind == "damaged"):  # Or another split would be read in its place.
            by_split[split].append(file.parent)
    folders = (Path(os.path.commonpath(own)) for own in by_split.values())
    return {folder: walk(folder, {".json"}, is_split) for folder in folders}


def _may_be_labelme(file: Path) -> bool:
    return json_kind(file) in ("labelme", "damaged")


def _parse(file: Path) -> _File:
    try:
        return _File.model_validate(read_json(file))
    except ValidationError as error:
        raise UsageError(f"{file}: this is not a LabelMe file: {first_problem(error)}") from error


def _read(file: Path, boxless: Counter[str]) -> ImageAnnotation:
    content, parts = _parse(file), []
    for count, shape in enumerate(content.shapes, 1):
        if (kind := (shape.shape_type or "polygon").strip().lower()) in (*_BOXES, *_OUTLINES):
            parts.append((_box(shape, kind, f"{file}: shape {count}"), shape.group_id, kind in _OUTLINES))
        elif kind in _BOXLESS:
            boxless[kind] += 1
        else:
            raise UsageError(
                f"{file}: shape {count}: {unknown_name('shape_type', kind, _BOXES + _OUTLINES + _BOXLESS)}"
            )
    size = (content.imageHeight, content.imageWidth) if content.imageHeight and content.imageWidth else None
    source = Picture(file, functools.partial(_embedded, file)) if content.imageData else None
    tags = tags_of_fields(content.flags) if isinstance(content.flags, dict) else {}
    return ImageAnnotation(
        id="", path=Path(content.imagePath or ""), boxes=whole_objects(parts), size=size, source=source, tags=tags
    )


def _box(shape: _Shape, kind: str, where: str) -> Box:
    """A rectangle is two opposite corners in the order of drawing, and a circle its centre and a point on its edge."""
    points = shape.points
    if len(points) < 2:
        raise UsageError(f"{where}: a {kind} needs more than {len(points)} points")
    if kind == "circle":
        (x, y), radius = points[0], math.dist(*points[:2])
        points = [(x - radius, y - radius), (x + radius, y + radius)]
    box = around(points, shape.label.strip())
    box = box._replace(is_turned=box.is_turned and kind in _BOXES)
    return box._replace(name=None, ignored=True) if box.name == _IGNORED else box


def _embedded(file: Path) -> bytes:
    try:
        return base64.b64decode(_parse(file).imageData or "")
    except ValueError as error:
        raise UsageError(f"{file}: its imageData is damaged") from error


load.recognises = lambda path: bool(_folders(path))  # type: ignore[attr-defined]
