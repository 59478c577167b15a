"""COCO's average precision, by pycocotools."""

import contextlib
import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from art_od.core.detections import Detections
from art_od.metrics.bootstrap import resampled_precision

SCORES = ("ap50", "ap", "ap_small", "ap_medium", "ap_large")


@dataclass(frozen=True)
class Precision:
    """Percentages; `None` or NaN where there is no object to find."""

    scores: dict[str, float | None]
    """By the names in `SCORES`. All but `ap50` are means over IoU 0.50 to 0.95."""
    per_class: dict[int, dict[str, float | None]]
    """`ap50` and `ap` for each label that has objects."""
    resampled: dict[str, np.ndarray]
    """Each of `scores` for every resample."""


def average_precision(
    truths: Sequence[Detections], found: Sequence[Detections], resamples: np.ndarray | None = None
) -> Precision:
    """Score `found` against `truths`, image by image. `resamples` (B, images) says how often each is drawn."""
    tables, resampled = {}, []
    # Class by class, the figures are the same, and pycocotools skips the pairs of image and class that are empty.
    for label, evaluation in _evaluations(truths, found):
        precision = evaluation.eval["precision"][:, :, 0, :, 0].mean(1).T
        tables[label] = _named(np.where(precision < 0, np.nan, precision))
        if resamples is not None:
            resampled.append(_named(resampled_precision(evaluation, resamples)))
    count = 0 if resamples is None else len(resamples)
    return Precision(
        scores=dict(zip(SCORES, map(_number, _mean_defined(list(tables.values()), (len(SCORES),))), strict=True)),
        per_class={label: {"ap50": _number(row[0]), "ap": _number(row[1])} for label, row in tables.items()},
        resampled=dict(zip(SCORES, _mean_defined(resampled, (len(SCORES), count)), strict=True)),
    )


def _named(precision: np.ndarray) -> np.ndarray:
    """(size groups, IoU thresholds, ...) to percentages (`SCORES`, ...)."""
    return 100 * np.concatenate([precision[:1, 0], precision.mean(1)])


def _mean_defined(values: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    stacked = np.stack(values) if values else np.empty((0, *shape))
    with np.errstate(invalid="ignore"):
        return np.nansum(stacked, 0) / np.isfinite(stacked).sum(0)


def _number(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def _evaluations(truths: Sequence[Detections], found: Sequence[Detections]) -> Iterator[tuple[int, COCOeval]]:
    objects, detections = _table(truths), _table(found)
    labels = np.unique(objects["label"][~objects["iscrowd"]]).tolist()
    objects["iscrowd"] &= objects["area"] >= 0  # pycocotools ignores a negative area, and matches it as one object.
    for label in labels:
        wanted, reported = _records(objects, label), _records(detections, label)
        images = [{"id": image} for image in sorted({record["image_id"] for record in wanted + reported})]
        with contextlib.redirect_stdout(io.StringIO()):
            evaluation = COCOeval(_index(images, wanted), _index(images, reported), "bbox")
            evaluation.params.maxDets = [100]
            evaluation.evaluate()
            evaluation.accumulate()
        yield label, evaluation


def _table(per_image: Sequence[Detections]) -> dict[str, np.ndarray]:
    columns = defaultdict(list)
    for image, objects in enumerate(per_image):
        fields = objects.to_dict()
        corners = fields["boxes"].astype(float)
        sides = corners[:, 2:] - corners[:, :2]
        columns["label"].append(fields["labels"])
        columns["image_id"].append(np.full(len(objects), image))
        columns["bbox"].append(np.hstack([corners[:, :2], sides]))
        columns["score"].append(fields["scores"])
        columns["area"].append(fields.get("area", sides.prod(1)))
        columns["iscrowd"].append(fields.get("iscrowd", np.zeros(len(objects), bool)))
    return {name: np.concatenate(parts) for name, parts in columns.items()}


def _records(table: dict[str, np.ndarray], label: int) -> list[dict[str, Any]]:
    chosen = table["label"] == label
    rows = zip(*(column[chosen].tolist() for column in table.values()), strict=True)
    # Ids start at 1, because pycocotools reads a match with id 0 as no match.
    return [dict(zip(table, row, strict=True), id=number, category_id=1) for number, row in enumerate(rows, 1)]


def _index(images: list[dict[str, int]], annotations: list[dict[str, Any]]) -> COCO:
    index = COCO()
    index.dataset = {"images": images, "annotations": annotations, "categories": [{"id": 1}]}
    index.createIndex()
    return index
