"""COCO's average precision, by pycocotools.

It is a mean over classes, and so too high where classes have few objects. No interval or verdict rests on it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from art_od.core.detections import Detections
from art_od.metrics.matching import match_by_class

SCORES = ("ap50", "ap", "ap_small", "ap_medium", "ap_large")


@dataclass(frozen=True)
class Precision:
    """Percentages; `None` or NaN where there is no object to find."""

    scores: dict[str, float | None]
    """By the names in `SCORES`. All but `ap50` are means over IoU 0.50 to 0.95."""
    per_class: dict[int, dict[str, float | None]]
    """`ap50` and `ap` for each label that has objects."""
    objects: dict[int, list[int]]
    """How many each label has in all, and how many are small, medium and large."""


def average_precision(truths: Sequence[Detections], found: Sequence[Detections], cap: int = 100) -> Precision:
    """Score `found` against `truths`, image by image."""
    tables = {}
    objects = {}
    for label, evaluation, groups in match_by_class(truths, found, cap):
        by_size_and_iou = evaluation.eval["precision"][:, :, 0, :, 0].mean(1).T
        defined = 100 * np.where(by_size_and_iou < 0, np.nan, by_size_and_iou)
        tables[label] = np.append(defined[0, 0], defined.mean(1))
        objects[label] = [len(group.image_of_objects) for group in groups]
    by_class = np.reshape(list(tables.values()), (-1, len(SCORES)))
    with np.errstate(invalid="ignore"):
        means = np.nansum(by_class, 0) / np.isfinite(by_class).sum(0)
    return Precision(
        scores=dict(zip(SCORES, map(_number, means), strict=True)),
        per_class={label: {"ap50": _number(row[0]), "ap": _number(row[1])} for label, row in tables.items()},
        objects=objects,
    )


def _number(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
