import math

import numpy as np
import pytest
from scipy import stats

from art_od.metrics.estimate import difference, drop, estimate, kept, mean, mean_count, rate


def width(figure):
    return np.ptp(estimate(figure).interval)


def test_a_difference_of_counts_has_the_paired_t_interval():
    first, second = np.random.default_rng(0).poisson(20, (2, 200))
    found = estimate(difference(mean_count(first), mean_count(second)))
    assert found.interval == pytest.approx(stats.ttest_rel(first, second).confidence_interval(), abs=0.03)
    one_sided = stats.ttest_rel(first, second, alternative="greater").confidence_interval()
    assert found.bounds(0.05)[0] == pytest.approx(one_sided.low, abs=0.03)


def test_a_rare_event_has_wilsons_upper_bound_and_no_higher_lower_one():
    low, high = estimate(rate(np.arange(1000) < 3, np.ones(1000))).interval
    wilson = stats.binomtest(3, 1000).proportion_ci(method="wilson")
    assert high == pytest.approx(100 * wilson.high, abs=0.05)
    assert low <= 100 * wilson.low


def test_a_figure_that_is_almost_at_its_limit_gets_no_narrow_interval():
    almost_none = rate([0.001] + [0] * 15, np.full(16, 5))
    assert estimate(almost_none).interval[1] > 100 * stats.binomtest(0, 80).proportion_ci(method="wilson").high


@pytest.mark.parametrize("successes", [0, 500, 1000])
def test_a_rate_of_independent_trials_has_wilsons_interval(successes):
    found = estimate(rate(np.arange(1000) < successes, np.ones(1000)))
    wilson = stats.binomtest(successes, 1000).proportion_ci(method="wilson")
    assert found.interval == pytest.approx(100 * np.array(wilson), abs=0.05)


def test_repeated_frames_add_no_certainty():
    for hits in (np.arange(20) % 4, np.zeros(20)):
        once = estimate(rate(hits, np.full(20, 3)))
        repeated = estimate(rate(np.repeat(hits, 50), np.full(1000, 3), np.arange(1000) // 50))
        assert repeated.interval == pytest.approx(once.interval)
        assert (repeated.images, repeated.units, repeated.objects) == (1000, 20, 3000)


def test_arithmetic_equals_leaving_each_image_out():
    first, second, clean = np.random.default_rng(0).integers(1, 9, (3, 10))

    def figure(images):
        one, other, before = (mean_count(each[images]) for each in (first, second, clean))
        return difference(drop(mean([one, other]), before), drop(one, before))

    whole = figure(np.arange(10))
    assert whole.value == pytest.approx(100 * (first - second).sum() / 2 / clean.sum())
    assert whole.left_out == pytest.approx([figure(np.delete(np.arange(10), each)).value for each in range(10)])


@pytest.mark.parametrize(("images", "least"), [(2, 50), (3, 50), (16, 10), (100, 1)])
def test_no_interval_at_an_end_is_narrow(images, least):
    objects = np.full(images, 5)
    none = rate(0 * objects, objects)
    every = rate(objects, objects)
    for figure in (none, every, drop(none, every), drop(every, every), difference(none, none), kept(none, every)):
        assert width(figure) > least
    assert width(mean_count(0 * objects)) > least / 100


def test_intervals_hold_their_value_and_stay_in_range():
    random = np.random.default_rng(0)
    for _ in range(500):
        objects = random.integers(0, 4, random.integers(1, 6))
        first, second = (rate(random.binomial(objects, random.random()), objects) for _ in range(2))
        ranges = [(first, 0, 100), (difference(first, second), -100, 100), (drop(first, second), -math.inf, 100)]
        for figure, lowest, highest in [*ranges, (mean_count(objects), 0, math.inf)]:
            found = estimate(figure)
            if found and found.interval:
                low, high = found.interval
                assert lowest <= low <= found.value <= high <= highest
                assert low <= found.bounds()[0] < found.bounds()[1] <= high


def test_one_object_or_one_clip_gives_no_interval():
    for figure in (rate([1, 0, 0], [1, 0, 0]), rate([1, 0, 1], [1, 1, 1], [4, 4, 4]), mean_count([3])):
        assert estimate(figure).interval is None
        assert estimate(figure).bounds() == (-math.inf, math.inf)


def test_an_undefined_figure_has_no_estimate():
    none = rate([0, 0], [1, 1])
    for figure in (rate([0, 0], [0, 0]), rate([], []), drop(none, none), mean([none, rate([0, 0], [0, 0])])):
        assert estimate(figure) is None


def test_only_identical_predictions_give_an_exact_difference():
    figure = rate([1, 0, 2, 1], [2, 2, 2, 2])
    assert width(difference(figure, figure)) > 50
    assert estimate(difference(figure, figure), identical=True).interval == (0, 0)


def test_figures_of_other_images_cannot_be_combined():
    with pytest.raises(ValueError, match="same images"):
        difference(mean_count([1, 2, 3]), mean_count([1, 2, 3], [0, 0, 1]))
    with pytest.raises(ValueError, match="as many units"):
        mean_count([1, 2, 3], [0, 1])
