"""How far a twin's results are from those of the file that it was made from."""

import torch
from torch import Tensor

from art_od.core.batching import Size
from art_od.core.boxes import rescale
from art_od.core.detections import Detections
from art_od.estimators.capabilities import Candidates

TOLERANCES = {"float32": 0.002, "float16": 0.03, "int8": 0.3}
"""A value that rounds the other way is a whole level off, and moves all that is computed from it."""
_COMPARED = 20


def disagreement(shipped: Candidates | Detections, twin: Candidates | Detections, size: Size) -> float:
    """The mean distance from each of the file's best results to the twin's nearest of that label, weighted by score.

    A distance is the larger of the scores' difference, as a share of the best score, and the corners', as a share of
    the input. No order is assumed, since a network may sort its results by scores that nearly tie.
    """
    theirs, ours = _best(shipped, _COMPARED), _best(twin, 100 * _COMPARED)
    if not len(theirs) or not len(ours):
        return float(len(theirs) > 0)

    def points(found: Detections) -> Tensor:
        scores = found.scores[:, None] / theirs.scores.max()
        return torch.cat([rescale(found.boxes, size, (1, 1)), scores, found.labels[:, None]], 1)

    distances = torch.cdist(points(theirs), points(ours), p=torch.inf).amin(1).clamp(max=1)
    return float((distances * theirs.scores).sum() / theirs.scores.sum())


def _best(found: Candidates | Detections, count: int) -> Detections:
    if isinstance(found, Detections):
        return found.best(count)
    scores, places = found.scores.flatten().topk(min(count, found.logits.numel()))
    classes = found.logits.shape[1]
    return Detections(boxes=found.boxes[places // classes], labels=places % classes, scores=scores)
