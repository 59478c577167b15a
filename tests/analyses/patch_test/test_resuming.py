import functools
import json
from dataclasses import fields, replace
from pathlib import Path

import pytest
import torch

import art_od
from art_od.apricot import Patch, measure_fooling, write_flying_patches
from art_od.core.draws import Draws
from art_od.datasets.formats.apricot import patch_boxes
from art_od.patches.settings import PatchKeywords, PatchSettings
from art_od.testing.toy import ToyDetector
from tests.analyses.probing import undated


@pytest.fixture
def data(toy_data):
    return art_od.load_dataset(toy_data)


@pytest.fixture
def patch():
    return Patch.random(16, Draws.seeded(1), name="own", target="cat")


@pytest.fixture
def cloak(data):
    return Patch.random(16, Draws.seeded(2), name="cloak", hides=data.class_names[data.records[0].truth.labels[0]])


@pytest.mark.parametrize("after", [2, 7, 15], ids=["hiding", "pasting", "photographs"])
def test_an_interrupted_test_resumes_without_repeating_an_image(watch, toy, data, patch, cloak, tmp_path, after):
    photos = write_flying_patches(data, tmp_path / "photos", [patch])
    measure = functools.partial(measure_fooling, toy, [patch, cloak], data, photos=photos, target="cat", placements=2)
    watch.assert_it_resumes(measure, tmp_path / "test", after)


def test_only_new_images_and_patches_are_measured(watch, toy, data, patch, tmp_path):
    def pasted(patches, images):
        asked = watch.during(lambda: measure_fooling(toy, patches, images, out=tmp_path / "test"))
        return [(title.partition(": ")[2], image) for title, image in asked if "predictions" not in title]

    pasted([patch], data.select(range(3)))
    assert pasted([patch], data) == [("own", 40), ("random (control)", 40)]
    other = replace(patch, name="other", pixels=1 - patch.pixels)
    assert pasted([patch, other], data) == [("other", image) for image in (10, 20, 30, 40)]


@pytest.mark.parametrize("hides", [False, True])
@pytest.mark.parametrize("change", ["pixels", "shape", "weights", "seed", "placements"])
def test_what_has_changed_is_not_reused(watch, toy, data, patch, cloak, tmp_path, hides, change):
    patch = cloak if hides else patch
    first = {"victims": toy, "patches": [patch], "data": data}
    changes = {
        "pixels": {"patches": [replace(patch, pixels=1 - patch.pixels)]},
        "shape": {"patches": [replace(patch, shape="triangle")]},
        "weights": {"victims": ToyDetector(1).with_changes(name=toy.name)},
        "seed": {"seed": 1},
        "placements": {"placements": 2},
    }
    second = first | changes[change]
    measure_fooling(**first, out=tmp_path / "test")
    watch.asked = []
    rows = measure_fooling(**second, out=tmp_path / "test").rows
    assert [image for title, image in watch.asked if title.endswith(patch.name)] == [10, 20, 30, 40]
    assert undated(rows) == undated(measure_fooling(**second).rows)


def test_a_hiding_patch_with_another_angle_or_class_is_not_reused(watch, toy, data, cloak, tmp_path):
    present = {data.class_names[label] for record in data.records for label in record.truth.labels}
    others = [replace(cloak, training={"angle": 20}), replace(cloak, hides=min(present - {cloak.hides}))]
    for each in (cloak, *others):
        assert len(watch.during(functools.partial(measure_fooling, toy, [each], data, out=tmp_path / "test"))) == 4


def test_a_service_that_changes_unannounced_on_a_later_image_is_asked_again(data, tmp_path):
    photos = write_flying_patches(data, tmp_path / "photos", source="gaussian")
    last = photos[3].image
    state = {"is_fooled": False}

    def predict(x):
        is_last = torch.equal((torch.as_tensor(x[0]) * 255).round().byte(), last)
        box = patch_boxes(photos)[3][:1] if is_last and state["is_fooled"] else [[0, 0, 2, 2]]
        return [{"boxes": box, "labels": [0], "scores": [0.9]}]

    def rate():
        service = art_od.as_detector(predict, class_names=["cat"])
        return measure_fooling(service, photos=photos, target="cat", out=tmp_path / "test").rows[0]["targeted"]

    assert rate() == 0
    state["is_fooled"] = True
    assert rate() == 0.25


def test_a_detector_need_not_share_a_class_with_the_images(toy, data, patch):
    stranger = toy.with_changes(class_names=tuple(f"thing {number}" for number in range(len(toy.class_names))))
    assert measure_fooling(stranger, [replace(patch, target="thing 0")], data).rows[0]["count"] == 4


def test_a_detector_that_fails_names_the_image_and_loses_no_earlier_one(watch, toy, data, patch, tmp_path):
    clean = [sample.image for sample in data]
    state = {"is_broken": True}

    def predict(x):
        levels = (torch.as_tensor(x[0]) * 255).round().byte()
        is_patched = not any(torch.equal(levels, each) for each in clean)
        if state["is_broken"] and is_patched and levels.shape == clean[2].shape:
            raise RuntimeError("out of order")
        return toy.predict(x)

    service = art_od.as_detector(predict, class_names=toy.class_names)
    measure = functools.partial(measure_fooling, service, [patch], data, out=tmp_path / "test")
    with pytest.raises(art_od.UsageError, match=r"own failed on picture3\.png: .*out of order"):
        measure()
    assert "in predict" in (tmp_path / "test" / "run.log").read_text()
    state["is_broken"] = False
    assert [image for title, image in watch.during(measure) if title.endswith("own")] == [30, 40]


def test_a_mistake_leaves_no_folder(toy, data, patch, tmp_path):
    with pytest.raises(art_od.UsageError, match="did you mean 'cat'"):
        measure_fooling(toy, [patch], data, target="cta", out=tmp_path / "test")
    with pytest.raises(art_od.UsageError, match="unknown option 'defences'"):
        measure_fooling(toy, [patch], data, defences="jpeg", out=tmp_path / "test")
    assert not (tmp_path / "test").exists()


def test_a_folder_without_a_store_is_written_again(cli, toy_spec, toy_data, patch):
    patch.save("own.png")
    Path("test").mkdir()
    Path("test/results.json").write_text('{"format": 1, "kind": "patch-test", "rows": []}')
    assert cli("patch", "test", "--victim", toy_spec, "--data", toy_data, "--patch", "own.png", "--out", "test")[0] == 0
    assert json.loads(Path("test/results.json").read_text())["rows"]


def test_the_keywords_of_train_patch_are_its_settings():
    assert list(PatchKeywords.__annotations__) == [each.name for each in fields(PatchSettings) if each.name != "target"]
