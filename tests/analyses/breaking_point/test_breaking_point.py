import csv
import json
from pathlib import Path

import numpy as np
import pytest

import art_od
from art_od.attacks import Attack
from art_od.testing.toy import ToyDetector


def test_the_command_ranks_resumes_and_lists_each_object(cli, toy_spec, toy_data, monkeypatch):
    command = ("breaking-point", "--victim", f"{toy_spec},label=toy", "--data", toy_data, "--out", "run")
    status, output, _ = cli(*command)
    results = json.loads(Path("run/results.json").read_text())
    (point,) = results["breaking_points"]
    assert (
        status == 0
        and f"{point['rms']:.3g}" in output
        and "AP50 and its drop by RMS" in Path("run/report.html").read_text()
    )
    assert (point["interval"][0] or 0) <= point["rms"] <= (point["interval"][1] or np.inf)
    assert point["psnr"] == pytest.approx(20 * np.log10(255 / point["rms"]))
    below = [each for each in point["curve"] if each["rms"] < point["rms"]][-1]
    above = point["curve"][point["curve"].index(below) + 1]
    assert above["rms"] == 2 * below["rms"] and below["pooled_ap50_drop"] < 50 <= above["pooled_ap50_drop"]
    assert [each["rms"] for each in point["curve"]] == sorted(row["rms"] for row in results["rows"])

    with Path("run/tables/objects.csv").open(encoding="utf-8-sig") as file:
        lines = list(csv.DictReader(file))
    lost = [line for line in lines if line["fate"] != "kept"]
    assert lost and all(float(line["breaking_point"]) <= float(line["threat"].split()[1]) for line in lost)

    monkeypatch.setattr(Attack, "generate", None)
    assert cli(*command)[0] == 0
    assert json.loads(Path("run/results.json").read_text())["breaking_points"] == [point]
    assert cli("compare", "run", "run", "--fail-if-worse", 0)[1].count("Breaking point") == 1


def test_a_search_does_not_outlive_its_detector(toy_data, tmp_path):
    first, second = ToyDetector(), ToyDetector(1).with_changes(name="toy-0")
    assert len(art_od.breaking_point(first, toy_data, limit=2, out=tmp_path).breaking_points) == 1
    later = art_od.evaluate(second, "auto", toy_data, limit=2, protocol=art_od.Protocol(rms=0.25), out=tmp_path)
    assert later.breaking_points == []


def test_a_detector_that_finds_nothing_has_none(toy_data):
    blind = ToyDetector()
    blind.model[-1].bias.data[4:] = -50
    result = art_od.breaking_point(blind, toy_data, limit=2)
    (point,) = result.breaking_points
    assert (point["rms"], point["off_ladder"], point["interval"], len(result.rows)) == (None, None, None, 1)


@pytest.mark.long
def test_a_difference_is_real_only_where_its_paired_interval_says_so(shared, coco):
    # So few images can only tell detectors apart whose breaking points differ by about twice.
    specs = [f"onnx:{shared}/models/onnx/fastestdet.onnx,label={name}" for name in ("one", "twin")]
    specs.append(f"onnx:{shared}/models/onnx/yolox-nano.onnx,label=sturdy")
    points = {each["victim"]: each for each in art_od.breaking_point(specs, coco, limit=16).breaking_points}
    against = {each["victim"]: each for each in points["one"]["against"]}
    assert (against["twin"]["ratio"], against["twin"]["real"], against["sturdy"]["real"]) == (1, False, True)
    assert against["sturdy"]["ratio"] == pytest.approx(points["one"]["rms"] / points["sturdy"]["rms"])
    assert 0.05 < points["one"]["rms"] < 0.3
