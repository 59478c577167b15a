"""A preparation that was only guessed is checked against the annotations before any row."""

import onnx
import pytest
from onnx import helper

import art_od
from art_od.estimators.exported import merits
from art_od.run import guesses


@pytest.fixture(scope="module")
def swapped(onnx_files, tmp_path_factory):
    """FastestDet for RGB, where its layout says BGR."""
    model = onnx.load(onnx_files / "fastestdet.onnx")
    graph = model.graph
    inner = graph.input[0].name
    graph.input[0].name = "rgb"
    graph.initializer.append(helper.make_tensor("backwards", onnx.TensorProto.INT64, [3], [2, 1, 0]))
    graph.node.insert(0, helper.make_node("Gather", ["rgb", "backwards"], [inner], axis=1))
    path = tmp_path_factory.mktemp("swapped") / "swapped.onnx"
    onnx.save(model, path)
    return f"onnx:{path}"


@pytest.fixture
def predictions(monkeypatch):
    """Those that the search makes."""
    made = []
    predict = merits.predict
    monkeypatch.setattr(merits, "predict", lambda *arguments: made.append(1) or predict(*arguments))
    return made


def clean_row(victim, data):
    return art_od.evaluate(victim, "none", data, limit=3, device="cpu").rows[0]


def test_a_wrong_guess_is_corrected_and_a_right_one_costs_little(swapped, shipped, coco, predictions):
    right = clean_row(shipped("fastestdet"), coco)
    assert 0 < len(predictions) < 100 and not any("runs with" in note for note in right["notes"])
    corrected = clean_row(swapped, coco)
    assert corrected["clean"] == right["clean"] and not corrected["warnings"]
    assert any("runs with order=rgb, which takes the pooled AP50 from" in note for note in corrected["notes"])


def test_what_the_user_gave_is_kept(swapped, shipped, coco, predictions):
    row = clean_row(f"{swapped},order=bgr,mean=0,std=255,fit=stretch", coco)
    assert (
        not predictions and row["clean"] != clean_row(f"{swapped},order=rgb,mean=0,std=255,fit=stretch", coco)["clean"]
    )


def test_a_lead_that_too_few_images_cannot_show_is_a_doubt(swapped, coco):
    (doubt,) = clean_row(swapped, coco.select(range(12)))["warnings"]
    assert "may be prepared wrongly: order=rgb" in doubt


def test_training_gets_the_corrected_detector_too(shipped, coco):
    right = shipped("fastestdet")
    wrong = right.with_changes(preparation=right.preparation.changed(std=1))
    with pytest.warns(UserWarning, match="runs with std=255"):
        detector, options = guesses.corrected(wrong, coco)
    assert (detector.preparation, options) == (right.preparation, ",std=255")
