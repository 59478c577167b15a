from dataclasses import replace

import numpy as np
import pytest

from art_od.metrics.estimate import difference, estimate, rate
from art_od.metrics.verdict import Change, Limit, gate, judge


def recall(hits, times=1):
    """Of ten objects an image."""
    return rate(np.tile(hits, times), np.full(len(hits) * times, 10))


def change(new, old, times=1, margin=2, doubts=(), identical=False):
    found = estimate(difference(recall(new, times), recall(old, times)), identical=identical)
    return Change(found, Limit(at_least=-margin), doubts)


HALF = estimate(recall([3, 7], 20))
HOLDS = change([5, 6], [6, 5], 500)
FALLS = change([1, 2, 0], [6, 5, 3], 10)
UNCLEAR = change([3, 7], [7, 3], 5)


@pytest.mark.parametrize(
    ("limit", "outcome"),
    [
        (Limit(at_least=40), "pass"),
        (Limit(at_least=49), "inconclusive"),
        (Limit(at_least=51), "inconclusive"),
        (Limit(at_least=60), "fail"),
        (Limit(at_most=60), "pass"),
        (Limit(at_most=40), "fail"),
        (Limit(40, 60), "pass"),
        (Limit(40, 52), "inconclusive"),
        (Limit(60, 70), "fail"),
    ],
)
def test_only_a_bound_decides_and_a_doubt_stops_only_a_pass(limit, outcome):
    assert judge(HALF, limit).outcome == outcome
    doubted = judge(HALF, limit, ["masked gradient"])
    assert (doubted.outcome, doubted.reason) == (
        ("fail", "shown") if outcome == "fail" else ("inconclusive", "doubted")
    )
    assert doubted.doubts == ("masked gradient",)


def test_what_is_missing_or_has_no_interval_never_passes():
    assert judge(None, Limit(at_least=0)).reason == "missing"
    assert judge(estimate(recall([10])), Limit(at_least=0)).reason == "no_interval"
    assert gate([]).verdict.outcome == "inconclusive"
    assert gate([HOLDS]).verdict.outcome == "pass"
    assert gate([HOLDS, Change(None, HOLDS.limit)]).verdict.reason == "missing"
    assert gate([HOLDS, Change(HOLDS.estimate, HOLDS.limit, ["stale"])]).verdict.reason == "doubted"
    assert gate([Change(None, HOLDS.limit), Change(FALLS.estimate, FALLS.limit, ["stale"])]).verdict.outcome == "fail"


@pytest.mark.parametrize(("at_least", "outcome"), [(48, "pass"), (52, "fail")])
def test_the_images_needed_are_about_the_fewest_that_decide(at_least, outcome):
    limit = Limit(at_least=at_least)
    needed = judge(HALF, limit).images_needed
    assert judge(estimate(recall([3, 7], round(0.55 * needed))), limit).outcome == outcome
    assert judge(estimate(recall([3, 7], round(0.35 * needed))), limit).outcome == "inconclusive"
    assert judge(HALF, Limit(at_least=50)).images_needed is None


def test_identical_predictions_pass_at_once_and_are_no_gain():
    same = change([4], [4], margin=0, identical=True)
    assert (gate([same], [same]).verdict.outcome, gate([same]).verdict.reason) == ("pass", "identical")
    assert judge(same.estimate, Limit(at_least=0, strict=True)).outcome == "fail"
    assert gate([change([4, 5], [4, 5])]).verdict.outcome == "inconclusive"


def test_two_models_that_both_score_nothing_pass_only_on_enough_images():
    assert gate([change([0], [0], 100, margin=3)]).verdict.outcome == "pass"
    assert gate([change([0], [0], 16, margin=3)]).verdict.outcome == "inconclusive"


def test_a_fall_to_nothing_on_five_images_does_not_pass():
    assert gate([change([0] * 5, [8, 0, 0, 0, 0])]).verdict.outcome == "inconclusive"


def test_a_real_loss_fails_only_beyond_the_margin():
    old = [5] * 10
    new = [4, 4, 4, *old[3:]]
    assert gate([change(new, old, 100, margin=2)]).verdict.reason == "real_loss"
    assert gate([change(new, old, 100, margin=3.1)]).verdict.outcome == "inconclusive"
    assert gate([change(new, old, 100, margin=4)]).verdict.outcome == "pass"


def test_a_rise_can_be_the_loss():
    rise = change([6, 5, 3], [1, 2, 0], 10).estimate
    assert gate([Change(rise, Limit(at_most=2))]).verdict.outcome == "fail"
    assert gate([Change(FALLS.estimate, Limit(at_most=2))]).verdict.outcome == "pass"


def test_a_class_can_fail_the_gate_but_not_hold_it_up():
    small = [change([0, 0], [10, 10]), change([0], [10]), Change(None, HOLDS.limit), UNCLEAR] * 20
    assert gate([HOLDS], small).verdict.outcome == "pass"
    result = gate([HOLDS], [*small, FALLS])
    assert result.verdict is result.classes[-1]
    assert [each.outcome for each in result.classes].count("fail") == 1


def test_among_many_figures_a_loss_needs_more_evidence():
    slight = change([2, 6], [6, 4], 19)
    assert gate([slight]).verdict.outcome == "fail"
    verdict = gate([slight, *[HOLDS] * 20]).verdict
    assert verdict.outcome == "inconclusive"
    assert verdict.images_needed > 38


def test_a_pass_waits_for_the_least_certain_figure():
    result = gate([change([4, 6], [6, 4], 5), UNCLEAR, HOLDS])
    assert result.verdict is result.whole[1]
    assert result.verdict.images_needed > result.whole[0].images_needed


def test_a_near_copy_passes_only_on_enough_images_to_have_met_a_rare_failure():
    def verdict(times):
        near_copy = change([5, 5.01], [5.01, 5], times)
        return gate([replace(near_copy, at_stake=50)]).verdict

    # Blindness in 4 % of the images would cost the margin, and 74 images miss that less than 5 times in 100.
    assert 0.96**74 < 0.05 < 0.96**73
    assert (verdict(36).outcome, verdict(36).images_needed) == ("inconclusive", 74)
    assert verdict(37).outcome == "pass"
