"""The sentences follow from the figures."""

import html
import re
from pathlib import Path

import pytest

import art_od
from art_od import Detections, Protocol, evaluate
from art_od.analyses.remedies.measure import Change, Checks, Finding, RemedyTest
from art_od.analyses.remedies.present import remedy_conclusion
from art_od.metrics.estimate import difference, estimate, rate
from art_od.metrics.outcomes import box_fates
from art_od.metrics.verdict import exceeds
from art_od.testing.toy import ToyDetector
from tests.defences.test_defences import Rounding


def conclusion(folder):
    section = re.search(r'id="conclusions".*?</section>', Path(folder, "report.html").read_text("utf-8"), re.DOTALL)[0]
    return html.unescape(re.sub(r"<[^>]+>", "", section))


def test_a_loss_is_told_with_its_interval_and_beside_noise(toy, toy_data, tmp_path):
    attack, noise = evaluate(toy, ["tog-untargeted", "noise"], toy_data, out=tmp_path).rows
    text, (low, high) = conclusion(tmp_path), attack["intervals"]["pooled_ap50_drop"]
    assert f"loses {attack['pooled_ap50_drop']:.1f} % of its pooled AP50" in text
    assert f"at most {noise['pooled_ap50_drop']:.1f} %" in text
    assert f"{low:.1f} to {high:.1f} %" in text and "4 images, which is too few" in text
    assert "AP50 is average precision" in text and "--attack auto" in text


def test_equal_detectors_are_not_told_apart(toy_data, tmp_path):
    evaluate(
        [ToyDetector().with_changes(name=name) for name in "AB"],
        "art-fgsm",
        toy_data,
        protocol=Protocol(epsilon=1),
        out=tmp_path,
    )
    assert "The lead of A could be chance: its 95 % interval is -" in conclusion(tmp_path)


def test_no_detector_is_called_the_sturdiest_on_a_lead_that_could_be_chance(toy_data, tmp_path):
    art_od.breaking_point([ToyDetector().with_changes(name=name) for name in "AB"], toy_data, limit=2, out=tmp_path)
    assert "Beside it stands B" in conclusion(tmp_path) and "sturdiest" not in conclusion(tmp_path)


def test_a_lead_is_told_at_the_budget_that_tells_most_and_shows_nothing_if_it_is_doubted(toy, toy_data, tmp_path):
    sturdy = ToyDetector().with_changes(name="sturdy")
    sturdy.set_params(preprocessing_defences=[Rounding()])  # It hides the gradient, so the attack takes nothing.
    rows = evaluate([toy, sturdy], "art-fgsm", toy_data, protocol=[Protocol(epsilon=1), Protocol()], out=tmp_path).rows
    drop = max(row["pooled_ap50_drop"] for row in rows)
    assert f"L-inf 10/255, sturdy loses least: 0.0 %, against {drop:.1f} %" in conclusion(tmp_path)
    assert "The lead of sturdy shows nothing" in conclusion(tmp_path) and "may be masked" in conclusion(tmp_path)


def test_a_failed_row_comes_before_other_advice(toy, toy_data, tmp_path):
    def broken(estimator, *, context):
        class Attack:
            def generate(self, x, y=None):
                raise RuntimeError("no")

        return Attack()

    evaluate(toy, [broken, "noise"], toy_data, out=tmp_path)
    text = conclusion(tmp_path)
    assert "1 of 2 rows has no scores" in text and "only a control" in text and "run the same command again" in text


def test_a_comparison_has_a_page_that_names_both_models(toy_data, tmp_path):
    digests = []
    for seed, name in enumerate(("old", "new")):
        rows = evaluate(ToyDetector(seed).with_changes(name="best"), "noise", toy_data, out=tmp_path / name).rows
        digests.append(rows[0]["victim_digest"])
    comparison = art_od.compare(tmp_path / "old", tmp_path / "new", fail_if_worse=2, out=tmp_path / "both")
    worst, text = comparison.failed[0], conclusion(tmp_path / "both")
    assert "Failed: " in text and f"from {worst['old']:.1f} to {worst['new']:.1f}" in text
    assert all(each in (tmp_path / "both" / "report.html").read_text("utf-8") for each in digests)
    with pytest.raises(art_od.UsageError, match="run folder"):
        art_od.compare(tmp_path / "old", tmp_path / "new", out=tmp_path / "new")


def test_only_a_gain_that_survives_is_said_to_help():
    def gain(is_real):
        before = rate([0, 1] * 20, [4] * 40)
        after = rate([3, 2] * 20 if is_real else [1, 0] * 20, [4] * 40)
        return exceeds(estimate(difference(after, before)), 0)

    def finding(remedy, *, seems_to_help=True, survives=False, error=None):
        return Finding(
            test=RemedyTest(victim="it", remedy=remedy),
            error=error,
            clean_score=Change(40.0, 38.0, gain(False)),
            breaking_point=Change(0.1, 0.25, gain(seems_to_help)),
            checks=Checks(threat="RMS 1", adaptive=9, transfer=9, change=Change(5, 9, gain(survives))),
        )

    others = [finding("blind"), finding("same", seems_to_help=False)]
    told = remedy_conclusion([finding("free", survives=True), *others, finding("absent", error="no")])
    assert told.found == [
        "Of the 3 remedies tried, 1 helps against an attack that knows the remedy.",
        "With free the breaking point rises from 0.1 to 0.25, while the clean pooled AP50 goes from 40.0 to 38.0.",
        "The gain of blind is gone under an attacker who adapts.",
    ]
    assert "absent could not be tried." in told.doubts and "none helps" in remedy_conclusion(others).found[0]


def boxes(*objects):
    corners = [[left, 0, left + 10, 10] for left, _ in objects]
    return Detections.from_dict(
        {"boxes": corners, "labels": [label for _, label in objects], "scores": [0.9] * len(objects)}
    )


def test_each_detection_has_one_fate_in_a_picture():
    clean, attacked = boxes((0, 1), (20, 1), (40, 1), (21, 3)), boxes((80, 1), (21, 2), (1, 1))
    assert box_fates(clean, attacked) == [
        ("kept", 0, 2),
        ("relabelled", 1, 1),
        ("lost", 2, -1),
        ("lost", 3, -1),
        ("new", -1, 0),
    ]
