"""Pascal VOC's XML format."""

import re
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

from art_od.core.errors import UsageError
from art_od.datasets.base import Dataset
from art_od.datasets.files import beginning, read_bytes
from art_od.datasets.layout import annotation_folders
from art_od.datasets.objects import check_corners, number
from art_od.datasets.sheets import Marked, Sheet, Sheets, image_sets

_ROOT = re.compile(r"<(\w+:)?annotation[\s/>]")
_FLAGS = {"1": True, "true": True, "0": False, "false": False, "": False, "unspecified": False}


def load(
    path: Path, *, split: str | None = None, images: str | None = None, origin: Literal[0, 1] | None = None
) -> Dataset:
    """Pascal VOC: XML files in `Annotations`, or beside their images."""
    if origin not in (None, 0, 1):
        raise UsageError(f"{path}: origin must be 0 or 1, not {origin!r}")
    if not (folders := _folders(path)):
        raise UsageError(f"{path}: found no Pascal VOC annotation files here")
    found = Sheets(path, folders, read=_read, is_ours=_is_voc, lists=image_sets([*folders]), split=split, images=images)
    if origin is None and any(min(each.x1, each.y1) < 1 for sheet in found.sheets.values() for each in sheet.objects):
        found.notes.append("some boxes start at 0, so pixels are counted from 0 (origin=0), not from 1 as in VOC")
    elif origin != 0:  # VOC names the first and the last pixel of a box, counting from 1.
        for sheet in found.sheets.values():
            sheet.objects = [each._replace(x1=each.x1 - 1, y1=each.y1 - 1) for each in sheet.objects]
    return found.dataset()


def _folders(path: Path) -> dict[Path, list[Path]]:
    return {folder: files for folder, files in annotation_folders(path, ".xml").items() if any(map(_is_voc, files))}


def _is_voc(file: Path) -> bool:
    return bool(_ROOT.search(beginning(file)))


def _read(file: Path) -> Sheet:
    content = read_bytes(file)
    try:
        root = ElementTree.fromstring(content.lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UsageError(f"{file}: this is not valid XML: {error}") from error
    if root.tag.rpartition("}")[2] != "annotation":
        raise UsageError(f"{file}: this is not a Pascal VOC file, whose root is <annotation>")
    height, width = (number(_text(root, "size", side) or 0, f"{file}: <{side}>") for side in ("height", "width"))
    objects = [_object(each, f"{file}: object {count}") for count, each in enumerate(root.iterfind(".//{*}object"), 1)]
    size = (round(height), round(width)) if height and width else None
    return Sheet(objects=objects, size=size, file_name=_text(root, "filename"))


def _object(element: ElementTree.Element, where: str) -> Marked:
    """Only the object's own children count: a person's `part`s have names and boxes too."""
    if not (name := _text(element, "name")):
        raise UsageError(f"{where} has no <name>")
    if (boxes := len(element.findall("{*}bndbox"))) != 1:
        raise UsageError(f"{where} needs one <bndbox>, and has {boxes}")
    sides = ("xmin", "ymin", "xmax", "ymax")
    x1, y1, x2, y2 = (number(_text(element, "bndbox", side), f"{where}: <{side}>") for side in sides)
    check_corners(x1, y1, x2, y2, where)
    if (difficult := _text(element, "difficult").lower()) not in _FLAGS:
        raise UsageError(f"{where}: <difficult> must be 0 or 1, not {difficult!r}")
    return Marked(x1, y1, x2, y2, name, _FLAGS[difficult])


def _text(element: ElementTree.Element, *tags: str) -> str:
    return element.findtext("/".join(f"{{*}}{tag}" for tag in tags), "").strip()


load.recognises = lambda path: bool(_folders(path))  # type: ignore[attr-defined]
