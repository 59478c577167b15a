"""A small version of `benchmarks/intervals.py` and `benchmarks/verdicts.py`, on one trained detector's detections."""

import pytest

from art_od.core.classes import match_classes
from benchmarks.populations import Population, with_loose_boxes, with_noisy_scores, without_objects

pytestmark = pytest.mark.slow


def population_of(name, truths, found):
    """Real attacks would take minutes. Here each rung hides more objects, and corruptions move boxes and scores."""
    attacked = {
        rung: without_objects(found, truths, share) for rung, share in {-2: 0.2, -1: 0.4, 0: 0.6, 1: 0.8}.items()
    }
    return Population(name, truths, found, attacked, {"loose": with_noisy_scores(with_loose_boxes(found, 0.08), 0.5)})


@pytest.fixture(scope="module")
def pair(small_yolo, coco):
    table = match_classes(small_yolo.class_names, coco.class_names)
    truths = [record.truth for record in coco.records]
    found = [small_yolo.query(each.image[None] / 255).predictions()[0].relabelled(table) for each in coco]
    other = with_noisy_scores(with_loose_boxes(found, 0.06), 1)
    return population_of("detector", truths, found), population_of("other", truths, other)
