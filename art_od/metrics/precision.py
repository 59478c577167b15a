"""COCO's average precision, by pycocotools."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from art_od.core.detections import Detections
from art_od.metrics.bootstrap import resampled_precision
from art_od.metrics.matching import match_by_class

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
    resampled_by_class: dict[int, np.ndarray]
    """Each label's AP50 for every resample."""
    objects: dict[int, list[int]]
    """How many each label has in all, and how many are small, medium and large."""


def average_precision(
    truths: Sequence[Detections], found: Sequence[Detections], resamples: np.ndarray | None = None, cap: int = 100
) -> Precision:
    """Score `found` against `truths`, image by image. `resamples` (B, images) says how often each is drawn."""
    tables, resampled, objects = {}, {}, {}
    weights = None if resamples is None else np.ascontiguousarray(resamples.T)
    for label, evaluation, groups in match_by_class(truths, found, cap):
        precision = evaluation.eval["precision"][:, :, 0, :, 0].mean(1).T
        tables[label] = _named(np.where(precision < 0, np.nan, precision))
        objects[label] = [len(group.image_of_objects) for group in groups]
        if weights is not None:
            recalls = evaluation.params.recThrs
            resampled[label] = _named(np.stack([resampled_precision(group, weights, recalls) for group in groups]))
    count = 0 if resamples is None else len(resamples)
    return Precision(
        scores=dict(zip(SCORES, map(_number, _mean_defined(list(tables.values()), (len(SCORES),))), strict=True)),
        per_class={label: {"ap50": _number(row[0]), "ap": _number(row[1])} for label, row in tables.items()},
        resampled=dict(zip(SCORES, _mean_defined([*resampled.values()], (len(SCORES), count)), strict=True)),
        resampled_by_class={label: own[0] for label, own in resampled.items()},
        objects=objects,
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
