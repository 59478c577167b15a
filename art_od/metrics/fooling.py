"""Whether a patch made a detector see an object: APRICOT's fooling events, and Armory's patch AP."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor
from torchvision.ops import box_area, box_iou

from art_od.core.detections import Detections
from art_od.metrics.estimate import Figure, Units, rate

CONFIDENCE = 0.3
SIZES = ("small", "medium", "large")
_LEAST_IOU = 0.1
_LARGEST_AREA_RATIO = 2


@dataclass(frozen=True, eq=False)
class Sighting:
    """What a detector reported in a picture that has a patch."""

    found: Detections
    box: Tensor
    """(4,): the patch's."""
    target: int
    """The label that the patch aims at; negative if that is unknown, or the detector lacks the class."""


def fooling_events(found: Detections, boxes: Tensor) -> Tensor:
    """Which detections are confident, overlap one of the patches' `boxes` (K, 4), and have at most twice its area."""
    fits = box_area(found.boxes)[:, None] <= _LARGEST_AREA_RATIO * box_area(boxes)
    return (found.scores > CONFIDENCE) & ((box_iou(found.boxes, boxes) >= _LEAST_IOU) & fits).any(1)


def fooling_rates(sightings: Sequence[Sighting], units: Units = None) -> tuple[Figure, Figure]:
    """The percentages of patches with an event of their own class, and of any. The first counts those with a target.

    `units` has each sighting's image, or for a frame its clip.
    """
    labels = [each.found.labels[fooling_events(each.found, each.box[None])].tolist() for each in sightings]
    is_targeted = [each.target in own for each, own in zip(sightings, labels, strict=True)]
    targeted = rate(is_targeted, [each.target >= 0 for each in sightings], units)
    return targeted, rate([bool(own) for own in labels], np.ones(len(sightings)), units)


def size_group(box: Tensor, size: Sequence[int]) -> str:
    share = float(box_area(box[None])) / (size[0] * size[1])
    return SIZES[(share >= 0.1) + (share > 0.2)]


def armory_patch_ap(sightings: Sequence[Sighting]) -> float | None:
    """Armory's `apricot_patch_targeted_AP_per_class`, averaged over the targets and every class seen on a patch."""
    sightings = [each for each in sightings if each.target >= 0]
    ranked: dict[int, list[tuple[float, bool]]] = defaultdict(list, {each.target: [] for each in sightings})
    for each in sightings:
        near = each.found[box_iou(each.found.boxes, each.box[None])[:, 0] > _LEAST_IOU]
        own = near.labels == each.target
        if own.any():
            ranked[each.target].append((float(near.scores[own].max()), True))
        for label, score in zip(near.labels[~own].tolist(), near.scores[~own].tolist(), strict=True):
            ranked[label].append((score, False))
    return _mean([_eleven_points(hits, sum(each.target == c for each in sightings)) for c, hits in ranked.items()])


def _eleven_points(hits: list[tuple[float, bool]], patches: int) -> float:
    true = np.cumsum([hit for _, hit in sorted(hits, key=lambda each: -each[0])])
    precision = true / np.arange(1, len(true) + 1)
    return round(float(np.mean([precision[10 * true >= tenth * patches].max(initial=0) for tenth in range(11)])), 2)


def _mean(values: Sequence[float]) -> float | None:
    return float(np.mean(values)) if values else None
