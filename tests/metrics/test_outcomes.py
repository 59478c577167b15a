import numpy as np
import pytest
from skimage import data, metrics

from art_od import Detections
from art_od.metrics.distortion import distortion
from art_od.metrics.outcomes import Goal, error_rates, fates, fooled
from art_od.metrics.robustness import drop, effective_robustness, relative_robustness


def row_of(*entries, **fields):
    """Squares of side 10, each given by its left edge and label."""
    boxes = [[left, 0, left + 10, 10] for left, _ in entries]
    return Detections.from_dict({"boxes": boxes, "labels": [label for _, label in entries], **fields})


def test_fates_of_objects():
    truth = row_of((0, 0), (100, 0), (200, 0), (300, 0), (400, 0))
    clean = row_of((0, 0), (100, 0), (200, 0), (300, 0), (700, 1))
    attacked = row_of((1, 0), (100, 1), (206, 0), (500, 2), (600, 2), (700, 1))
    expected = {"kept": 25, "mislabelled": 25, "displaced": 25, "vanished": 25, "invented_per_image": 1}
    assert fates([clean, row_of()], [attacked, row_of()], [truth, row_of()]) == expected


def test_error_rates_ignore_crowds_and_count_repeats_as_false():
    truths = [row_of((0, 0), (100, 0), (200, 1), iscrowd=[0, 0, 1]), row_of((0, 2))]
    found = [row_of((0, 0), (1, 0), (200, 1), (201, 1), (300, 3)), row_of()]
    assert error_rates(found, truths, classes=4) == pytest.approx(
        {
            "false_negative_rate": 100 * 2 / 3,
            "false_positive_rate": 100 * 1 / (3 + 3),
            "false_positives_per_image": 1,
            "image_blind_degree": 50,
            "instance_blind_degree": 2.5,
        }
    )


@pytest.mark.parametrize(
    ("outcome", "success", "failure"),
    [
        ("vanishing", [], [(0, 0)]),
        ("fabrication", [(0, 0), (50, 0), (90, 1)], [(0, 0), (90, 1)]),
        ("random output", [(0, 0)], [(0, 0), (50, 0), (90, 1)]),
        ("miscategorization", [(0, 1)], []),
    ],
)
def test_each_outcome_has_its_own_goal(outcome, success, failure):
    clean = row_of((0, 0), (50, 0))
    assert [fooled(outcome, clean, row_of(*entries)) for entries in (success, failure)] == [True, False]


def test_a_targeted_goal_needs_the_label_and_the_overlap():
    goal = Goal(row_of((0, 3)), iou=0.7)
    assert [goal.is_met(row_of(entry)) for entry in ((1, 3), (2, 3), (0, 2))] == [True, False, False]
    assert fooled("vanishing", row_of(), row_of()) is None


def test_distortion_by_hand():
    original = np.full((3, 2, 5), 250, np.uint8)
    changed = original.copy()
    changed[:2, 0, 0], changed[0, 1, 1] = (253, 246), 238
    psnr = 10 * np.log10(255**2 * 30 / 169)
    expected = {"l0": 2, "l1": 19, "l2": 13, "linf": 12, "changed_share": 20, "psnr": psnr, "ssim": None}
    assert distortion(original, changed) == pytest.approx(expected)
    assert distortion(original, original)["psnr"] is None


def test_psnr_and_ssim_equal_scikit_images():
    original = data.chelsea()
    changed = np.uint8(np.clip(original + np.random.default_rng(0).integers(-10, 11, original.shape), 0, 255))
    ours = distortion(original.transpose(2, 0, 1), changed.transpose(2, 0, 1))
    assert ours["psnr"] == pytest.approx(metrics.peak_signal_noise_ratio(original, changed))
    assert ours["ssim"] == pytest.approx(metrics.structural_similarity(original, changed, channel_axis=2), abs=1e-5)


def test_robustness_by_hand():
    assert [drop(50, 10), drop(0, 0), drop(None, 1)] == [80, None, None]
    assert relative_robustness(30, 12) == 18
    # The logarithms 0, 2, 1 lie about the line 0.5, 1, 1.5.
    expected = np.exp([0, 2, 1]) - np.exp([0.5, 1, 1.5])
    assert effective_robustness([10, 20, 30], np.exp([0, 2, 1])) == pytest.approx(expected)
    assert effective_robustness([10, 20, 30], [1, 0, 2]) == [None] * 3
