"""How much better a patch hides its class than a random patch in the same places."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from art_od.core.detections import Detections
from art_od.metrics.bootstrap import draw_resamples
from art_od.metrics.estimate import Estimate, from_resamples
from art_od.metrics.precision import Precision, average_precision


@dataclass(frozen=True, kw_only=True, eq=False)
class Wearing:
    """One placement of a patch on the objects of one image, and what a detector found."""

    image: int
    """The image's number, counted from 0."""
    truth: Detections
    """The annotations of the hidden class."""
    clean: Detections
    with_control: Detections
    with_patch: Detections


@dataclass(frozen=True, kw_only=True)
class HidingScores:
    """AP50 of the hidden class, as shares."""

    clean_ap50: float
    control_ap50: float
    ap50: float
    difference: Estimate
    """The patch's AP50 less the random patch's, paired image by image."""


def hiding_scores(wearings: Sequence[Wearing], seed: int) -> HidingScores:
    """The placements in one image are drawn together."""
    images = [each.image for each in wearings]
    truths = [each.truth for each in wearings]
    resamples = draw_resamples(images, seed)
    clean = average_precision(truths, [each.clean for each in wearings])
    control = average_precision(truths, [each.with_control for each in wearings], resamples)
    patched = average_precision(truths, [each.with_patch for each in wearings], resamples)
    resampled = (patched.resampled["ap50"] - control.resampled["ap50"]) / 100
    return HidingScores(
        clean_ap50=_share(clean),
        control_ap50=_share(control),
        ap50=_share(patched),
        difference=from_resamples(np.array([_share(patched) - _share(control), *resampled]), len(set(images))),
    )


def _share(precision: Precision) -> float:
    return (precision.scores["ap50"] or 0) / 100
