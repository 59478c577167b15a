import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from art_od import Detections
from art_od.metrics.precision import average_precision


def objects(*rows):
    """Rows of x1, y1, x2, y2, label and score."""
    table = np.reshape(rows, (-1, 6))
    return Detections.from_dict({"boxes": table[:, :4], "labels": table[:, 4], "scores": table[:, 5]})


def random_case(images=12):
    random, truths, found = np.random.default_rng(0), [], []
    for _ in range(images):
        count = random.integers(0, 9)
        corners = random.uniform(0, 300, (count, 2))
        boxes, labels = np.hstack([corners, corners + random.uniform(8, 150, (count, 1))]), random.integers(0, 3, count)
        truths.append(Detections.from_dict({"boxes": boxes, "labels": labels, "iscrowd": random.random(count) < 0.15}))
        guesses = np.repeat(boxes, 3, 0) + np.repeat(random.normal(0, 5, (3 * count, 1)), 4, 1)
        guessed = np.where(random.random(3 * count) < 0.8, np.repeat(labels, 3), 3)
        found.append(Detections.from_dict({"boxes": guesses, "labels": guessed, "scores": random.random(3 * count)}))
    return truths, found


def by_pycocotools(truths, found):
    def records(per_image):
        for image, each in enumerate(per_image):
            for index, (x1, y1, x2, y2) in enumerate(each.boxes.tolist()):
                crowd = each.iscrowd is not None and bool(each.iscrowd[index])
                box = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1), "iscrowd": crowd}
                yield {
                    "image_id": image,
                    "category_id": int(each.labels[index]),
                    "score": float(each.scores[index]),
                    **box,
                }

    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(len(truths))],
        "categories": [{"id": label} for label in range(4)],
        "annotations": [{"id": number, **record} for number, record in enumerate(records(truths), 1)],
    }
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(list(records(found))), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return 100 * evaluation.stats[[1, 0, 3, 4, 5]]


def test_a_case_worked_by_hand():
    truth = objects([0, 0, 10, 10, 0, 1], [20, 20, 30, 30, 0, 1], [0, 0, 200, 200, 1, 1])
    found = objects([0, 0, 10, 10, 0, 0.9], [50, 50, 60, 60, 0, 0.8], [20, 20, 30, 30, 0, 0.7])
    result = average_precision([truth], [found])
    first_class = 100 * (51 * 1 + 50 * 2 / 3) / 101
    assert [result.per_class[label]["ap50"] for label in (0, 1)] == pytest.approx([first_class, 0])
    assert result.scores == pytest.approx(
        {"ap50": first_class / 2, "ap": first_class / 2, "ap_small": first_class, "ap_medium": None, "ap_large": 0}
    )


def test_scores_equal_pycocotools_summary():
    truths, found = random_case()
    assert list(average_precision(truths, found).scores.values()) == pytest.approx(by_pycocotools(truths, found))


def test_tied_scores_and_more_than_a_hundred_detections_count_as_in_pycocotools():
    random, (truths, found) = np.random.default_rng(1), random_case()
    for index, each in enumerate(found):
        boxes = np.repeat(each.boxes.numpy(), 30, 0) + np.repeat(random.normal(0, 40, (30 * len(each), 1)), 4, 1)
        fields = {"labels": np.repeat(each.labels.numpy(), 30), "scores": random.integers(1, 9, len(boxes)) / 10}
        found[index] = Detections.from_dict({"boxes": boxes, **fields})
    assert max(np.bincount(each.labels, minlength=1).max() for each in found) > 200
    assert list(average_precision(truths, found).scores.values()) == pytest.approx(by_pycocotools(truths, found))


def test_no_detections_score_zero_and_no_objects_are_undefined():
    one = objects([0, 0, 10, 10, 0, 1])
    assert average_precision([one], [objects()]).scores["ap50"] == 0
    assert average_precision([objects()], [one]).scores["ap50"] is None
