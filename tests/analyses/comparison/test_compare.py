import json

import pytest

import art_od
from art_od import UsageError
from tests.analyses.comparison.scenes import NAMES, model, scenes


@pytest.fixture(scope="module")
def good_and_bad(run):
    return run(model(0)), run(model(1, dog_recall=0.1))


def test_a_worse_model_fails_the_gate_and_the_other_way_round_passes(good_and_bad, cli):
    good, bad = good_and_bad
    status, markdown, _ = cli("compare", good, bad, "--fail-if-worse", 2)
    assert status == 1 and markdown.startswith("## Failed") and "| =dog\\|\\* |" in markdown
    others = ([bad, good, "--fail-if-worse", 2], [good, bad], [good, bad, "--fail-if-worse", 90])
    assert [cli("compare", *rest)[0] for rest in others] == [0] * 3


def test_differences_are_those_of_the_two_runs_own_figures(good_and_bad, cli):
    old, new = (json.loads((each / "results.json").read_text())["rows"][0] for each in good_and_bad)
    result = json.loads(cli("compare", *good_and_bad, "--json", "--fail-if-worse", 2)[1])
    found = {each["figure"]: each for each in result["differences"] if each["class_name"] is None}
    assert (result["kind"], result["format"], result["verdict"], result["passed"]) == ("comparison", 3, "fail", False)
    assert len(found) == 2
    for figure, side in (("clean_pooled_ap50", "clean"), ("attacked_pooled_ap50", "adversarial")):
        own = found[figure]
        assert own["difference"] == pytest.approx(new[side]["pooled_ap50"] - old[side]["pooled_ap50"])
        assert own["interval"][0] < own["difference"] < own["interval"][1] < 0
        assert own["verdict"] == "fail"
    clean = found["clean_pooled_ap50"]
    assert clean["classes"][0]["class"] == NAMES[1]
    assert abs(clean["objects"][0]["new"] - clean["objects"][0]["old"]) > 0.9


def test_models_that_differ_only_by_luck_seldom_fail(run):
    runs = [run(model(seed)) for seed in range(10, 16)]
    results = [art_od.compare(old, new, fail_if_worse=0) for old in runs for new in runs if old != new]
    assert sum(bool(each.failed) for each in results) <= 1
    assert max(abs(each.differences[0]["difference"]) for each in results) > 5


def test_only_the_images_that_both_have_are_compared(run, good_and_bad):
    result = art_od.compare(good_and_bad[0], run(model(0), limit=20))
    assert {(each["images"], each["difference"], each["real"]) for each in result.differences} == {(20, 0, False)}
    assert any("share 20 images" in note for note in result.notes)


def test_a_defence_is_compared_with_none(run, good_and_bad):
    result = art_od.compare(good_and_bad[0], run(model(0), defences="jpeg", limit=4))
    assert "The defences changed from none to jpeg." in result.notes


def test_results_are_compared_as_their_folders_are(good_and_bad):
    old, new = (art_od.evaluate(each, "noise", scenes()) for each in (model(0), model(1, dog_recall=0.1)))
    assert art_od.compare(old, new).differences == art_od.compare(*good_and_bad).differences
    folder = old.folder
    del old
    assert not folder.exists()


def test_runs_that_cannot_be_compared_say_why(run, good_and_bad, cli, tmp_path):
    def broken(estimator, *, context):
        raise RuntimeError("no such luck")

    broken.__name__ = "noise"
    causes = {
        "different labels": run(model(0, name="other"), limit=2),
        "fewer than two images": run(model(0), data=scenes(44).select(range(40, 44))),
        "same attack, threat": run(model(0), protocol=art_od.Protocol(epsilon=4), limit=2),
        "no such luck": run(model(0), broken, limit=2),
        "not a run folder": tmp_path,
    }
    for cause, folder in causes.items():
        status, _, error = cli("compare", good_and_bad[0], folder, "--fail-if-worse", 1)
        assert status == 2 and cause in error
    with pytest.raises(UsageError, match="fail-if-worse"):
        art_od.compare(*good_and_bad, fail_if_worse=-1)
    with pytest.raises(UsageError, match="goes with --fail-if-worse"):
        art_od.compare(*good_and_bad, breaking_point_margin=5)
