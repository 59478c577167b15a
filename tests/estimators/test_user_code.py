"""`python:module:factory`."""

import sys
from pathlib import Path

import pytest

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
