import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from filelock import FileLock

import art_od
from art_od.analyses.hardening import call
from art_od.analyses.hardening.images import split_images
from art_od.analyses.hardening.threats import threats_named
from art_od.core.identity import sha256_of
from art_od.defences.fine_tuning import Schedule
from art_od.defences.hardening.recipe import FREE_RMS, SCHEDULES, Recipe
from tests.exported.converting import converted

UNTESTED = ("--test-images", 0, "--steps", 4)


@pytest.fixture
def photographs(coco, tmp_path):
    """Six without annotations."""
    (tmp_path / "photographs").mkdir()
    for record in coco.records[:6]:
        shutil.copy(record.path, tmp_path / "photographs")
    return tmp_path / "photographs"


@pytest.fixture
def harden_toy(cli, toy_spec, toy_data):
    command = "defend", "harden", "--victim", toy_spec, "--data", f"folder:{toy_data / 'val'}", "--steps", 4
    return lambda *options: cli(*command, "--out", "hard.safetensors", *options)


@pytest.mark.slow
def test_the_command_takes_bare_photographs_and_a_killed_test_goes_on(harden_toy, cli, monkeypatch, toy_data):
    assert "--data must not hold images" in harden_toy("--test-data", toy_data)[2]
    assert "one bound" in harden_toy("--epsilon", 4, "--rms", 1)[2]
    with monkeypatch.context() as patched:
        patched.setattr(call, "_measure", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            harden_toy("--test-images", 2)
    written = sha256_of(Path("hard.safetensors"))
    assert "other training" in harden_toy("--test-images", 2, "--seed", 1)[2]
    status, out, _ = harden_toy("--test-images", 2)
    assert (
        status == 0
        and "from 2 images" in out
        and "Breaking point, as a multiple" in out
        and "really sturdier" not in out
    )
    assert sha256_of(Path("hard.safetensors")) == written and not list(Path().glob("*.training.*"))
    rows = json.loads(Path("hard-test/new/results.json").read_text())["rows"]
    assert not any("was trained on" in each for row in rows for each in row["warnings"])
    results = json.loads(Path("hard-test/results.json").read_text())
    assert results["kind"] == "hardening" and not results["sturdier"]
    gate = json.loads(cli("compare", "hard-test/old", "hard-test/new", "--json")[1])
    assert gate["differences"] == results["differences"]
    assert "exists already" in harden_toy("--test-images", 2)[2]


@pytest.mark.slow
def test_the_new_file_meets_as_many_queries_as_the_old(harden_toy, first_search_taken_over):
    harden_toy("--test-images", 2)
    (point,) = json.loads(Path("hard-test/new/results.json").read_text())["breaking_points"]
    assert point["queries"] == 50


def test_a_second_command_with_the_same_out_is_refused(harden_toy):
    Path("hard-test").mkdir()
    with FileLock("hard-test/hardening.lock"):
        status, _, error = harden_toy(*UNTESTED[:2])
    assert status == 2 and "another process is making this file" in error and not Path("hard.safetensors").exists()


def test_training_that_wrecks_the_model_writes_none(cli, small_yolo_spec, photographs):
    options = "--victim", small_yolo_spec, "--data", photographs, "--out", "hard.weights", *UNTESTED
    status, out, _ = cli("defend", "harden", *options, "--learning-rate", 5)
    assert status == 1 and "No model was written: no trained weights kept 90 %" in out and "backs off" in out
    assert not list(Path().glob("hard.*"))


@pytest.mark.slow
def test_a_file_that_its_test_shows_to_be_wrecked_is_removed(cli, small_yolo_spec, photographs, coco, monkeypatch):
    monkeypatch.setattr("art_od.defences.accuracy.AccuracyCheck.kept", lambda *_: {"recall": 100})

    def one_quick_row(run, victims, queries):
        return {victims[0]: run.rows(call.corruption_trials(victims, ["glare"], 1, run.protocol)[:1])}

    monkeypatch.setattr(call, "search", one_quick_row)
    monkeypatch.setattr(
        "art_od.analyses.hardening.images.split_images",
        lambda *_: call.Split(coco.select([20, 21]), coco.select(range(6))),
    )
    options = "--victim", small_yolo_spec, "--data", photographs, "--out", "hard.weights", "--steps", 4
    status, out, _ = cli("defend", "harden", *options, "--learning-rate", 0.1)
    assert status == 1 and "it has been removed" in out and "sturdier" not in out and not list(Path().glob("hard.*"))


def without_weights(model):
    tensors = [
        *model.graph.initializer,
        *(each.t for node in model.graph.node for each in node.attribute if each.t.dims),
    ]
    for each in tensors:
        each.CopyFrom(onnx.TensorProto(name=each.name, dims=each.dims, data_type=each.data_type))
    return model


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "form"), [("fastestdet", "float16"), ("fastestdet", "external"), ("picodet-xs-nms", None)]
)
def test_an_onnx_file_comes_back_with_only_its_weights_changed(cli, onnx_files, photographs, tmp_path, name, form):
    source = tmp_path / "best.onnx"
    model = onnx.load(
        converted(onnx_files / f"{name}.onnx", form, tmp_path) if form == "float16" else onnx_files / f"{name}.onnx"
    )
    onnx.helper.set_model_props(model, {"author": "us"})
    onnx.save(model, source, save_as_external_data=form == "external", location="best.data", convert_attribute=True)
    before = {each: sha256_of(each) for each in tmp_path.glob("best.*")}
    options = "defend", "harden", "--victim", f"onnx:{source}", "--data", photographs, *UNTESTED, "--keep", 0
    assert "exists already" in cli(*options, "--out", source)[2]
    assert "must end in .onnx" in cli(*options, "--out", "hard.pt")[2]
    status, out, _ = cli(*options, "--out", "hard.onnx")
    assert status == 0 and "load it as onnx:hard.onnx" in out
    assert before == {each: sha256_of(each) for each in before} and Path("hard.onnx.data").exists() == (
        form == "external"
    )
    old, new = onnx.load(source), onnx.load("hard.onnx")
    assert old != new and without_weights(old) == without_weights(new)
    assert onnxruntime.InferenceSession("hard.onnx").get_modelmeta().custom_metadata_map == {"author": "us"}


def test_an_int8_file_is_refused_with_the_steps_to_take(cli, onnx_files, photographs):
    victim = f"onnx:{onnx_files}/yolox-nano-qdq.onnx"
    status, _, error = cli("defend", "harden", "--victim", victim, "--data", photographs, "--out", "hard.onnx")
    assert status == 2 and "harden the float32 file" in error and not list(Path().glob("hard*"))


@pytest.mark.slow
def test_darknet_comes_back_as_weights_that_opencv_reads(cli, small_yolo, small_yolo_spec, photographs, photo):
    cv2 = pytest.importorskip("cv2")
    options = "--victim", small_yolo_spec, "--data", photographs, *UNTESTED, "--keep", 0, "--against", "corruptions"
    pytest.importorskip("imagecorruptions", reason="needs the corruptions extra")
    status, out, _ = cli("defend", "harden", *options, "--out", "hard.weights")
    assert status == 0 and f"{small_yolo_spec},weights=hard.weights" in out
    hard = art_od.load_detector(f"{small_yolo_spec},weights=hard.weights", device="cpu")
    x = torch.nn.functional.interpolate(torch.from_numpy(photo[:1]), (320, 320)).contiguous().numpy()
    network = cv2.dnn.readNetFromDarknet(small_yolo_spec.partition(":")[2], "hard.weights")
    network.setInput(x)
    best = max(each[:, 5:].max() for each in network.forward(network.getUnconnectedOutLayersNames()))
    ours, original = (each.predict(x)[0]["scores"][0] for each in (hard, small_yolo))
    assert ours == pytest.approx(best, abs=1e-4) and abs(ours - original) > 1e-3


class Tiny(torch.nn.Module):
    """One class, in YOLOv8's layout."""

    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 8, 8), torch.nn.ReLU(), torch.nn.Conv2d(4, 5, 1))

    def forward(self, x):
        raw = self.layers(x).flatten(2).sigmoid()
        return torch.cat([64 * raw[:, :4], raw[:, 4:]], 1)


@pytest.mark.filterwarnings("ignore:.*is deprecated")
def test_torchscript_comes_back_as_torchscript_with_its_extra_files(cli, toy_data):
    torch.manual_seed(0)
    torch.jit.save(torch.jit.trace(Tiny(), torch.zeros(1, 3, 64, 64)).half(), "best.torchscript", {"notes.txt": "ours"})
    victim = "torchscript:best.torchscript,layout=yolov8,size=64,classes=thing"
    options = "--victim", victim, "--data", f"folder:{toy_data / 'val'}", *UNTESTED, "--keep", 0, "--learning-rate", 0.1
    assert cli("defend", "harden", *options, "--out", "hard.torchscript")[0] == 0
    extra = {"notes.txt": ""}
    old, new = torch.jit.load("best.torchscript"), torch.jit.load("hard.torchscript", _extra_files=extra)
    first = [next(each.parameters()) for each in (old, new)]
    assert extra == {"notes.txt": b"ours"} and first[1].dtype == torch.float16 and not torch.equal(*first)


def test_it_trains_on_train_and_tests_on_valid_and_never_on_a_copy(tmp_path):
    for number, name in enumerate(["train", "train", "train", "valid", "valid"]):
        (tmp_path / name).mkdir(exist_ok=True)
        art_od.draw(np.full((9, 9, 3), 9 + number, np.uint8), art_od.Detections.empty()).save(
            tmp_path / name / f"{number}.png"
        )
    training, test = split_images(str(tmp_path), None, None)
    assert [{each.path.parent.name for each in own.records} for own in (training, test)] == [{"train"}, {"valid"}]
    shutil.copy(tmp_path / "train" / "0.png", tmp_path / "train" / "3.png")
    training, test = split_images(f"{tmp_path},split=train", None, 2)
    assert [each.path.stem for each in training.records] == ["1"]


def test_a_file_of_requirements_names_what_is_trained_against():
    threats = threats_named(str(Path(__file__).parents[3] / "examples" / "requirements.yaml"))
    recipe = Recipe.of(**threats.options)
    assert (recipe.against, recipe.trained_corruptions) == ("both", (("low_light", 2), ("rain", 3)))
    assert recipe.confidence == 0.4 and threats.has_attacks and ("glare", 3) in threats.untrained
    with pytest.raises(art_od.UsageError, match="did you mean 'corruptions'"):
        threats_named("corruption")


@pytest.mark.parametrize("method", ["components", "class-wise"])
def test_a_hardened_checkpoint_loads_as_a_victim(cli, small_yolo, small_yolo_spec, toy_data, photo, method):
    options = "--method", method, "--attack-steps", 2, "--steps", 1, "--batch", 1, "--out", "hard.safetensors"
    assert cli("defend", "harden", "--victim", small_yolo_spec, "--data", toy_data, *options, "--keep", 0)[0] == 0
    ours, theirs = (
        each.predict(photo)[0]["scores"][0] for each in (art_od.load_detector("tuned:hard.safetensors"), small_yolo)
    )
    assert 0 < abs(ours - theirs) < 0.3


def test_the_help_states_the_defaults_that_training_has(cli):
    text = " ".join(cli("defend", "harden", "--help")[1].replace("│", " ").split())
    free = SCHEDULES["free"]
    assert f"{Recipe.method} (default)" in text and f"in training; by default {Recipe.attack_steps}." in text
    assert f"By default {Schedule.steps}; {free['steps']} for free" in text and f"{FREE_RMS} for free" in text
    assert f"by default {Schedule.batch}, {free['batch']} for free" in text and f"by default {Recipe.keep}." in text
    assert f"By default {Schedule.learning_rate};" in text and f"{free['learning_rate']} of each layer" in text
