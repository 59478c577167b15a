"""Pascal VOC's XML format."""

import functools
import math
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

from art_od.core.errors import UsageError
from art_od.datasets.base import Dataset
from art_od.datasets.boxes import ONE_OBJECT, Box, BoxValidator, Form, Rotated, corners, number, turned
from art_od.datasets.reading.annotation_files import AnnotationFiles, image_sets
from art_od.datasets.reading.files import read_xml
from art_od.datasets.reading.image_annotation import ImageAnnotation
from art_od.datasets.reading.kinds import xml_tags
from art_od.datasets.reading.layout import annotation_folders

_FLAGS = {"1": True, "true": True, "0": False, "false": False, "": False, "unspecified": False}


def load(
    path: Path,
    *,
    split: str | None = None,
    images: str | None = None,
    origin: Literal[0, 1] | None = None,
    boxes: Form | None = None,
    rotated: Rotated = "refuse",
) -> Dataset:
    """Pascal VOC: XML files in `Annotations`, or beside their images."""
    if origin not in (None, 0, 1):
        raise UsageError(f"{path}: origin must be 0 or 1, not {origin!r}")
    if not (folders := _folders(path)):
        raise UsageError(f"{path}: found no Pascal VOC annotation files here")
    validator, lists = BoxValidator("xyxy", boxes, rotated), image_sets([*folders])
    read = functools.partial(_read, validator=validator)
    found = AnnotationFiles(path, folders, read=read, is_ours=_may_be_voc, lists=lists, split=split, images=images)
    drawn = (box for annotation in found.annotations for box in annotation.boxes)
    if origin is None and any(min(box.x1, box.y1) < 1 for box in drawn):
        found.notes.append("some boxes start at 0, so pixels are counted from 0 (origin=0), not from 1 as in VOC")
    elif origin != 0:  # VOC names the first and the last pixel of a box, counting from 1.
        for annotation in found.annotations:
            annotation.boxes = [
                box if validator.fault([box]) else box._replace(x1=box.x1 - 1, y1=box.y1 - 1)
                for box in annotation.boxes
            ]
    return found.dataset(validator)


def _folders(path: Path) -> dict[Path, list[Path]]:
    return {folder: files for folder, files in annotation_folders(path, ".xml").items() if any(map(_is_voc, files))}


def _is_voc(file: Path) -> bool:
    return xml_tags(file, 1) == ["annotation"]


def _may_be_voc(file: Path) -> bool:
    return xml_tags(file, 1) in (["annotation"], [])


def _read(file: Path, validator: BoxValidator) -> ImageAnnotation:
    root = read_xml(file)
    if root.tag.rpartition("}")[2] != "annotation":
        raise UsageError(f"{file}: this is not a Pascal VOC file, whose root is <annotation>")
    height, width = (number(_text(root, "size", side) or 0, f"{file}: <{side}>") for side in ("height", "width"))
    objects = enumerate(root.iterfind(".//{*}object"), 1)
    boxes = [_object(each, validator, f"{file}: object {count}") for count, each in objects]
    size = (round(height), round(width)) if height and width else None
    return ImageAnnotation(id="", path=Path(_text(root, "filename")), boxes=boxes, size=size)


def _object(element: ElementTree.Element, validator: BoxValidator, where: str) -> Box:
    """Only the object's own children count: a person's `part`s have names and boxes too."""
    if not (name := _text(element, "name")):
        raise UsageError(f"{where} has no <name>")
    if (difficult := _text(element, "difficult").lower()) not in _FLAGS:
        raise UsageError(f"{where}: <difficult> must be 0 or 1, not {difficult!r}")
    marks = name, _FLAGS[difficult], ONE_OBJECT if _FLAGS[difficult] else None

    def numbers(tag: str, *parts: str) -> list[float]:
        return [number(_text(element, tag, part), f"{where}: <{part}>") for part in parts]

    if element.find("{*}robndbox") is not None:  # roLabelImg's, in radians.
        *values, angle = numbers("robndbox", "cx", "cy", "w", "h", "angle")
        return turned(Box(*corners(values, "cxcywh"), *marks), math.degrees(angle))
    if (boxes := len(element.findall("{*}bndbox"))) != 1:
        raise UsageError(f"{where} needs one <bndbox>, and has {boxes}")
    attributes = {_text(each, "name"): _text(each, "value") for each in element.iterfind("{*}attributes/{*}attribute")}
    angle = number(attributes.get("rotation") or 0, f"{where}: rotation")  # CVAT writes the box before turning.
    return turned(validator.box(numbers("bndbox", "xmin", "ymin", "xmax", "ymax"), *marks), angle)


def _text(element: ElementTree.Element, *tags: str) -> str:
    return element.findtext("/".join(f"{{*}}{tag}" for tag in tags), "").strip()


load.recognises = lambda path: bool(_folders(path))  # type: ignore[attr-defined]
