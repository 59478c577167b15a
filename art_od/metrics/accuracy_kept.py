"""How much of its original's clean accuracy a changed detector keeps."""

from collections.abc import Sequence

from art_od.core.detections import Detections
from art_od.metrics.estimate import Figure, Units, kept
from art_od.metrics.pooled import match_images, pooled_ap50, precision, recall

_LENIENT = 0.5


def accuracy_kept(
    truths: Sequence[Detections] | None,
    original: Sequence[Detections],
    changed: Sequence[Detections],
    confidence: float,
    units: Units = None,
) -> dict[str, Figure]:
    """Its pooled AP50, and its recall and precision at the `confidence`, each as a percentage of the original's.

    Without `truths` the original's confident detections stand for the objects. For recall and precision so do those
    with half that score, or a detection that rises above the threshold could not make up for one that sinks below it.
    """
    for_ap = truths or [each.above(confidence) for each in original]
    for_threshold = truths or [each.above(_LENIENT * confidence) for each in original]
    ranked = [pooled_ap50(match_images(for_ap, found), units) for found in (changed, original)]
    sure = [match_images(for_threshold, [each.above(confidence) for each in found]) for found in (changed, original)]
    return {
        "pooled AP50": kept(*ranked),
        "recall": kept(*(recall(each, units) for each in sure)),
        "precision": kept(*(precision(each, units) for each in sure)),
    }
