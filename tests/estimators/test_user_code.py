"""`python:module:factory`."""

import sys
from pathlib import Path

import pytest
import torch
from art.estimators.object_detection import PyTorchYolo
from PIL import Image
from torch.nn.utils import prune

import art_od
from art_od import UsageError
from art_od.estimators.adapters.user_code import load
from tests.estimators.torchvision_models import pictures

MODULE = """
from tests.estimators.torchvision_models import tiny

calls = []
model = tiny("fcos")


def predict(images):
    from my_boxes import BOX  # A late import from the same folder.

    return [{"boxes": [BOX], "labels": [1], "scores": [0.9]} for _ in images]


def client(host="a", retries=1, **more):
    calls.append((host, retries, more))
    return predict


def build(family="fcos"):
    return tiny(family)


def forgetful():
    pass
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "my_model.py").write_text(MODULE)
    (tmp_path / "my_boxes.py").write_text("BOX = [1, 2, 30, 40]")
    (tmp_path / "my_broken.py").write_text("import a_package_that_is_absent")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry not in ("", ".")])
    yield
    for name in ("my_model", "my_boxes"):
        sys.modules.pop(name, None)


def test_a_factory_in_the_current_directory():
    detector = load("my_model:build", classes="none,cat,dog,bird", family="faster_rcnn")
    assert detector.class_names == ("none", "cat", "dog", "bird") and "regions" in detector.capabilities
    assert sys.path[0] != str(Path.cwd())


def test_through_a_spec():
    Path("pets.txt").write_text("cat\ndog\n")
    detector = art_od.load_detector("python:my_model:client,classes=pets.txt,retries=3,verify=false", device="cpu")
    assert detector.class_names == ("cat", "dog")
    assert sys.modules["my_model"].calls == [("a", 3, {"verify": False})]
    assert detector.predict(pictures(1))[0]["boxes"].tolist() == [[1, 2, 30, 40]]


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("my_model", {}, "expected python:MODULE:FACTORY"),
        ("my_model.py:build", {}, "expected python:MODULE:FACTORY"),
        ("my_absent:build", {}, "cannot import 'my_absent' from"),
        ("my_broken:build", {}, "No module named 'a_package_that_is_absent'"),
        ("my_model:biuld", {}, "did you mean 'build'"),
        ("my_model:model", {}, "model is a FCOS; name a function"),
        ("my_model:predict", {}, "missing a required argument: 'images'"),
        ("my_model:build", {"famly": "ssd"}, "did you mean 'family'"),
        ("my_model:forgetful", {}, "cannot use a NoneType"),
    ],
)
def test_mistakes_are_named(target, options, message):
    with pytest.raises(UsageError, match=f"^python:{target}: .*{message}"):
        load(target, **options)


def test_a_model_may_set_cudnns_flags(toy, toy_data):
    def predict(images):
        with torch.backends.cudnn.flags(enabled=False):
            return toy.predict(images)

    before = torch.backends.cudnn.allow_tf32
    (row,) = art_od.evaluate(art_od.as_detector(predict, class_names=toy.class_names), "noise", toy_data, limit=1).rows
    assert (row["status"], torch.backends.cudnn.allow_tf32) == ("ok", before)


def test_a_pruned_stem_is_attacked(small_yolo, coco):
    victim = small_yolo.with_changes(model=small_yolo.copied_model())
    stem = next(each for each in victim.model.modules() if isinstance(each, torch.nn.Conv2d))
    prune.l1_unstructured(stem.requires_grad_(), "weight", 0.1)
    (row,) = art_od.evaluate(victim, "auto", coco, limit=1, queries=3).rows
    assert row["status"] == "ok" and row["adversarial"]["ap50"] < row["clean"]["ap50"]


class RawYolo(torch.nn.Module):
    """Two objects, each with 600 boxes on it, as YOLOv5 gives them before NMS."""

    def forward(self, images):
        rows = torch.tensor([[20.0, 20, 20, 20, 0.9, 1, 0], [50, 50, 20, 20, 0.6, 1, 0]]).repeat_interleave(600, 0)
        return rows.expand(len(images), -1, -1)


def test_the_raw_output_of_arts_yolo_is_scored_without_its_duplicates(tmp_path):
    estimator = PyTorchYolo(RawYolo(), input_shape=(3, 64, 64), clip_values=(0, 1), device_type="cpu")
    detector = art_od.as_detector(estimator, class_names=["cat", "dog"])
    assert len(detector.predict(torch.zeros(1, 3, 64, 64).numpy())[0]["boxes"]) == 1200
    Image.new("RGB", (64, 64)).save(tmp_path / "a.png")
    truth = art_od.Detections.from_dict({"boxes": [[10, 10, 30, 30], [40, 40, 60, 60]], "labels": [0, 0]})
    data = art_od.Dataset([art_od.Record(id=1, path=tmp_path / "a.png", truth=truth)], name="a", class_names=["cat"])
    assert art_od.evaluate(detector, "none", data).rows[0]["clean"]["ap50"] == pytest.approx(100)
