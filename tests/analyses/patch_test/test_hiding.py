import json
from dataclasses import replace
from pathlib import Path

import pytest

import art_od
from art_od import apricot
from art_od.patches import hiding


def test_the_commands_train_resume_and_test_a_patch_that_hides(cli, toy, toy_spec, toy_data):
    data = art_od.load_dataset(toy_data)
    name = data.class_names[data.records[0].truth.labels[0]]
    training = "patch", "train", "--victim", toy_spec, "--data", toy_data, "--size", 16, "--batch", 1
    for steps in (1, 3):
        assert cli(*training, "--hide", name, "--steps", steps, "--out", "p.png")[0] == 0
    patch, whole = (
        apricot.Patch.load("p.png"),
        apricot.train_patch(toy, data, name, hides=True, size=16, batch=1, steps=3),
    )
    assert (patch.hides, patch.target) == (name, None) and (patch.pixels == whole.pixels).all()
    status, out, _ = cli("patch", "test", "--victim", toy_spec, "--patch", "p.png", "--data", toy_data, "--out", "test")
    (row,) = json.loads(Path("test/results.json").read_text())["rows"]
    clean = art_od.evaluate(toy, "noise", data).rows[0]["per_class"][name]["clean"]["ap50"]
    assert status == 0 and "With a random patch" in out and 100 * row["clean_ap50"] == pytest.approx(clean)
    assert (
        "name one class" in cli(*training)[2]
        and "name one class" in cli(*training, "--hide", name, "--target", name)[2]
    )


def test_an_upright_patch_is_trained_and_tested_upright(cli, toy, toy_spec, toy_data, monkeypatch):
    data, angles, paste = art_od.load_dataset(toy_data), [], hiding.paste
    monkeypatch.setattr(hiding, "paste", lambda *given: angles.append(abs(given[-1].angle)) or paste(*given))
    name = data.class_names[data.records[0].truth.labels[0]]
    training = "patch", "train", "--victim", toy_spec, "--data", toy_data, "--size", 16, "--steps", 3, "--out", "p.png"
    assert cli(*training, "--hide", name, "--angle", 20)[0] == 0 and 0 < max(angles) <= 20
    angles.clear()
    (row,) = apricot.measure_fooling(toy, ["p.png"], data, placements=4).rows
    assert row["angle"] == 20 and 0 < max(angles) <= 20
    assert "other or longer training" in cli(*training, "--hide", name)[2]
    assert "only a patch that hides" in cli(*training, "--target", name, "--angle", 20)[2]
    # A patch whose file names no angle was trained at any.
    apricot.measure_fooling(toy, [replace(apricot.Patch.load("p.png"), training={})], data, placements=4)
    assert max(angles) > 90


def test_images_without_the_class_are_refused(toy, toy_data):
    data = art_od.load_dataset(toy_data)
    absent = set(data.class_names) - {data.class_names[label] for label in data.records[0].truth.labels}
    with pytest.raises(art_od.UsageError, match="no image shows the class"):
        apricot.train_patch(toy, data.select([0]), min(absent & set(toy.class_names)), hides=True)


@pytest.mark.long
def test_it_hides_unseen_people_far_better_than_a_random_patch(small_yolo, coco):
    patch = apricot.train_patch(small_yolo, coco.select(range(56, 113)), "person", hides=True, steps=200)
    (row,) = apricot.measure_fooling(small_yolo, [patch], coco.select(range(56))).rows
    assert row["ap50"] < 0.6 * row["control_ap50"] and row["interval"][1] < 0
