import math

import numpy as np
import pytest

from art_od.metrics.ladder import FIRST, HIGHEST, LOWEST, Curve
from art_od.metrics.pooled import Matches


def finding(is_found, seed=0):
    """One object an image, found or not, and no false detection. AP50 is then the share found, to a point."""
    image = np.flatnonzero(is_found)
    every = np.arange(len(is_found))
    scores = np.random.default_rng(seed).random(len(image))
    return Matches(image, 0 * image, scores, np.ones(len(image), bool), every, 0 * every, every + seed)


def curve(strengths, rungs, units=None):
    """Each image is broken from the rung of its strength on."""
    return Curve.measured(finding(strengths > -np.inf), {rung: finding(strengths > rung) for rung in rungs}, units)


def searched(strengths):
    rungs = [FIRST]
    while (rung := curve(strengths, rungs).next_rung()) is not None:
        assert rung not in rungs and LOWEST <= rung <= HIGHEST
        rungs.append(rung)
    return curve(strengths, rungs)


def around(place, images=100, seed=0):
    return np.random.default_rng(seed).permutation(np.linspace(place - 2, place + 2, images))


@pytest.mark.parametrize("place", [-4.3, -2, -0.5, 2.7])
def test_the_search_ends_with_what_the_whole_ladder_gives(place):
    found = searched(around(place))
    point = found.breaking_point()
    assert math.log2(point.value) == pytest.approx(place, abs=0.05)
    assert point.interval[0] < point.value < point.interval[1]
    assert point == curve(around(place), range(LOWEST, HIGHEST + 1)).breaking_point()
    assert len(found.rungs) <= 6


def test_off_the_ladder_one_end_is_open():
    above = searched(around(10)).breaking_point()
    assert (above.value, above.interval) == (math.inf, (2**HIGHEST, math.inf))
    below = searched(around(-10)).breaking_point()
    assert (below.value, below.interval) == (0, (0, 2**LOWEST))


def test_a_broken_image_stays_broken_above():
    images = np.arange(100)
    attacked = {0: finding(images >= 30), 1: finding(images < 70), 2: finding(images >= 0)}
    found = Curve.measured(finding(images >= 0), attacked)
    assert [each.value for each in found.attacked] == pytest.approx([70, 40, 40], abs=1)


def test_a_detector_that_finds_nothing_has_no_breaking_point():
    blind = searched(np.full(10, -np.inf))
    assert blind.breaking_point() is None
    assert blind.ratio_to(searched(around(0, 10))) is None


def test_one_clip_gives_no_interval():
    one = curve(around(0), range(-3, 3), [0] * 100)
    assert one.breaking_point().interval is None
    assert one.ratio_to(one).interval is None


def test_the_ratio_is_paired():
    old = searched(around(-1))
    paired = searched(around(0)).ratio_to(old)
    unrelated = searched(around(0, seed=1)).ratio_to(old)
    assert paired.value == pytest.approx(2, rel=0.05)
    assert paired.interval[0] > 1
    assert np.ptp(paired.interval) < np.ptp(unrelated.interval)


def test_only_identical_predictions_have_an_exact_ratio():
    one = searched(around(0))
    assert one.ratio_to(one, identical=True).interval == (1, 1)
    low, high = one.ratio_to(one).interval
    assert low < 0.99 and high > 1.01


def test_a_ratio_with_a_point_off_the_ladder_is_bounded_on_one_side():
    sturdy = searched(around(10))
    low, high = sturdy.ratio_to(searched(around(0))).interval
    assert 8 < low < 16
    assert high == math.inf
    assert sturdy.ratio_to(searched(around(12))).interval == (0, math.inf)
