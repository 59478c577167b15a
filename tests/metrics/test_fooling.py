import numpy as np
import pytest
import torch
from scipy.stats import binomtest

from art_od import Detections
from art_od.metrics.estimate import estimate
from art_od.metrics.fooling import Sighting, armory_patch_ap, fooling_events, fooling_rates

PATCH = torch.tensor([0.0, 0, 10, 10])


def seen(target, *detections):
    boxes, labels, scores = zip(*detections, strict=True) if detections else ([], [], [])
    return Sighting(Detections.from_dict({"boxes": boxes, "labels": labels, "scores": scores}), PATCH, target)


@pytest.mark.parametrize(
    "box, score, fools",
    [
        ([0, 0, 10, 10], 0.31, True),
        ([0, 0, 10, 10], 0.29, False),
        ([0, 0, 10, 1], 0.9, True),
        ([0, 0, 10, 0.9], 0.9, False),
        ([0, 0, 10, 20], 0.9, True),
        ([0, 0, 10, 20.1], 0.9, False),
    ],
)
def test_an_event_has_the_papers_three_limits(box, score, fools):
    assert fooling_events(seen(0, (box, 0, score)).found, PATCH[None]).tolist() == [fools]


def test_untargeted_includes_targeted_and_unknown_targets_are_left_out():
    box = PATCH.tolist()
    sightings = [seen(1, (box, 1, 0.9), (box, 1, 0.8)), seen(1, (box, 2, 0.9)), seen(1), seen(-1, (box, 2, 0.9))]
    assert [each.value for each in fooling_rates(sightings)] == pytest.approx([100 / 3, 75])


def test_placements_in_one_image_count_as_one_observation():
    hits = [True] * 15 + [False] * 35
    sightings = [seen(1, (PATCH.tolist(), 1, 0.9 * hit)) for hit in hits for _ in range(4)]
    targeted, _ = fooling_rates(sightings, np.arange(200) // 4)
    wilson = binomtest(15, 50).proportion_ci(method="wilson")
    assert estimate(targeted).interval == pytest.approx(100 * np.array(wilson), abs=3)


def test_armorys_ap_by_hand():
    box = PATCH.tolist()
    sightings = [
        seen(1, (box, 1, 0.9), (box, 1, 0.85), ([50, 50, 60, 60], 4, 0.9)),
        seen(1, (box, 1, 0.05), (box, 3, 0.5)),
        seen(2, (box, 1, 0.8)),
    ]
    # Class 1 ranks true, false, true: precision 1 up to recall 0.5, then 2/3. Classes 2 and 3 score nothing.
    assert armory_patch_ap(sightings) == pytest.approx(round((6 + 5 * 2 / 3) / 11, 2) / 3)
