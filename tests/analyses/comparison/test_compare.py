import json
import zlib

import numpy as np
import pytest
import torch

import art_od
from art_od import UsageError

NAMES = ["cat", "=dog|*"]


def boxes_of(number):
    return [[2, 2, 12, 12], [14, 14, 28 + number % 3, 28]]


def scenes(count=40):
    """Each picture's first pixel says which it is, whatever the noise does to it."""
    items = []
    for number in range(count):
        image = torch.full((3, 32, 32), 0.5)
        image[0, 0, :8] = torch.tensor([float(number >> bit & 1) for bit in range(8)])
        items.append((image, {"boxes": torch.tensor(boxes_of(number)).float(), "labels": torch.tensor([0, 1])}))
    return art_od.load_dataset(items, class_names=NAMES)


def model(seed, dog_recall=0.8, name="model"):
    """Finds each object or not by the luck of its seed."""

    def predict(x):
        number = int(sum(int(bit > 0.5) << place for place, bit in enumerate(x[0, 0, 0, :8])))
        luck = np.random.default_rng([seed, zlib.crc32(x.tobytes())])
        found = luck.random(2) < [0.8, dog_recall]
        return [
            {
                "boxes": np.float32(boxes_of(number))[found],
                "labels": np.arange(2)[found],
                "scores": luck.uniform(0.3, 1, 2)[found],
            }
        ]

    return art_od.as_detector(predict, class_names=NAMES).with_changes(name=name)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    data = scenes()

    def make(victim, attack="noise", data=data, **settings):
        return art_od.evaluate(victim, attack, data, out=tmp_path_factory.mktemp("run"), **settings).out

    return make


@pytest.fixture(scope="module")
def good_and_bad(run):
    return run(model(0)), run(model(1, dog_recall=0.1))


def test_a_worse_model_fails_the_gate_and_the_other_way_round_passes(good_and_bad, cli):
    good, bad = good_and_bad
    status, markdown, _ = cli("compare", good, bad, "--fail-if-worse", 2)
    assert status == 1 and markdown.startswith("## Failed") and "| =dog\\|\\* |" in markdown
    assert [
        cli("compare", *rest)[0]
        for rest in ([bad, good, "--fail-if-worse", 2], [good, bad], [good, bad, "--fail-if-worse", 80])
    ] == [0] * 3


def test_differences_are_those_of_the_two_runs_own_figures(good_and_bad, cli):
    old, new = (json.loads((each / "results.json").read_text())["rows"][0] for each in good_and_bad)
    result = json.loads(cli("compare", *good_and_bad, "--json", "--fail-if-worse", 2)[1])
    found = {each["figure"]: each for each in result["differences"]}
    assert (result["kind"], result["format"], result["passed"], len(found)) == ("comparison", 1, False, 4)
    for figure, side, name in (("clean_ap50", "clean", "ap50"), ("attacked_ap", "adversarial", "ap")):
        assert found[figure]["difference"] == pytest.approx(new[side][name] - old[side][name])
        assert found[figure]["interval"][0] < found[figure]["difference"] < found[figure]["interval"][1] < 0
    assert found["clean_ap50"]["classes"][0]["class"] == NAMES[1]
    assert abs(found["clean_ap50"]["objects"][0]["new"] - found["clean_ap50"]["objects"][0]["old"]) > 0.9
    assert any("too few images to see a change of 2" in note for note in result["notes"])


@pytest.mark.long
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
