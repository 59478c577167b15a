"""Average precision over resampled images, from matches that pycocotools has made once."""

from typing import Any

import numpy as np
from pycocotools.cocoeval import COCOeval
from scipy.sparse import csr_array

RESAMPLES = 500


def draw_resamples(images: int, seed: int, count: int = RESAMPLES) -> np.ndarray:
    """(count, images): how often each image is in each draw with replacement."""
    return np.random.default_rng(seed).multinomial(images, np.full(images, 1 / images), count).astype(np.float32)


def resampled_precision(evaluation: COCOeval, resamples: np.ndarray) -> np.ndarray:
    """One class's AP as (size groups, IoU thresholds, resamples); NaN where a resample has no object of that size."""
    settings = evaluation.params
    results = np.reshape(np.array(evaluation.evalImgs, object), (len(settings.areaRng), -1))
    weights = np.ascontiguousarray(resamples[:, settings.imgIds].T)
    return np.stack([_for_one_size(list(group), weights, settings.recThrs) for group in results])


def _for_one_size(per_image: list[dict[str, Any]], weights: np.ndarray, recalls: np.ndarray) -> np.ndarray:
    objects = np.array([np.count_nonzero(result["gtIgnore"] == 0) for result in per_image]) @ weights
    order = np.argsort(-np.concatenate([result["dtScores"] for result in per_image]), kind="stable")
    image = np.repeat(np.arange(len(per_image)), [len(result["dtScores"]) for result in per_image])[order]
    matched = np.hstack([result["dtMatches"] for result in per_image])[:, order] > 0
    counted = ~np.hstack([result["dtIgnore"] for result in per_image]).astype(bool)[:, order]
    areas = np.zeros((len(matched), weights.shape[1]))
    for threshold, (true, false) in enumerate(zip(matched & counted, ~matched & counted, strict=True)):
        if not true.any():
            continue
        # Precision matters only at true positives, so false ones are summed over the gaps between them.
        gap, hits = np.cumsum(true)[false], int(true.sum())
        gaps = csr_array((np.ones(len(gap), np.float32), (gap, image[false])), shape=(hits + 1, len(per_image)))
        true_count, false_count = weights[image[true]].cumsum(0), (gaps @ weights)[:hits].cumsum(0)
        precision = true_count / np.maximum(true_count + false_count, 1)
        envelope = np.maximum.accumulate(precision[::-1])[::-1]
        reached = np.searchsorted(recalls, true_count / np.maximum(objects, 1), side="right")
        areas[threshold] = (envelope * np.diff(reached, axis=0, prepend=0)).sum(0) / len(recalls)
    return np.where(objects > 0, areas, np.nan)
