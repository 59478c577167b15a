import contextlib
import io
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from art_od import Detections
from art_od.core.classes import match_classes
from art_od.metrics import pooled
from art_od.metrics.outcomes import error_rates
from art_od.metrics.pooled import Matches, false_alarms, match_images, pooled_ap50, precision, recall


def objects(*rows):
    """Rows of x1, y1, x2, y2, label and score."""
    table = np.reshape(rows, (-1, 6))
    return Detections.from_dict({"boxes": table[:, :4], "labels": table[:, 4], "scores": table[:, 5]})


def random_case(seed=0, images=12):
    """With crowds, ignored objects, overlapping objects, empty images, and a class 3 that has no object."""
    random = np.random.default_rng(seed)
    truths, found = [], []
    for _ in range(images):
        count = random.integers(0, 9)
        corners = random.uniform(0, 60, (count, 2))
        boxes = np.hstack([corners, corners + random.uniform(40, 150, (count, 1))])
        labels = random.integers(0, 3, count)
        is_crowd = random.random(count) < 0.25
        area = np.where(is_crowd & (random.random(count) < 0.5), -1, 100)
        truths.append(Detections.from_dict({"boxes": boxes, "labels": labels, "iscrowd": is_crowd, "area": area}))
        guesses = np.repeat(boxes, 3, 0) + np.repeat(random.normal(0, 15, (3 * count, 1)), 4, 1)
        guessed = np.where(random.random(3 * count) < 0.8, np.repeat(labels, 3), 3)
        found.append(Detections.from_dict({"boxes": guesses, "labels": guessed, "scores": random.random(3 * count)}))
    return truths, found


def by_pycocotools(truths, found, cap=100):
    """Each class of each image becomes an image of its own, so COCO matches and caps by class, and draws one curve."""

    def index(per_image):
        records = []
        for image, each in enumerate(per_image):
            for row, (x1, y1, x2, y2) in enumerate(each.boxes.tolist()):
                area = 1 if each.area is None else float(each.area[row])
                record = {"image_id": 100 * image + int(each.labels[row]), "category_id": 1, "id": len(records) + 1}
                record["iscrowd"] = each.iscrowd is not None and bool(each.iscrowd[row]) and area >= 0
                records.append(record | {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": area})
                records[-1]["score"] = float(each.scores[row])
        result = COCO()
        result.dataset = {"images": images, "annotations": records, "categories": [{"id": 1}]}
        result.createIndex()
        return result

    pairs = enumerate(zip(truths, found, strict=True))
    numbers = {100 * image + label for image, pair in pairs for each in pair for label in each.labels.tolist()}
    images = [{"id": number} for number in sorted(numbers)]
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(index(truths), index(found), "bbox")
        evaluation.params.iouThrs = np.array([0.5])
        evaluation.params.areaRng = [[0, 1e10]]
        evaluation.params.maxDets = [cap]
        evaluation.evaluate()
        evaluation.accumulate()
    return 100 * evaluation.eval["precision"].mean()


def smooth_ap50(matches):
    is_hit = matches.is_hit[np.argsort(-matches.score, kind="stable")]
    precisions = np.cumsum(is_hit) / np.arange(1, len(is_hit) + 1)
    area = sum(precisions[place:].max() for place in np.flatnonzero(is_hit)) / len(matches.object_label)
    return 100 * (precisions.max() + 100 * area) / 101


def assert_same(first, second):
    for name, array in vars(first).items():
        np.testing.assert_array_equal(array, getattr(second, name), name, strict=True)


@pytest.mark.parametrize("cap", [100, 2])
@pytest.mark.parametrize("seed", range(10))
def test_pooled_ap50_equals_pycocotools(seed, cap):
    truths, found = random_case(seed)
    assert pooled_ap50(match_images(truths, found, cap)).value == pytest.approx(by_pycocotools(truths, found, cap))


def test_pooled_ap50_of_a_trained_detector_equals_pycocotools(small_yolo, coco):
    samples = [coco[index] for index in range(20)]
    truths = [each.truth for each in samples]
    found = [small_yolo.query(each.image[None] / 255).predictions()[0] for each in samples]
    table = match_classes(small_yolo.class_names, coco.class_names)
    found = [each.relabelled(table) for each in found]
    value = pooled_ap50(match_images(truths, found)).value
    assert value > 10
    assert value == pytest.approx(by_pycocotools(truths, found))


def test_a_detection_of_a_class_without_objects_is_false():
    truth = objects([0, 0, 10, 10, 0, 1])
    found = objects([0, 0, 10, 10, 7, 0.9], [0, 0, 10, 10, 0, 0.8])
    assert pooled_ap50(match_images([truth], [found])).value == 50


@pytest.mark.parametrize("units", [None, [5, 5, 5, 2, 2, 9, 9, 9, 9, 2, 0, 0]])
@pytest.mark.parametrize("cells", [1, 50, 2**16])
@pytest.mark.parametrize("seed", range(3))
def test_leaving_out_equals_scoring_again(seed, cells, units, monkeypatch):
    monkeypatch.setattr(pooled, "_CELLS_AT_ONCE", cells)
    truths, found = random_case(seed)
    if seed:  # Ties
        found = [replace(each, scores=torch.round(each.scores, decimals=1)) for each in found]
    whole = match_images(truths, found)
    unit_of_image = np.arange(12) if units is None else np.array(units)
    rests = []
    for unit in np.unique(unit_of_image):
        others = np.flatnonzero(unit_of_image != unit)
        rests.append(match_images([truths[each] for each in others], [found[each] for each in others]))
    figure = pooled_ap50(whole, units)
    changes = [smooth_ap50(each) - smooth_ap50(whole) for each in rests]
    assert figure.left_out - figure.value == pytest.approx(changes)
    for measure in (recall, precision, false_alarms):
        assert measure(whole, units).left_out == pytest.approx([measure(each).value for each in rests])


def test_a_recall_at_one_of_the_101_points_does_not_widen_the_interval():
    def spread(hits):
        truths = [objects([0, 0, 10, 10, 0, 1])] * 1000
        return pooled_ap50(match_images(truths, truths[:hits] + [objects()] * (1000 - hits))).left_out.std()

    assert spread(500) == pytest.approx(spread(505), rel=0.01)


def test_parts_of_matches_equal_matching_again():
    truths, found = random_case()
    matches = match_images(truths, found)
    chosen = [7, 0, 7, 3]
    again = match_images([truths[each] for each in chosen], [found[each] for each in chosen])
    assert_same(matches.of_images(chosen), again)

    other = [each.above(0.5) for each in found]
    where = np.arange(12) % 3 == 0
    again = match_images(truths, [other[each] if where[each] else found[each] for each in range(12)])
    assert_same(matches.substituted(where, match_images(truths, other)), again)

    of_class = ([each[each.labels == 1] for each in side] for side in (truths, found))
    assert pooled_ap50(matches.of_classes([1])).value == pytest.approx(by_pycocotools(*of_class))


def test_rates_at_a_confidence_equal_those_of_the_confident_detections():
    truths, found = random_case()
    truths = [replace(each, area=None) for each in truths]
    confidence = float(found[0].scores[0])
    matches = match_images(truths, found).above(confidence)
    confident = [each.above(confidence) for each in found]
    expected = error_rates(confident, truths, 4)
    assert recall(matches).value == pytest.approx(100 - expected["false_negative_rate"])
    assert false_alarms(matches).value == pytest.approx(expected["false_positives_per_image"])
    hits = recall(matches).value / 100 * len(matches.object_label)
    assert precision(matches).value == pytest.approx(100 * hits / (hits + 12 * expected["false_positives_per_image"]))


@pytest.mark.parametrize("images", [0, 12])
def test_matches_can_be_stored(images):
    matches = match_images(*random_case(images=images))
    assert_same(Matches(**safetensors.numpy.load(safetensors.numpy.save(vars(matches)))), matches)


def test_the_same_score_is_told_from_the_same_predictions():
    truths = [objects([0, 0, 10, 10, 0, 1])]
    first, again, second = (match_images(truths, [objects([0, 0, 10, y, 0, 0.5])]) for y in (10, 10, 11))
    assert pooled_ap50(first).value == pooled_ap50(second).value
    assert first.has_same_predictions(again)
    assert not first.has_same_predictions(second)


def test_without_objects_there_is_no_figure_and_without_detections_it_is_zero():
    one = [objects([0, 0, 10, 10, 0, 1])]
    assert np.isnan(pooled_ap50(match_images([objects()], one)).value)
    assert pooled_ap50(match_images(one, [objects()])).value == 0
