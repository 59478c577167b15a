"""The objects whose scores changed most between two runs."""

from dataclasses import dataclass

import numpy as np

from art_od.analyses.comparison.pairing import Pair
from art_od.metrics.outcomes import matched_scores
from art_od.metrics.pooled import Matches
from art_od.results.detections import RowDetections

MOST_NAMED = 5
_IMAGES_SEARCHED = 40
_LEAST_CHANGE = 1e-3


@dataclass(frozen=True)
class ObjectChange:
    image: str
    name: str
    box: list[float]
    old: float
    new: float


def changed_objects(pair: Pair, old: Matches, new: Matches, *, clean: bool) -> list[ObjectChange]:
    """It reads only the images in which the scores of the found objects moved most, so large runs stay quick."""

    def found_scores(matches: Matches) -> np.ndarray:
        return np.bincount(matches.image, matches.score * matches.is_hit, matches.images)

    moved = np.abs(found_scores(new) - found_scores(old))
    images = [pair.images[place] for place in np.argsort(-moved, kind="stable")[:_IMAGES_SEARCHED]]
    sides = [RowDetections(row, images) for row in (pair.old, pair.new)]
    old_truths, new_truths = (side.truths if clean else side.attacked_truths for side in sides)
    old_found, new_found = (side.clean if clean else side.attacked for side in sides)
    changes = []
    for place, truth in enumerate(new_truths):
        if len(truth) != len(old_truths[place]):  # Another view may leave objects out.
            continue
        before = matched_scores(old_found[place], old_truths[place]).tolist()
        after = matched_scores(new_found[place], truth).tolist()
        file = sides[1].images[place].file
        for index, (label, box) in enumerate(zip(truth.labels.tolist(), truth.boxes.tolist(), strict=True)):
            if abs(after[index] - before[index]) > _LEAST_CHANGE:
                changes.append(ObjectChange(file, pair.new.scored_names[label], box, before[index], after[index]))
    return sorted(changes, key=lambda each: -abs(each.new - each.old))[:MOST_NAMED]
