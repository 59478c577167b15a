import json
from pathlib import Path

import pytest
import torch

import art_od
from art_od.apricot import measure_fooling, train_patch, write_flying_patches
from art_od.datasets.formats.apricot import patch_boxes


def test_the_commands_train_test_and_report(cli, toy_spec, toy_data):
    common = "--victim", toy_spec, "--data", toy_data
    assert cli("patch", "train", *common, "--target", "cat", "--size", 16, "--steps", 4, "--objective", "loss")[0] == 0
    Path("patches/cat.png").rename("<i>.png")
    status, out, _ = cli("patch", "test", *common, "--patch", "<i>.png", "--placements", 2, "--out", "test")
    page, results = Path("test/report.html").read_text(), json.loads(Path("test/results.json").read_text())
    assert (
        status == 0
        and results["format"] == 3
        and {row["count"] for row in results["rows"] if row["group"] == "all"} == {8}
    )
    for text in ("random (control)", "Armory", "was trained on 4 of these 4 images"):
        assert text in out and text in page
    assert "<i>" not in page
    status, out, _ = cli("evaluate", *common, "--attack", "apricot-patch,file=<i>.png", "--out", "run")
    assert status == 0 and json.loads(Path("run/results.json").read_text())["rows"][0]["constraint"] == "patch"
    assert "run folder" in cli("patch", "test", *common, "--patch", "<i>.png", "--out", "run")[2]


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["train", "--target", "cta"], "did you mean 'cat'"),
        (["train", "--target", "cat", "--size", 99999], "size=99999"),
        (["train", "--target", "cat", "--out", "a.jpg"], ".png"),
        (["test", "--patch", "gone.png"], "gone.png: this image is missing"),
        (["test"], "found no patches"),
    ],
)
def test_a_mistake_is_one_line(cli, toy_spec, toy_data, arguments, cause):
    status, _, error = cli("patch", *arguments, "--victim", toy_spec, "--data", toy_data)
    assert status == 2 and cause in error and error.count("\n") == 1


def test_your_own_photographs_are_scored_by_their_boxes(toy_data, tmp_path):
    photos = write_flying_patches(art_od.load_dataset(toy_data), tmp_path / "photos", source="gaussian")
    boxes = patch_boxes(photos)
    labels = [0, 0, 1, 0]
    scores = [0.9, 0.9, 0.9, 0.1]

    def predict(x):
        levels = (torch.as_tensor(x[0]) * 255).round().byte()
        (index,) = (index for index, photo in enumerate(photos) if torch.equal(photo.image, levels))
        return [{"boxes": boxes[index], "labels": [labels[index]], "scores": [scores[index]]}]

    service = art_od.as_detector(predict, class_names=["cat", "cup"])
    row = measure_fooling(service, photos=photos, target="cat").rows[0]
    assert (row["test"], row["count"], row["targeted"], row["untargeted"]) == ("photographs", 4, 0.5, 0.75)


@pytest.mark.long
def test_a_patch_fools_a_trained_detector_on_other_images(yolo, coco, shared):
    patch = train_patch(yolo, coco.select(range(60, 113)), "clock", size=128, steps=200, batch=4)
    findings = measure_fooling(
        yolo, [patch], coco.select(range(15)), placements=2, photos=shared / "data/apricot-sample/thumbnails"
    )
    rows = {(row["patch_model"], row["group"]): row for row in findings.rows if row["patch"] is None}
    assert rows[yolo.name, "all"]["targeted"] >= 0.6 and rows["random (control)", "all"]["targeted"] <= 0.1
    assert rows["frcnn", "all"]["count"] == rows["frcnn", "flat"]["count"] + rows["frcnn", "warped"]["count"] == 42
    assert findings.remarks == ["42 of these 42 photographs are thumbnails; APRICOT's have 12 megapixels."]
