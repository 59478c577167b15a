"""Whether a query shows that an attack has won, so that the image needs no more."""

import math

import torch
from torch import Tensor

from art_od.attacks.auto.survival import class_weights
from art_od.attacks.bases.batch import Batch
from art_od.core.boxes import overlaps
from art_od.core.constants import constant
from art_od.core.detections import Detections, stacked_objects
from art_od.estimators.capabilities import NEVER, Candidates, of_labels, stacked_candidates
from art_od.estimators.detector import Detector
from art_od.estimators.query import Query

_LOWEST_SCORE = 0.005  # The protocol scores nothing below it.
_SAFE_IOU = 0.47
_LOGIT_MARGIN = 0.25
_CROWDED = 3  # Times the cap on detections. NMS merges some of the scores that outrank a match.


@torch.no_grad()
def is_anything_left(query: Query, objects: Detections, batch: Batch, detector: Detector) -> list[bool]:
    """For each image: whether a detection could be reported that matches one of the stacked `objects`.

    A match is out of the way if it lies below the score threshold, or if better detections fill the cap. The second
    holds however the scores are calibrated. Both err towards yes, since the model that scores may round otherwise than
    its accelerated copy.
    """
    with torch.enable_grad():  # Or the query would decode them again.
        candidates = stacked_candidates(query.candidates())
    if not candidates.logits.shape[1] or not objects.labels.shape[1]:
        return [False] * len(candidates.logits)
    corners = constant((side for size in batch._own_sizes for side in size[::-1] * 2), candidates.boxes).view(-1, 4)
    best = _best_match(candidates, objects, corners, detector)
    threshold = max(min(detector.score_threshold, _LOWEST_SCORE), 1e-12)
    is_above = best > math.log(threshold) - _LOGIT_MARGIN
    is_crowded = (candidates.logits > best[:, None, None]).sum((1, 2)) > _CROWDED * detector.max_detections
    above, crowded = torch.stack([is_above, is_above & is_crowded]).tolist()
    if not any(crowded):
        return above
    found = query.predictions()
    reported = stacked_objects(found)
    is_near = overlaps(objects.boxes[:, :, None], reported.boxes[:, None])[0] > _SAFE_IOU
    is_match = is_near & (objects.labels[:, :, None] == reported.labels[:, None])
    matched = (is_match.any(2) & (class_weights(objects) > 0)).any(1).tolist()
    return [
        above[row] and (not crowded[row] or matched[row] or len(found[row]) < detector.max_detections)
        for row in range(len(found))
    ]


def _best_match(candidates: Candidates, objects: Detections, corners: Tensor, detector: Detector) -> Tensor:
    """(N,): the highest logit that would match an object; infinite if one is NaN. `corners` is (N, 4): w, h, w, h."""
    logits, boxes = of_labels(candidates, objects.labels)
    clipped = boxes.clamp(min=0).minimum(corners[:, None, None])  # Some detectors clip only what they report.
    overlap = torch.maximum(*(overlaps(objects.boxes[:, :, None], each)[0] for each in (boxes, clipped)))
    is_match = overlap > _SAFE_IOU
    if detector.reports_best_label:
        is_match &= logits > candidates.logits.amax(2)[:, None] - _LOGIT_MARGIN
    matches = logits.where(is_match, NEVER).masked_fill((logits + overlap).isnan(), torch.inf)
    return matches.where(class_weights(objects)[..., None] > 0, NEVER).amax((1, 2))
