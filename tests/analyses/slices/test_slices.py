import csv
import json
from pathlib import Path

import numpy as np
import pytest

import art_od
from art_od.analyses.slices.measure import Confident, tag_slices
from art_od.analyses.slices.search import search
from art_od.core.detections import Detections
from tests.analyses import street

STREET = "python:tests.analyses.street:detector"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return street.write(tmp_path_factory.mktemp("street") / "data", 90)


def test_evaluate_shows_recall_by_class_size_and_tag_under_each_threat_as_verify_measures_it(cli, data):
    same = ["--victim", STREET, "--data", data, "--tags", data.parent / "tags.csv", "--confidence", 0.4]
    status, out, _ = cli(
        "evaluate", *same, "--attack", "noise", "--corruption", "glare", "--severity", 1, "--out", "run"
    )
    assert status == 0 and "time: night" in out and "glare at severity 1" in out
    noise, glare = json.loads(Path("run/results.json").read_text())["slices"]
    slices = {"night": {"where": {"time": "night"}}, "small": {"sizes": "small"}, "car": {"classes": "car"}}
    under = {"under": {"corruption": "glare", "severity": 1}, "measure": "recall", "at_least": 5}
    content = {"format": 1, "confidence": 0.4, "requirements": [{"name": k, **v, **under} for k, v in slices.items()]}
    for expected in art_od.verify(content, STREET, data, tags=data.parent / "tags.csv").requirements:
        (own,) = [each for each in glare["slices"] if each["value"] == expected["name"]]
        assert (own["recall"], own["clean_recall"]) == pytest.approx((expected["figure"], expected["clean_figure"]))
        assert own["objects"] == expected["objects"]
    assert len(noise["slices"]) == 4 + 3 + 2
    assert len(list(csv.DictReader(Path("run/tables/slices.csv").read_text("utf-8-sig").splitlines()))) == 18

    # The folder alone gives the same, with its tags and photographs.
    page = Path("run/report.html").read_text()
    assert cli("report", "run")[0] == 0 and Path("run/report.html").read_text() == page
    assert "The worst photographs with “time: night”" in page and "missed car" in page


def test_a_planted_slice_is_named_first_by_its_tag_or_else_by_its_looks(data):
    tagged = art_od.evaluate(street.detector(), "none", data, tags=data.parent / "tags.csv").weak_slices
    assert [(each["name"], each["value"]) for each in tagged] == [("time", "night")]
    assert tagged[0]["recall"] < 30 < 60 < tagged[0]["recall_of_rest"]
    assert all(street.is_night(int(Path(name).stem)) for name in tagged[0]["worst_images"])
    first, *_ = art_od.evaluate(street.detector(), "none", data).weak_slices
    assert first["name"] == "brightness" and first["value"].startswith("darkest quarter")
    assert not art_od.evaluate(street.detector(0.7, 0.7), "none", data, tags=data.parent / "tags.csv").weak_slices


def test_shuffled_tags_are_hardly_ever_named():
    """Half of the images are hard, so that their objects are missed together."""
    luck = np.random.default_rng(0)
    truths = [
        Detections.from_dict(dict(zip(("boxes", "labels"), street.objects_of(n), strict=True))) for n in range(150)
    ]
    found = [each[(luck.random(len(each)) < luck.choice([0.15, 0.9])).nonzero()[0].tolist()] for each in truths]
    confident = Confident(truths, found, 0.5, 100)
    named = 0
    for _ in range(100):
        tags = [{f"tag {values}": str(luck.integers(values)) for values in (2, 4, 12, 20)} for _ in truths]
        result = search(confident, street.NAMES, tag_slices(tags), None)
        named += any(each.slice.kind == "tag" for each in result.weak)
        assert result.searched > 25
    assert named <= 5


def test_compare_shows_both_recalls_by_slice_and_fails_a_model_that_has_gone_blind_in_one(cli, data, tmp_path):
    tags = data.parent / "tags.csv"
    for name, victim in {"old": street.detector(0.7, 0.9), "new": street.detector(1, 0.2)}.items():
        art_od.evaluate(victim, data=data, corruption=street.dim, severity=1, confidence=0.4, out=name)
    assert art_od.compare("old", "new", fail_if_worse=30).verdict == "pass"
    comparison = art_od.compare("old", "new", fail_if_worse=30, tags=tags, out="both")
    assert {each["slice"] for each in comparison.failed} == {"time: night"}
    (corrupted,) = [
        each for each in comparison.differences if each["figure"] == "corrupted_recall" and not each["slice"]
    ]
    night = next(each for each in corrupted["slices"] if each["value"] == "night")
    assert night["threat"] == "dim at severity 1" and night["new"] < 40 < night["old"]
    for text in (comparison.to_markdown(), Path("both/report.html").read_text()):
        assert all(each in text for each in ("size: small", "class: car", "camera: b", "dim at severity 1"))
