"""Average precision over resampled images, from matches that pycocotools has made once."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from art_od.metrics.matching import Matches

RESAMPLES = 500


def draw_resamples(images: int | Sequence[int], seed: int, count: int = RESAMPLES) -> np.ndarray:
    """(count, images): how often each image is in each draw with replacement.

    `images` is their number, or for each the unit, counted from 0, with which it is drawn.
    """
    units = np.arange(images) if isinstance(images, int) else np.asarray(images)
    total = int(units.max()) + 1
    return np.random.default_rng(seed).multinomial(total, np.full(total, 1 / total), count).astype(np.float32)[:, units]


def resampled_precision(matches: Matches, weights: np.ndarray, recalls: np.ndarray) -> np.ndarray:
    """AP as (IoU thresholds, resamples) for `weights` (images, resamples); NaN where a resample has no object."""
    image, matched, counted = matches.image, matches.matched, ~matches.ignored
    objects = weights[matches.image_of_objects].sum(0, dtype=float)
    areas = np.zeros((len(matched), weights.shape[1]))
    for threshold, (true, false) in enumerate(zip(matched & counted, ~matched & counted, strict=True)):
        if not true.any():
            continue
        # Precision matters only at true positives, so false ones are summed over the gaps between them.
        gap, hits = np.cumsum(true)[false], int(true.sum())
        gaps = csr_array((np.ones(len(gap), np.float32), (gap, image[false])), shape=(hits + 1, len(weights)))
        true_count, false_count = weights[image[true]].cumsum(0), (gaps @ weights)[:hits].cumsum(0)
        precision = true_count / np.maximum(true_count + false_count, 1)
        envelope = np.maximum.accumulate(precision[::-1])[::-1]
        reached = np.searchsorted(recalls, true_count / np.maximum(objects, 1), side="right")
        areas[threshold] = (envelope * np.diff(reached, axis=0, prepend=0)).sum(0) / len(recalls)
    return np.where(objects > 0, areas, np.nan)
