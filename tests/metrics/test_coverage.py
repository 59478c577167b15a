"""A small version of `benchmarks/intervals.py` and `benchmarks/verdicts.py`, on two trained detectors."""

import numpy as np
import pytest

from art_od.core.classes import match_classes
from art_od.metrics.pooled import match_images
from benchmarks import intervals, verdicts
from benchmarks.populations import Population, with_loose_boxes, with_noisy_scores, without_objects

pytestmark = pytest.mark.slow


def population_of(detector, coco):
    """Real attacks would take minutes. Here each rung hides more objects, and corruptions move boxes and scores."""
    table = match_classes(detector.class_names, coco.class_names)
    truths = [record.truth for record in coco.records]
    found = [detector.query(each.image[None] / 255).predictions()[0].relabelled(table) for each in coco]
    hidden = {-2: 0.2, -1: 0.4, 0: 0.6, 1: 0.8}
    attacked = {rung: without_objects(found, truths, share) for rung, share in hidden.items()}
    corrupted = {"loose": with_noisy_scores(with_loose_boxes(found, 0.08), 0.5)}
    return Population(detector.name, truths, found, attacked, corrupted)


@pytest.fixture(scope="module")
def pair(small_yolo, yolo, coco):
    return population_of(small_yolo, coco), population_of(yolo, coco)


@pytest.mark.parametrize("images", [16, 50])
def test_every_kind_of_interval_holds_the_true_figure(pair, images):
    held = {}
    for measure, images_a_unit in intervals.measures(*pair):
        held |= intervals.coverage(measure, len(pair[0].truths), images // images_a_unit, 150)
    # In 150 samples, a coverage of 92 % shows as less than 86 % about once in 300 times.
    assert min(held.values()) >= 86, held
    assert 93 <= np.median(list(held.values())) <= 98, held


def test_the_gate_seldom_passes_a_loss_of_three_points(pair):
    old = match_images(pair[0].truths, pair[0].clean)
    for name, worse in verdicts.worse_models(pair[0], 3):
        for images in (16, 100):
            assert verdicts.passes(old, worse, 3, [2], images, 100)[0] <= 5, (name, images)


def test_the_gate_fails_a_loss_of_ten_points(pair):
    old = match_images(pair[0].truths, pair[0].clean)
    failed = [verdicts.fails(old, worse, 10, 50, 100) for _, worse in verdicts.worse_models(pair[0], 10)]
    assert np.mean(failed) >= 95, failed


def test_the_gate_seldom_fails_a_model_that_is_no_worse(pair):
    assert verdicts.false_failures(*map(intervals.Model.of, pair), 50, 100) <= 5
