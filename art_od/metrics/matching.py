"""Pairing detections with objects by pycocotools, one class at a time.

Its loops are in Python, and most detections are too far from every object to match one. So it pairs only the others,
and these are put back as false positives before it draws the precision curve.
"""

import contextlib
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from art_od.core.detections import Detections
from art_od.metrics.outcomes import MATCH_IOU, same_class_overlaps

Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Matches:
    """One class and size group. Detections are in order of falling score."""

    image: np.ndarray
    """(detections,)"""
    matched: np.ndarray
    """(IoU thresholds, detections)"""
    ignored: np.ndarray
    """(IoU thresholds, detections)"""
    image_of_objects: np.ndarray
    """(objects that count,)"""


def match_by_class(
    truths: Sequence[Detections], found: Sequence[Detections], cap: int = 100
) -> Iterator[tuple[int, COCOeval, list[Matches]]]:
    """For each label that has objects: its accumulated evaluation, and its matches for each size group.

    As in pycocotools, only the `cap` best detections of one class in one image count.
    """
    all_objects, all_detections, labels = [], [], set()
    for image, (truth, reported) in enumerate(zip(truths, found, strict=True)):
        objects, detections = _columns(truth, image), _columns(reported, image)
        far = same_class_overlaps(reported, truth).max(1, initial=0) < MATCH_IOU
        labels.update(objects["label"][~objects["iscrowd"]].tolist())
        objects["iscrowd"] = objects["iscrowd"] & (objects["area"] >= 0)  # A negative area marks one ignored object.
        all_objects.append(objects)
        all_detections.append({**detections, "near": ~far})
    objects, detections = _joined(all_objects), _joined(all_detections)
    for label in sorted(labels):
        with contextlib.redirect_stdout(io.StringIO()):
            result = _evaluate(_take(objects, objects["label"] == label), _ranked(detections, label, cap))
        yield label, *result


def _evaluate(objects: Columns, detections: Columns) -> tuple[COCOeval, list[Matches]]:
    images = np.unique(objects["image_id"]).tolist()
    near = np.flatnonzero(detections["near"])
    evaluation = COCOeval(
        _index(images, objects, np.arange(len(objects["label"]))), _index(images, detections, near), "bbox"
    )
    evaluation.params.maxDets = [len(detections["score"]) + 1]
    evaluation.evaluate()
    per_size = np.reshape(np.array(evaluation.evalImgs, object), (-1, len(images)))
    groups = [_with_the_rest(list(results), detections) for results in per_size]
    # pycocotools joins the images' results before it uses them, so the first can hold them all.
    evaluation.evalImgs = [None] * per_size.size
    evaluation.evalImgs[:: len(images)] = [
        {
            "dtScores": detections["score"],
            "dtMatches": group.matched,
            "dtIgnore": group.ignored,
            "gtIgnore": np.zeros(len(group.image_of_objects)),
        }
        for group in groups
    ]
    evaluation.accumulate()
    return evaluation, groups


def _with_the_rest(results: list[dict[str, Any]], detections: Columns) -> Matches:
    """An unmatched detection is ignored where its own area is outside the size group."""
    (smallest, largest), area = results[0]["aRng"], detections["area"]
    ignored = np.tile((area < smallest) | (area > largest), (len(results[0]["dtMatches"]), 1))
    matched = np.zeros_like(ignored)
    places = [number - 1 for result in results for number in result["dtIds"]]
    matched[:, places] = np.hstack([result["dtMatches"] for result in results]) > 0
    ignored[:, places] = np.hstack([result["dtIgnore"] for result in results])
    counts = [np.count_nonzero(result["gtIgnore"] == 0) for result in results]
    return Matches(detections["image_id"], matched, ignored, np.repeat([each["image_id"] for each in results], counts))


def _columns(objects: Detections, image: int) -> Columns:
    fields = objects.to_dict()
    corners = fields["boxes"].astype(float)
    sides = corners[:, 2:] - corners[:, :2]
    return {
        "label": fields["labels"],
        "image_id": np.full(len(objects), image),
        "bbox": np.hstack([corners[:, :2], sides]),
        "score": fields["scores"],
        "area": fields.get("area", sides.prod(1)),
        "iscrowd": fields.get("iscrowd", np.zeros(len(objects), bool)),
    }


def _ranked(detections: Columns, label: int, cap: int) -> Columns:
    """Each image's best detections of one class, by falling score. Ties stay in image order, as in pycocotools."""
    chosen = np.flatnonzero(detections["label"] == label)
    chosen = chosen[np.lexsort((-detections["score"][chosen], detections["image_id"][chosen]))]
    image = detections["image_id"][chosen]
    chosen = chosen[np.arange(len(chosen)) - np.searchsorted(image, image) < cap]
    return _take(detections, chosen[np.argsort(-detections["score"][chosen], kind="stable")])


def _joined(tables: list[Columns]) -> Columns:
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def _take(table: Columns, rows: np.ndarray) -> Columns:
    return {name: column[rows] for name, column in table.items()}


def _index(images: list[int], table: Columns, rows: np.ndarray) -> COCO:
    # Ids start at 1, because pycocotools reads a match with id 0 as no match.
    chosen = {**_take(table, rows), "id": rows + 1}
    values = zip(*(column.tolist() for column in chosen.values()), strict=True)
    index = COCO()
    index.dataset = {
        "images": [{"id": image} for image in images],
        "annotations": [dict(zip(chosen, row, strict=True), category_id=1) for row in values],
        "categories": [{"id": 1}],
    }
    index.createIndex()
    return index
