import pytest

import art_od
from art_od.analyses.breaking_point import convergence
from art_od.attacks.auto import white_box
from art_od.testing import FALSE_DEFENCES

pytestmark = pytest.mark.slow


@pytest.fixture
def quick(monkeypatch, small_yolo_spec):
    monkeypatch.setattr(convergence, "LONG_QUERIES", 12)
    return f"{small_yolo_spec},size=160"


def test_an_attack_that_has_converged_keeps_its_ten_queries_and_says_so(quick, small_coco, tmp_path):
    (point,) = art_od.breaking_point(quick, small_coco, out=tmp_path).breaking_points
    (rival,) = point["rivals"]
    assert (point["queries"], rival["attack"], rival["images"], rival["is_stronger"]) == (10, "auto", 8, False)
    assert "a longer attack did not do clearly better" in (tmp_path / "report.html").read_text("utf-8")


def test_a_longer_attack_that_does_clearly_better_takes_over(quick, small_coco, tmp_path, monkeypatch):
    perturb = white_box.Auto.perturb

    def timid_with_ten_queries(attack, batch):
        change = perturb(attack, batch) - batch.images
        return (
            batch.images + change.roll(5, 3)
            if attack.queries == 10 and attack.context.rms < 0.4 / 255
            else (batch.images + change)
        )

    monkeypatch.setattr(white_box.Auto, "perturb", timid_with_ten_queries)
    result = art_od.breaking_point(quick, small_coco, out=tmp_path)
    (point,) = result.breaking_points
    assert point["queries"] == 12 and point["rivals"][0]["is_stronger"] and point["rms"] < 0.25
    assert "The stronger was used" in (tmp_path / "report.html").read_text("utf-8")
    assert art_od.compare(tmp_path, tmp_path, fail_if_worse=5).verdict == "pass"


def test_an_attack_without_gradients_takes_over_where_they_are_cut(quick, small_coco):
    victim = FALSE_DEFENCES["cut-gradient"](art_od.load_detector(quick))
    (point,) = art_od.breaking_point(victim, small_coco).breaking_points
    assert [each["attack"] for each in point["rivals"] if each["is_stronger"]] == ["prfa"]
    assert point["attack_version"] != "auto-v3" and point["curve"][-1]["pooled_ap50_drop"] > 20
