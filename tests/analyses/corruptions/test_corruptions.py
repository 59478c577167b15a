import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import art_od
from art_od.attacks import Corruption
from art_od.testing.toy import ToyDetector
from art_od.threats.corruption import CORRUPTIONS

library = pytest.importorskip("imagecorruptions", reason="needs the corruptions extra")


@pytest.mark.slow
def test_the_names_are_the_librarys_and_each_image_follows_its_seed(toy, photo):
    assert list(CORRUPTIONS) == library.get_corruption_names()
    x = photo[..., :48, :64]
    for name in CORRUPTIONS:
        first, again, other = (Corruption(toy, name=name, seed=seed).generate(x) for seed in (0, 0, 1))
        theirs = [library.corrupt(np.uint8(x[0].transpose(1, 2, 0) * 255 + 0.5), 3, name) for _ in range(4)]
        is_random = any((each != theirs[0]).any() for each in theirs)
        assert (first == again).all() and (first != other).any() == is_random, name
        assert is_random or (np.uint8(first[0].transpose(1, 2, 0) * 255 + 0.5) == theirs[0]).all()


def test_an_image_is_corrupted_once_for_all_victims_and_nothing_is_left_or_repeated(toy_data, tmp_path, monkeypatch):
    calls, corrupt = [], library.corrupt
    monkeypatch.setattr(library, "corrupt", lambda *a, **k: calls.append(1) or corrupt(*a, **k))
    victims = [f"python:art_od.testing.toy:ToyDetector,seed={seed}" for seed in (0, 1)]
    options = {"corruption": ["fog", "contrast"], "severity": [1, 5], "out": tmp_path}
    for count in (3, 4, 4):
        result = art_od.evaluate(victims, (), toy_data, limit=count, **options)
        assert len(calls) == 4 * count and len(result.rows) == 8 and not list(tmp_path.glob("images/*/*"))
    assert all(row["standard"] and row["source"] == row["victim"] and not row["images_dir"] for row in result.rows)
    assert {(row["constraint"], row["corruption"], row["severity"]) for row in result.rows} == {
        ("corruption", name, severity) for name in ("fog", "contrast") for severity in (1, 5)
    }
    assert not result.worst_cases and "Each corruption, the worst first" in (tmp_path / "report.html").read_text()
    (alone,) = art_od.evaluate(
        ToyDetector(1), (), toy_data, corruption=["fog", "contrast"], severity=[1, 5]
    ).corruptions
    assert alone["mpc"] == next(each["mpc"] for each in result.corruptions if each["victim"] == victims[1])


def test_mpc_and_rpc_are_those_of_pycocotools_on_the_librarys_images(cli, toy, toy_spec, toy_data):
    options = "--corruption", "pixelate", "--corruption", "contrast", "--severity", "1,4", "--out", "run"
    status, out, _ = cli("evaluate", "--victim", toy_spec, "--data", toy_data, *options)
    truth = COCO(str(toy_data / "annotations" / "instances_val.json"))

    def average_precision(change):
        found = []
        for entry in truth.imgs.values():
            image = change(np.array(Image.open(toy_data / "val" / entry["file_name"])))
            (own,) = toy.predict(np.float32(image.transpose(2, 0, 1)[None]) / 255)
            for (x1, y1, x2, y2), label, score in zip(*(each.tolist() for each in own.values()), strict=True):
                box = [x1, y1, x2 - x1, y2 - y1]
                found.append({"image_id": entry["id"], "category_id": 100 - 7 * label, "bbox": box, "score": score})
        evaluation = COCOeval(truth, truth.loadRes(found), "bbox")
        evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
        return 100 * evaluation.stats[0]

    pairs = [(severity, name) for name in ("pixelate", "contrast") for severity in (1, 4)]
    mean = np.mean([average_precision(lambda image, pair=pair: library.corrupt(image, *pair)) for pair in pairs])
    (ours,) = json.loads(Path("run/results.json").read_text())["corruptions"]
    assert ours["mpc"] == pytest.approx(mean, abs=0.01) and not ours["complete"]
    assert ours["rpc"] == pytest.approx(100 * mean / average_precision(np.copy), abs=0.01)
    assert (
        status == 0
        and "rPC" in out
        and "auto" not in {row["attack"] for row in json.loads(Path("run/results.json").read_text())["rows"]}
    )


def test_runs_are_compared_by_the_mean_of_each_family(toy_data, tmp_path):
    options = {"corruption": ["contrast", "rain"], "severity": [1, 2]}
    for seed in (0, 1):
        victim = ToyDetector(seed).with_changes(name="mine")
        result = art_od.evaluate(victim, (), toy_data, **options, out=tmp_path / str(seed))
    differences = art_od.compare(tmp_path / "0", tmp_path / "1").differences
    assert {each["figure"] for each in differences} == {"clean_pooled_ap50", "corrupted_pooled_ap50"}
    means = {each["threat"]: each["new"] for each in differences if each["threat"]}
    assert means == pytest.approx({each["family"]: each["mpc_pooled_ap50"] for each in result.corruptions})
    assert means["COCO-C"] != means["camera"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--corruption", "fogg"), "did you mean 'fog'"),
        (("--corruption", "fog", "--severity", "6"), "from 1 to 5, not 6"),
        (("--severity", "2"), "goes with --corruption"),
    ],
)
def test_a_mistake_is_named(cli, toy_spec, toy_data, options, cause):
    status, _, error = cli("evaluate", "--victim", toy_spec, "--data", toy_data, *options)
    assert status == 2 and cause in error
