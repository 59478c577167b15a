"""The `objects` column of Hugging Face data sets, whose keys and form of boxes differ from one to the next."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from art_od.core.errors import UsageError, abridged
from art_od.datasets.base import Dataset, spread
from art_od.datasets.boxes import FIFTH_NUMBER, Box, BoxValidator, Form, Rotated, are_shares, corners, number, only_form
from art_od.datasets.images import Picture
from art_od.datasets.reading.assembly import assemble, records_of
from art_od.datasets.reading.files import read_text
from art_od.datasets.reading.image_annotation import ImageAnnotation
from art_od.datasets.reading.labels import Classes
from art_od.datasets.reading.orientation import settle_orientation
from art_od.datasets.reading.splits import Choice

_BOX_KEYS = ("bbox", "bboxes", "boxes")
CLASS_KEYS = ("category", "categories", "label", "labels", "category_id", "category_name", "name")

Names = Sequence[str] | Mapping[int, str] | str | None
Row = tuple[ImageAnnotation, Any]
"""An image without its boxes, which are here as they are written."""


def dataset_of(rows: list[Row], names: Names, form: Form | None, rotated: Rotated, choice: Choice) -> Dataset:
    annotations, notes = [annotation for annotation, _ in rows], list(choice.notes)
    for annotation, objects in rows:
        try:
            annotation.boxes = list(_as_written(objects, str(annotation.where)))
        except UsageError as error:
            annotation.fault = str(error)
    in_shares = are_shares(np.array([box[:4] for annotation in annotations for box in annotation.boxes]))
    if form is None:
        sample = [
            (np.array([box[:4] for box in each.boxes]), _size(each)) for each in spread(annotations) if each.boxes
        ]
        scaled = [(own * 1000, (1000, 1000)) if in_shares else (own, size) for own, size in sample if size]
        if not (form := only_form(scaled) if sample else "xywh"):
            raise UsageError(
                f"{choice.name}: this format does not say what a box's four numbers are; give the option boxes=xywh "
                "(as in COCO), xyxy (as in Pascal VOC), cxcywh (as in YOLO) or yxyx"
            )
        notes += [f"read its boxes as {form}, the only form in which they fit their images"] * bool(sample)
    validator, classes = BoxValidator(stated=form, rotated=rotated), _classes(annotations, names, choice.name)
    for annotation in annotations:
        if unknown := [box.name for box in annotation.boxes if box.name not in classes.labels]:
            annotation.boxes = []
            annotation.fault = f"{annotation.where}: the class {unknown[0]} is not among the class names"
        height, width = (_size(annotation) if in_shares and annotation.boxes else None) or (1, 1)
        scale = np.array([width, height] * 2)
        annotation.boxes = [_placed(box, form, scale, in_shares) for box in annotation.boxes]
    notes += ["no number of a box is above 1, so they are read as shares of the image"] * in_shares
    if not in_shares:
        notes += settle_orientation(annotations)
    records = records_of(annotations, classes, validator)
    return assemble(records, classes, validator, name=choice.name, source=choice.name, notes=notes)


def _as_written(objects: Any, where: str) -> Iterator[Box]:
    """`objects` is a dict of lists, or a list of dicts."""
    try:
        if isinstance(objects, Mapping):
            known = {
                key: own
                for key, own in objects.items()
                if key in (*_BOX_KEYS, *CLASS_KEYS, "area", "iscrowd") and own is not None
            }
            objects = (
                [dict(zip(known, each, strict=True)) for each in zip(*known.values(), strict=True)]
                if known
                else [objects]
            )
        for each in objects or ():
            values, name = (next((each[key] for key in keys if key in each), None) for keys in (_BOX_KEYS, CLASS_KEYS))
            if values is None or name is None:
                raise UsageError(f"{where}: each object needs a bbox and a category, and one has {abridged([*each])}")
            if len(values) != 4:
                raise UsageError(
                    f"{where}: a bbox has {len(values)} numbers" + f"; {FIFTH_NUMBER}" * (len(values) == 5)
                )
            a, b, c, d, area, crowd = (
                number(own, where) for own in (*values, each.get("area") or 0, each.get("iscrowd") or 0)
            )
            yield Box(a, b, c, d, str(name).removesuffix(".0"), bool(crowd), area if area > 0 else None)
    except UsageError:
        raise
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"{where}: objects must hold a bbox and a category for each, in lists of one length"
        ) from error


def _placed(box: Box, form: Form, scale: np.ndarray, in_shares: bool) -> Box:
    x1, y1, x2, y2 = (scale * corners(box[:4], form)).tolist()
    return Box(x1, y1, x2, y2, box.name, box.ignored, None if in_shares else box.area)


def _size(annotation: ImageAnnotation) -> tuple[int, int] | None:
    try:
        return annotation.size or (annotation.source or Picture(annotation.path)).size()
    except UsageError:  # It is raised again when the image is used.
        return None


def _classes(annotations: list[ImageAnnotation], names: Names, source: str) -> Classes:
    written = sorted({str(box.name) for annotation in annotations for box in annotation.boxes})
    if isinstance(names, str):
        file = Path(names).expanduser()
        names = read_text(file).rstrip().splitlines() if os.path.isfile(file) else names.split(",")  # noqa: PTH113 (never raises)
    if not all(each.lstrip("-").isdecimal() for each in written) or not (names or written):
        return Classes.named(written)
    if not names:
        raise UsageError(f"{source}: its classes are numbers; name them in order with class_names=cat,dog or a file")
    return Classes(
        (int(label), str(name)) for label, name in (names.items() if isinstance(names, Mapping) else enumerate(names))
    )
