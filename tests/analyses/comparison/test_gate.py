"""The gate passes only on evidence."""

import copy

import pytest
import torch
from torchvision.io import write_png

import art_od
from tests.analyses.comparison.scenes import NAMES, model, scenes


def gate(old, new, margin=2, **options):
    return art_od.compare(old, new, fail_if_worse=margin, **options)


def figures(comparison):
    return {(each["figure"], each["class_name"]): each for each in comparison.differences}


@pytest.fixture(scope="module")
def baseline(run):
    return run(model(0))


def test_equal_predictions_pass_at_once(run):
    result = gate(run(model(0), limit=3), run(model(0), limit=3), margin=0)
    assert result.verdict == "pass" and {each["direction"] for each in result.differences} == {"same"}


def test_an_equally_good_model_is_inconclusive_until_the_images_or_the_margin_suffice(run, baseline, cli, tmp_path):
    other = run(model(5))
    status, markdown, _ = cli("compare", baseline, other, "--fail-if-worse", 10, "--out", tmp_path / "page")
    result = gate(baseline, other, 10)
    assert status == 3 and markdown.startswith("## Inconclusive")
    assert result.images_needed > 40 and f"About {result.images_needed:,} images would decide" in markdown
    assert not result.to_dict()["passed"]
    assert "Keep the new run" not in (tmp_path / "page" / "report.html").read_text()
    assert gate(baseline, other, 30).verdict == "pass"


@pytest.mark.parametrize("images", [2, 3, 5, 12])
def test_a_model_that_finds_nothing_never_passes_however_few_the_images(run, baseline, images):
    assert gate(baseline, run(model(0, 0, 0), limit=images)).verdict in ("fail", "inconclusive")


def test_a_loss_of_recall_fails_although_the_ranking_is_the_same(run, baseline):
    timid = run(model(0, scale=0.4), confidence=0.4)
    for result in (gate(run(model(0), confidence=0.4), timid), gate(baseline, timid)):
        found = figures(result)
        assert result.verdict == found["clean_recall", None]["verdict"] == "fail"
        assert (found["clean_recall", None]["new"], found["clean_pooled_ap50", None]["difference"]) == (0, 0)
    assert gate(baseline, run(model(0, scale=0.4)), confidence=0.4).verdict == "fail"


def test_each_run_keeps_its_own_threshold(run):
    strict = run(model(0), confidence=0.9)
    assert gate(run(model(0), confidence=0.4), strict).verdict == "fail"
    assert gate(strict, strict).verdict == "pass"


def test_more_false_alarms_fail_although_they_rank_below_every_object(run, baseline):
    noisy = run(model(0, false_alarms=1))
    found = figures(gate(baseline, noisy, confidence=0.4))
    assert found["clean_pooled_ap50", None]["difference"] == 0
    assert found["clean_false_alarms", None]["verdict"] == found["clean_precision", None]["verdict"] == "fail"
    assert figures(gate(noisy, baseline, confidence=0.4))["clean_false_alarms", None]["direction"] == "better"


def test_a_class_that_fell_fails_although_the_whole_rose(run):
    result = gate(run(model(0, dog_recall=0.6, cat_recall=0.1)), run(model(0, dog_recall=0, cat_recall=1)))
    found = figures(result)
    assert found["clean_pooled_ap50", None]["difference"] > 0
    assert result.verdict == found["clean_pooled_ap50", NAMES[1]]["verdict"] == "fail"
    assert "dog" in result.to_markdown().split("\n\n")[1]


def test_a_row_that_either_run_lacks_or_failed_stops_a_pass(run, baseline):
    def broken(estimator, *, context):
        raise RuntimeError("no such luck")

    wider = run(model(0), protocol=[art_od.Protocol(), art_od.Protocol(epsilon=4)])
    failed = run(model(0), ["noise", broken])
    for old, new, cause in (
        (wider, baseline, "The new run lacks noise"),
        (baseline, wider, "The old run lacks noise"),
        (baseline, failed, "no such luck"),
        (failed, baseline, "no such luck"),
        (failed, failed, "no such luck"),
    ):
        result = gate(old, new)
        assert result.verdict == "inconclusive" and cause in result.to_markdown().partition("| Victim")[0]
    assert gate(wider, run(model(0, dog_recall=0))).verdict == "fail"


def test_masked_gradients_are_neither_better_nor_sturdier(toy, toy_data, tmp_path):
    masked = toy.with_changes(model=copy.deepcopy(toy.model))
    for layer in (masked.model, *masked.model.children()):
        layer.register_forward_pre_hook(lambda _, inputs: tuple(each.detach() for each in inputs))
    old, new = (art_od.evaluate(each, "tog-vanishing", toy_data) for each in (toy, masked))
    assert new.rows[0]["adversarial"]["pooled_ap50"] > old.rows[0]["adversarial"]["pooled_ap50"] + 20
    result = gate(old, new, margin=100)
    assert result.verdict == "inconclusive"
    assert figures(result)["attacked_pooled_ap50", None]["direction"] == "doubted"
    assert "gradients may be masked" in result.to_markdown().partition("| Victim")[0]


def test_only_the_current_weights_and_images_count(run, baseline):
    reused = run(model(0), limit=10, protocol=art_od.Protocol(epsilon=4))
    old = run(model(0), limit=10, protocol=art_od.Protocol(epsilon=4))
    run(model(0), out=old)
    run(model(1, dog_recall=0), out=reused)
    result = gate(old, reused)
    assert result.verdict == "fail" and {each["images"] for each in result.differences} == {40}
    assert len(figures(result)) == len(result.differences)
    run(model(0), out=reused)  # The first weights return, with the results that the store has kept.
    assert gate(baseline, reused).verdict == "pass"


def test_a_breaking_point_of_earlier_weights_is_missing(toy, toy_data, tmp_path):
    other = toy.with_changes(model=copy.deepcopy(toy.model))
    with torch.no_grad():
        next(other.model.parameters()).mul_(1.001)
    for name in ("old", "new"):
        art_od.breaking_point(toy, toy_data, out=tmp_path / name)
        art_od.evaluate(toy, "noise", toy_data, out=tmp_path / name)
    same = gate(tmp_path / "old", tmp_path / "new")
    assert same.verdict == figures(same)["breaking_point", None]["verdict"] == "pass"
    result = art_od.evaluate(other, "noise", toy_data, out=tmp_path / "new")
    assert "earlier version" in result.breaking_points[0]["warnings"][0]
    stale = gate(tmp_path / "old", tmp_path / "new", margin=100)
    assert stale.verdict == "inconclusive" and ("breaking_point", None) not in figures(stale)
    assert "The new run lacks the breaking point" in stale.to_markdown()


def test_without_annotations_the_new_model_is_held_to_the_old_ones_predictions(run, tmp_path):
    data = tmp_path / "bare"
    data.mkdir()
    for sample in scenes():
        write_png(sample.image, data / f"{sample.id}.png")
    old = run(model(0), data=data)
    result = gate(old, run(model(0, names=NAMES[::-1]), data=data))
    clean = figures(result)["clean_pooled_ap50", None]
    assert (result.verdict, clean["old"], clean["new"]) == ("fail", 100, 0)
    assert gate(old, run(model(0), data=data)).verdict == "pass"


def test_the_first_lines_say_that_nothing_was_attacked(baseline, toy, toy_data):
    assert "Nothing was attacked" in gate(baseline, baseline).to_markdown().partition("| Victim")[0]
    attacked = art_od.evaluate(toy, ["noise", "tog-vanishing"], toy_data)
    assert "Nothing was attacked" not in gate(attacked, attacked).to_markdown()
