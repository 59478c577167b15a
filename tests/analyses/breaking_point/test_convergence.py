from types import SimpleNamespace

import pytest
import torch

import art_od
from art_od.analyses.audit import call, measure
from art_od.analyses.breaking_point.measure import Ladder, search
from art_od.attacks import Auto
from art_od.metrics.estimate import Estimate
from art_od.results.notices import Kind
from art_od.run.options import RunOptions
from art_od.run.run import open_run
from art_od.run.trials import Named
from art_od.testing import FALSE_DEFENCES
from art_od.testing.common import photographs

pytestmark = pytest.mark.slow


@pytest.fixture
def data(toy):
    """Ten small pictures, annotated with what the toy detector finds in them."""
    images = [torch.from_numpy(image) for side in range(60, 80, 4) for image in photographs(side, 80)]
    found = [toy.query(image[None]).predictions()[0].above(toy.confidence) for image in images]
    items = [(image, {"boxes": own.boxes, "labels": own.labels}) for image, own in zip(images, found, strict=True)]
    return art_od.load_dataset(items, class_names=toy.class_names)


def test_an_attack_that_has_converged_keeps_its_ten_queries_and_says_so(toy, data, tmp_path):
    (point,) = art_od.breaking_point(toy, data, out=tmp_path).breaking_points
    longer = point["rivals"][0]
    assert (longer["attack"], longer["queries"], longer["images"]) == ("auto", 50, 8)
    assert point["queries"] == 10 and not any(each["is_stronger"] for each in point["rivals"])
    assert "a longer attack did not do clearly better" in (tmp_path / "report.html").read_text("utf-8")


@pytest.fixture
def aimless_images(monkeypatch):
    """Makes `auto` aimless with ten queries, and holds the sum of each image that it has attacked so."""
    perturb = Auto.perturb
    sums = set()

    def aimless_with_ten_queries(attack, batch):
        change = perturb(attack, batch) - batch.images
        if attack.queries != 10:
            return batch.images + change
        sums.add(float(batch.images.sum()))
        return batch.images + change.roll(7, 3)

    monkeypatch.setattr(Auto, "perturb", aimless_with_ten_queries)
    return sums


def test_a_longer_attack_that_does_clearly_better_takes_over(toy, data, tmp_path, aimless_images):
    (point,) = art_od.breaking_point(toy, data, out=tmp_path).breaking_points
    longer = point["rivals"][0]
    assert point["queries"] == 50 and longer["is_stronger"] and point["rms"] < longer["rms"]
    assert "The stronger was used" in (tmp_path / "report.html").read_text("utf-8")
    assert not art_od.compare(tmp_path, tmp_path, fail_if_worse=5).failed


def test_an_audit_gives_further_images_only_the_attack_that_won_on_its_sample(toy, data, aimless_images, monkeypatch):
    others = {part: "left out" for part in measure.PARTS if part != "breaking_point"}
    monkeypatch.setattr(call, "_lacking", lambda *_: others)
    monkeypatch.setattr(measure, "FIRST_SAMPLE", 9)
    (point,) = art_od.audit(toy, data, batch_size=1).breaking_points
    assert (point["queries"], point["images"], len(aimless_images)) == (50, 10, 9) and point["rivals"][0]["is_stronger"]


def test_an_attack_without_gradients_takes_over_where_they_are_cut(toy, data):
    (point,) = art_od.breaking_point(FALSE_DEFENCES["cut-gradient"](toy), data).breaking_points
    assert [each["attack"] for each in point["rivals"] if each["is_stronger"]] == ["prfa"]
    assert point["attack_version"] != "auto-v4" and point["curve"][-1]["pooled_ap50_drop"] > 10


def test_ten_queries_do_not_pass_the_gate_beside_fifty_until_they_are_matched(toy, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    art_od.breaking_point(toy, data, limit=2, queries=50, out="old")
    art_od.breaking_point(toy, data, limit=2, out="new")
    unequal = art_od.compare("old", "new", fail_if_worse=5)
    assert unequal.verdict == "inconclusive" and "breaking-point --queries 50" in unequal.to_markdown()
    assert "--queries" not in art_od.compare("new", "old", fail_if_worse=5).to_markdown()
    art_od.breaking_point(toy, data, limit=2, queries=50, out="new")
    assert art_od.compare("old", "new", fail_if_worse=5).verdict == "pass"


def test_only_a_wide_lead_counts_over_a_search_with_more_queries(toy, data):
    def ratio(low):
        return Estimate(3, (low, 4), 10, 10, 10, SimpleNamespace(bounds=lambda _: (low, 4)))

    victim = Named(toy, "toy")
    with open_run(data, [victim], RunOptions(limit=2)) as run:
        short, long = (Ladder.of(search(run, [victim], queries=each)[victim]) for each in (10, 50))
        assert [each.kind for each in short.doubts_beside(long, ratio(1.5))] == [Kind.SHORTER_SEARCH]
        assert not short.doubts_beside(long, ratio(1.7)) and not long.doubts_beside(short, ratio(1.1))
        assert short.is_sturdier_than(long).doubts and not long.is_sturdier_than(short).doubts


def test_other_numbers_of_queries_are_refused(cli, toy_spec, toy_data):
    status, _, error = cli("breaking-point", "--victim", toy_spec, "--data", toy_data, "--queries", 3)
    assert status == 2 and "10 or 50" in error
