"""Label Studio's own JSON and JSON-MIN: a list of tasks, whose regions are in percent of the upright image."""

import cmath
import math
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from art_od.core.batching import Size
from art_od.core.errors import UsageError, abridged, one_line
from art_od.datasets import video
from art_od.datasets.base import Dataset
from art_od.datasets.boxes import Box, BoxValidator, Rotated, around, boxless_note, corners, ellipse, number, turned
from art_od.datasets.images import SUFFIXES, Picture
from art_od.datasets.reading.assembly import assemble_named
from art_od.datasets.reading.files import absolute, read_json
from art_od.datasets.reading.finding import Finder
from art_od.datasets.reading.image_annotation import ImageAnnotation, once_each
from art_od.datasets.reading.kinds import MAX_JSON_BYTES, json_kind
from art_od.datasets.reading.layout import annotation_folders, any_image_folders, split_of
from art_od.datasets.reading.splits import choose_split, kind_of

_Region = dict[str, Any]
_NAME_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "labels")
_SIZE_KEYS = ("original_height", "original_width")


def load(path: Path, *, split: str | None = None, images: str | None = None, rotated: Rotated = "refuse") -> Dataset:
    """Label Studio's JSON or JSON-MIN export: the file, or a folder that holds it."""
    by_split = defaultdict(list)
    for file in _files(path):
        by_split[file.stem if kind_of(file.stem) else split_of(file.parent)].append(file)
    if not by_split:
        raise UsageError(f"{path}: found no Label Studio export here")
    choice = choose_split(path, list(by_split), split)
    file, *others = by_split[choice.split]
    if others:
        raise UsageError(f"{path}: give one of these files instead: {abridged([*map(str, (file, *others))])}")
    content = read_json(file, MAX_JSON_BYTES)
    try:
        tasks = [(_image_name(task), _opinions(task)) for task in (content if isinstance(content, list) else [content])]
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise UsageError(f"{file}: cannot read this as Label Studio's tasks: {one_line(error)}") from error

    finder = Finder((name for name, _ in tasks), any_image_folders(file.parent, choice.split, images))
    boxless = Counter[str]()
    found = [_annotation(file, name, regions, finder, boxless) for name, opinions in tasks for regions in opinions]
    if not found:
        raise UsageError(f"{file}: none of its tasks has been annotated")
    annotations, notes = once_each(found, are_opinions=True)
    if unseen := [Path(name).name for name, opinions in tasks if not opinions]:
        notes.append(f"left out the tasks that were skipped or not yet annotated: {abridged(unseen, 3)}")
    notes = choice.notes + notes + boxless_note(boxless)
    distinct = {each.id: each for each in reversed(annotations)}  # A faulty opinion is not among the repeats.
    validator = BoxValidator(stated="xyxy", rotated=rotated)
    return assemble_named(list(distinct.values()), validator, name=choice.name, source=file, notes=notes)


def _files(path: Path) -> list[Path]:
    found = [file for own in annotation_folders(path, ".json").values() for file in own] if path.is_dir() else [path]
    return [absolute(file) for file in found if file.suffix.lower() == ".json" and json_kind(file) == "labelstudio"]


def _image_name(task: dict[str, Any]) -> str:
    """The project chooses the field. The query of an address names a local file, or else signs a remote one."""
    fields = task["data"] if isinstance(task.get("data"), dict) else task
    names = {}
    for key, value in fields.items():
        if isinstance(value, str) and value.startswith(("/data/", "http://", "https://")):
            address = urlsplit(value)
            names[key] = parse_qs(address.query).get("d", [address.path])[0]
        elif isinstance(value, str):
            names[key] = value
    pictures = [name for name in names.values() if Path(name).suffix.lower() in SUFFIXES]
    if len(pictures) == 1:
        return pictures[0]
    if "image" in names:
        return names["image"]
    if any(Path(name).suffix.lower() in video.SUFFIXES for name in names.values()):
        raise UsageError("its tasks are videos, and only those of images can be read")
    raise UsageError(f"the task {task.get('id')} does not name one image")


def _opinions(task: dict[str, Any]) -> list[list[_Region]]:
    """The regions of each annotation, the one that is marked as ground truth first. Predictions are none."""
    if not isinstance(task.get("data"), dict):  # JSON-MIN has an entry for each annotation, and a field for each tool.
        regions = [each for own in task.values() if isinstance(own, list) for each in own if isinstance(each, dict)]
        return [_joined(regions)] if task.get("annotation_id") is not None else []
    done = task.get("annotations") or task.get("completions") or []
    done = [each for each in done if not each.get("was_cancelled") and not each.get("skipped")]
    done.sort(key=lambda each: not each.get("ground_truth"))
    return [_joined([{**part, **part.get("value", {})} for part in each["result"]]) for each in done]


def _joined(parts: list[_Region]) -> list[_Region]:
    """A shape and its label may come from two tools, each of which repeats the outline."""
    regions: dict[object, _Region] = {}
    for part in parts:
        outline = repr([part.get(key) for key in ("x", "y", "width", "height", "points")])
        key = part.get("id") or outline
        if "id" not in part and any(name in part and name in regions.get(key, {}) for name in _NAME_KEYS):
            key = id(part)  # Two objects in the same place.
        regions.setdefault(key, {}).update(part)
    return list(regions.values())


def _annotation(
    file: Path, name: str, regions: list[_Region], finder: Finder, boxless: Counter[str]
) -> ImageAnnotation:
    where = f"{file}: {Path(name).name}"
    annotation = ImageAnnotation(id=name, path=file, where=where)
    try:
        annotation.path = finder.path(name)
        sized = [each for each in regions if all(each.get(key) for key in _SIZE_KEYS)]
        if sized:
            height, width = (round(number(sized[0][key], f"{where}: {key}")) for key in _SIZE_KEYS)
            annotation.size = (height, width)
        size = annotation.size or Picture(annotation.path).size()
        for region in regions:
            annotation.boxes += _boxes(region, size, where, boxless)
    except UsageError as error:
        annotation.fault = str(error)
    except (TypeError, ValueError) as error:
        annotation.fault = f"{where}: a region is malformed: {one_line(error)}"
    return annotation


def _boxes(region: _Region, size: Size, where: str, boxless: Counter[str]) -> list[Box]:
    """One for each label of the region."""

    def pixels(across: Any, down: Any) -> complex:
        return complex(number(across, where) * size[1] / 100, number(down, where) * size[0] / 100)

    degrees = number(region.get("rotation") or 0, f"{where}: rotation")
    if "rle" in region or "imageDataURL" in region:
        raise UsageError(f"{where}: a brush's masks cannot be read from this file; export them as COCO")
    if "points" in region:
        points = [pixels(x, y) for x, y in region["points"]]
        box = around([(each.real, each.imag) for each in points], "")._replace(is_turned=False)
    elif "radiusX" in region:
        centre, radii = pixels(region.get("x"), region.get("y")), pixels(region["radiusX"], region.get("radiusY"))
        box = ellipse((centre.real, centre.imag, radii.real, radii.imag), degrees, "")
    elif "height" in region or any(key in region for key in _NAME_KEYS[:3]):
        sides = pixels(region.get("width"), region.get("height"))
        # It turns about the corner that is given.
        centre = pixels(region.get("x"), region.get("y")) + sides / 2 * cmath.rect(1, math.radians(degrees))
        box = turned(Box(*corners((centre.real, centre.imag, sides.real, sides.imag), "cxcywh"), ""), degrees)
    else:  # The rest are choices, texts and relations.
        boxless["keypoint"] += "x" in region
        boxless["vector"] += "vertices" in region
        return []
    names = next((region[key] for key in _NAME_KEYS if region.get(key)), None)
    if not isinstance(names, list):
        raise UsageError(f"{where}: a region has no label")
    return [box._replace(name=str(name).strip()) for name in names]


load.recognises = lambda path: bool(_files(path))  # type: ignore[attr-defined]
