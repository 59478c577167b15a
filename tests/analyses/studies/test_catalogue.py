"""What the survey's other attacks ask of the evaluator: presets, files, their own constraints, and the catalogue."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

import art_od
from art_od.attacks import UDOS, Rendering
from art_od.registry.catalogue import describe
from art_od.threats.rendering import View


@pytest.fixture
def halves(toy_data):
    data = art_od.load_dataset(toy_data)
    return data.select([0, 1]), data.select([2, 3])


def test_a_papers_preset_brings_its_budget_and_is_not_standard(toy, toy_data):
    usual, own = art_od.evaluate(toy, ["evaporate", "evaporate,preset=paper,max_iter=14"], toy_data).rows
    assert (usual["standard"], usual["queries_max"], usual["linf_max"]) == (True, 10, 10)
    assert (own["standard"], own["protocol"], own["queries_max"]) == (False, "paper", 14)
    assert own["linf_max"] > 10 and "the paper's own budget" in own["reasons"]
    assert "query budget" in art_od.evaluate(toy, "evaporate,max_iter=14", toy_data).rows[0]["error"]


def test_a_fitted_file_needs_no_training_data_and_counts_by_content(toy, halves, tmp_path):
    file, versions = tmp_path / "change.safetensors", set()
    for seed in range(2):
        UDOS(toy, size=16, epochs=1, seed=seed).fit(halves[1].select([seed])).save(file)
        (row,) = art_od.evaluate(toy, f"u-dos,file={file}", halves[0], out=tmp_path / "run").rows
        assert (row["status"], row["fit_queries"], row["queries_max"]) == ("ok", 0, 0)
        assert "fitted elsewhere" in row["reasons"][0]
        versions.add(row["attack_version"])
    assert len(versions) == 2
    with pytest.raises(art_od.UsageError, match="holds tog-universal, not u-dos"):
        art_od.evaluate(toy, f"tog-universal,file={file}", halves[0])


@pytest.mark.parametrize(
    "spec, cause",
    [
        ("dag,preset=theirs", "'protocol' or 'paper'"),
        ("prfa,max_iter=0", "max_iter=0"),
        ("daedalus,target=cta", "did you mean 'cat'"),
        ("rendering,hue=0.7", "hue=0.7"),
        ("rad", "--surrogate"),
    ],
)
def test_a_bad_option_is_named(toy, toy_data, spec, cause):
    with pytest.raises(art_od.UsageError, match=cause):
        art_od.evaluate(toy, spec, toy_data)


def test_attacks_on_nms_report_its_load(cli, toy, toy_spec, toy_data):
    _, out, _ = cli(
        "evaluate",
        "--victim",
        toy_spec,
        "--attack",
        "daedalus",
        "--attack",
        "noise",
        "--data",
        toy_data,
        "--out",
        "run",
    )
    flood, noise = json.loads(Path("run/results.json").read_text())["rows"]
    counts = [
        (toy.query(each.image[None] / 255).candidates()[0].scores > 0.5).sum() for each in art_od.load_dataset(toy_data)
    ]
    assert flood["nms"]["clean"]["entering"] == np.mean(counts) < flood["nms"]["adversarial"]["entering"]
    assert 0 < flood["nms"]["adversarial"]["nms_ms"] < flood["nms"]["adversarial"]["latency_ms"]
    assert noise["nms"] is None and "Load on NMS" in out and "Load on NMS" in Path("run/report.html").read_text()
    with pytest.raises(art_od.UsageError, match="does not use"):
        art_od.evaluate(toy.with_changes(uses_nms=False), "daedalus", toy_data)


def test_a_view_agrees_with_opencv_and_its_boxes_follow(photo):
    view, (height, width) = View(rotation=20, shift_x=0.1, shift_y=-0.05), photo.shape[-2:]
    matrix = cv2.getRotationMatrix2D((width / 2 - 0.5, height / 2 - 0.5), -20, 1)
    matrix[:, 2] += 0.1 * width, -0.05 * height
    expected = cv2.warpAffine(photo[0].transpose(1, 2, 0), matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)
    np.testing.assert_allclose(view.render(torch.from_numpy(photo))[0].permute(1, 2, 0), expected, atol=0.03)

    drawn = cv2.ellipse(np.zeros((height, width), np.uint8), (90, 100), (50, 20), 0, 0, 360, 1, -1)
    x, y, w, h = cv2.boundingRect(cv2.warpAffine(drawn, matrix, (width, height)))
    objects = art_od.Detections.from_dict({"boxes": [[40, 80, 141, 121], [240, 0, 256, 16]], "labels": [0, 0]})
    moved = view.moved(objects, (height, width))
    np.testing.assert_allclose(moved.boxes[0], [x, y, x + w, y + h], atol=1.5)
    assert moved.iscrowd.tolist() == [False, True]


class Overreaching(Rendering):
    def perturb(self, batch):
        self.views.append(View(rotation=16))
        return self.views[-1].render(batch.images)


class Retouching(Rendering):
    def perturb(self, batch):
        return (super().perturb(batch) + 3 / 255).clamp(0, 1)


def test_the_referee_holds_a_rendering_to_its_ranges(toy, toy_data, tmp_path):
    fair, far, retouched = art_od.evaluate(toy, ["rendering", Overreaching, Retouching], toy_data, out=tmp_path).rows
    assert "rotation ±15" in (tmp_path / "report.html").read_text("utf-8")
    assert (fair["status"], fair["constraint"], fair["view_ranges"]["rotation"]) == ("ok", "rendering", 15)
    assert "outside its declared ranges" in far["error"] and "not the rendering" in retouched["error"]


class Shifting(Rendering):
    def perturb(self, batch):
        self.views.append(View(shift_x=0.1, shift_y=0.1))
        return self.views[-1].render(batch.images)


@pytest.mark.long
def test_rendering_is_scored_on_the_moved_boxes_and_finds_a_worse_view(yolo, coco):
    shifted, searched = art_od.evaluate(yolo, [Shifting, "rendering"], coco, limit=12).rows
    assert shifted["ap50_drop"] < 25 and searched["ap50_drop"] > shifted["ap50_drop"] + 15


def test_the_catalogue_runs_what_suits_and_lists_the_rest(cli, toy_spec, toy_data, monkeypatch):
    quick = ["noise", "dag", "r-ap", "rad", "u-dos", "g-uap", "prfa"]
    installed = [each for each in describe("attacks") if each["name"] in quick]
    monkeypatch.setattr("art_od.analyses.studies.study_file.describe", lambda kind: installed)
    status, out, _ = cli("study", "catalogue", "--victim", toy_spec, "--data", toy_data, "--limit", 2, "--out", "run")
    rows = json.loads(Path("run/results.json").read_text())["rows"]
    assert status == 0 and {row["attack"] for row in rows} == {"noise", "dag", "u-dos", "prfa"}
    reasons = {
        name: line for line in out.partition("Left out")[2].splitlines() for name in quick if f" {name} " in line
    }
    assert "needs 'proposals'" in reasons["r-ap"] and "--surrogate" in reasons["rad"]
    assert "Beats noise" in out and "Left out" in Path("run/report.html").read_text()

    two_stage = "python:art_od.testing.toy:TwoStageToyDetector"
    arguments = "--victim", two_stage, "--surrogate", f"{toy_spec},seed=1", "--data", toy_data, "--limit", 2
    assert "Left out" not in cli("study", "catalogue", *arguments, "--out", "both")[1]
    rows = {row["attack"]: row for row in json.loads(Path("both/results.json").read_text())["rows"]}
    assert rows["u-dos"]["standard"] and rows["g-uap"]["reasons"] == ["fitted on the victim"]


def test_the_catalogue_holds_every_installed_attack(cli):
    out = cli("study", "catalogue", "--dry-run")[1]
    assert all(f" {each['name']} " in out for each in describe("attacks") if each["name"] != "corruption")


def test_attacks_are_listed_by_their_taxonomy(cli):
    def names(*conditions):
        arguments = [part for condition in conditions for part in ("--where", condition)]
        return {each["name"] for each in json.loads(cli("list", "attacks", "--json", *arguments)[1])}

    assert names("environment=physical", "outcome=vanishing") == {"invisibility-patch", "person-patch", "transpatch"}
    assert names("component=nms") == {"daedalus", "phantom-sponges"}
    assert names("region=on-background", "targeted=no") == {"background-patch"}
    status, _, error = cli("list", "attacks", "--where", "outcome=vanishng")
    assert status == 2 and "did you mean 'vanishing'" in error
