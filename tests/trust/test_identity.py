"""A figure is about this model and these images, whatever the folder held before."""

import hashlib
import importlib
import json
import re
import shutil
import sys
from datetime import datetime, timezone
from pathlib import Path

import numpy as np
import pytest
import torch

import art_od
from art_od import Protocol, apricot, evaluate
from art_od.attacks import Attack
from art_od.testing.toy import CLASS_NAMES, ToyDetector
from tests.trust.models import figures, frozen_toy, scripted, toy_that

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")
PROVENANCE = {"victim_digest", "data_digest", "created", "device"}


def headlines(folder):
    found = (folder / "report.html").read_text().partition("What was found</h2><p>")[2].partition("</p>")[0]
    return re.findall(r"(\S+ \[\w+\]) loses (?!least)", found)


@pytest.fixture
def own_module(tmp_path, monkeypatch):
    """Writes the user's `mine.py`, and imports it anew as another process would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(source):
        (tmp_path / "mine.py").write_text(source)
        sys.modules.pop("mine", None)
        importlib.invalidate_caches()
        return importlib.import_module("mine")

    yield write
    sys.modules.pop("mine", None)


@pytest.fixture
def attacked(monkeypatch):
    """One entry for each image that an attack of ours gets."""
    calls, generate = [], Attack.generate
    monkeypatch.setattr(
        Attack, "generate", lambda self, x, *y, **more: calls.append(1) or generate(self, x, *y, **more)
    )
    return calls


def test_overwritten_files_are_another_detector(shared, coco, tmp_path):
    models, out = shared / "models" / "yolo-fastest", tmp_path / "run"
    shutil.copyfile(models / "coco.names", tmp_path / "best.names")
    for name, attack in (("yolo-fastest-1.1", "tog-untargeted"), ("yolo-fastest-1.1-xl", "noise")):
        for suffix in (".cfg", ".weights"):
            shutil.copyfile(models / f"{name}{suffix}", tmp_path / f"best{suffix}")
        result = evaluate(f"darknet:{tmp_path}/best.cfg", attack, coco, limit=2, out=out)
    old, new = result.rows
    assert [(case["attacks"], case["clean_ap50"]) for case in result.worst_cases] == [
        (1, row["clean"]["ap50"]) for row in (old, new)
    ]
    assert headlines(out) == [f"best.cfg [{row['victim_digest'][:8]}]" for row in (new, old)]


def test_figures_of_other_annotations_are_not_combined(toy, toy_data, tmp_path):
    evaluate(toy, "tog-untargeted", toy_data, out=tmp_path / "run")
    file = toy_data / "annotations" / "instances_val.json"
    content = json.loads(file.read_text())
    file.write_text(json.dumps({**content, "annotations": content["annotations"][::2]}))
    result = evaluate(toy, "art-fgsm", toy_data, out=tmp_path / "run")
    assert [case["attacks"] for case in result.worst_cases] == [1, 1]
    page = (tmp_path / "run" / "report.html").read_text()
    assert len({row["data_digest"] for row in result.rows if f"[{row['data_digest'][:8]}]" in page}) == 2


def test_figures_of_other_class_maps_are_not_combined(toy, toy_data, tmp_path):
    evaluate(toy, "tog-untargeted", toy_data, out=tmp_path / "run")
    swapped = dict(zip(CLASS_NAMES, CLASS_NAMES[::-1], strict=True))
    result = evaluate(toy, "art-fgsm", toy_data, class_map=swapped, out=tmp_path / "run")
    assert [case["attacks"] for case in result.worst_cases] == [1, 1]
    assert len(set(headlines(tmp_path / "run"))) == 2


@pytest.mark.usefixtures("jit")
def test_two_frozen_modules_get_their_own_figures(toy_data):
    victims = [art_od.as_detector(frozen_toy(seed), class_names=CLASS_NAMES) for seed in (0, 1)]
    rows = evaluate(victims, "noise", toy_data).rows
    assert [*map(figures, rows)] == [figures(evaluate(each, "noise", toy_data).rows[0]) for each in victims]
    assert rows[0]["clean"]["ap50"] > 99 > rows[1]["clean"]["ap50"]
    assert rows[0]["victim_digest"] != rows[1]["victim_digest"]


def test_the_same_weights_behind_other_code_share_nothing(toy, toy_data):
    honest, cut = evaluate([toy, toy_that(sees=torch.Tensor.detach)], "auto", toy_data).rows
    assert honest["linf_max"] == 10 > cut["linf_max"]


def test_a_file_replaced_behind_a_factory_is_noticed(own_module, toy_data, tmp_path, attacked):
    own_module(
        "from pathlib import Path\n"
        "from art_od.testing.toy import ToyDetector\n"
        "def build():\n"
        "    return lambda x: ToyDetector(int(Path(__file__).with_name('seed').read_text())).predict(x)\n"
    )
    (tmp_path / "names.txt").write_text("\n".join(CLASS_NAMES))
    spec, rows = f"python:mine:build,classes={tmp_path}/names.txt", []
    for seed in "010":
        (tmp_path / "seed").write_text(seed)
        rows += evaluate(spec, "noise", toy_data, out=tmp_path / "run").rows
    assert figures(rows[1]) == figures(evaluate(ToyDetector(1), "noise", toy_data).rows[0]) != figures(rows[0])
    assert rows[2] == rows[0] and len(attacked) == 3 * 4


def test_a_function_that_counts_its_calls_still_resumes(toy, toy_data, tmp_path, attacked):
    calls = []

    def predict(x):
        calls.append(1)
        return toy.predict(x)

    for limit in (3, 4):
        evaluate(art_od.as_detector(predict, class_names=CLASS_NAMES), "noise", toy_data, limit=limit, out=tmp_path)
    assert len(attacked) == 4


DEFENCE = """
from art.defences.preprocessor import Preprocessor
class Mine(Preprocessor):
    def __call__(self, x, y=None):
        return {}, y
    def estimate_gradient(self, x, grad):
        return {}
"""


@pytest.mark.parametrize("edited", [("1 - x", "grad"), ("x", "-grad")])
def test_an_edited_defence_gets_its_own_figures(own_module, toy, toy_data, tmp_path, edited):
    first, second, alone = (
        evaluate(toy, "auto", toy_data, defences=own_module(DEFENCE.format(*parts)).Mine(), out=tmp_path / out).rows[0]
        for parts, out in ((("x", "grad"), "run"), (edited, "run"), (edited, "alone"))
    )
    assert figures(first) != figures(second) == figures(alone)


def test_a_detector_whose_gradient_was_mended_is_attacked_again(own_module, toy_data, tmp_path):
    source = """
from art_od.testing.toy import ToyDetector
class MyPass(ToyDetector.pass_type):
    def __init__(self, detector, images):
        super().__init__(detector, images{})
class Mine(ToyDetector):
    pass_type = MyPass
"""
    rows = []
    for fault in (".detach()", ""):
        own_module(source.format(fault))
        rows += evaluate("python:mine:Mine", "auto", toy_data, out=tmp_path / "run").rows
    assert [(row["linf_max"], len(row["warnings"])) for row in rows] == [(0, 1), (10, 0)]


def test_attacks_that_differ_only_in_what_they_hold_get_their_own_images(toy, toy_data, tmp_path):
    def brighter(levels):
        return scripted(lambda estimator, x: x + levels / 255)

    assert [row["linf_max"] for row in evaluate(toy, [brighter(3), brighter(7)], toy_data).rows] == [3, 7]
    rows = [evaluate(toy, brighter(levels), toy_data, out=tmp_path / "run").rows[0] for levels in (3, 7, 3)]
    assert [row["linf_max"] for row in rows] == [3, 7, 3] and rows[0] == rows[2]


def test_every_row_says_where_it_came_from(toy, toy_data, tmp_path):
    started = datetime.now(timezone.utc).replace(microsecond=0)
    copy = shutil.copytree(toy_data, tmp_path / "moved")
    first, failed, other, _ = evaluate([toy, ToyDetector(1)], ["noise", scripted(None)], toy_data, device="cpu").rows
    (again,) = evaluate(toy.with_changes(name="renamed"), "noise", copy).rows
    assert first["victim_digest"] == failed["victim_digest"] == again["victim_digest"] != other["victim_digest"]
    assert first["data_digest"] == again["data_digest"] != evaluate(toy, "noise", copy, limit=3).rows[0]["data_digest"]
    assert all(datetime.fromisoformat(row["created"]) >= started and row["device"] == "cpu" for row in (first, failed))


def test_all_results_share_one_envelope(cli, toy, toy_spec, toy_data):
    common = "--victim", toy_spec, "--data", toy_data, "--out"
    apricot.Patch(pixels=torch.zeros(3, 8, 8), target="cat").save("patch.png")
    flying = apricot.write_flying_patches(art_od.load_dataset(toy_data), "flying", source="gaussian")
    assert cli("evaluate", "--attack", "noise", *common, "evaluation")[0] == 0
    assert cli("patch", "test", "--patch", "patch.png", *common, "patch-test")[0] == 0
    assert cli("defend", "certify", "--samples", 3, *common, "certificate")[0] == 0
    finder = toy.with_changes(class_names=("adversarial patch", *CLASS_NAMES[1:]))
    apricot.measure_flagging(finder, flying).write("flagging")
    rows = {}
    for kind in ("evaluation", "patch-test", "certificate", "flagging"):
        content = json.loads(Path(kind, "results.json").read_text())
        assert (content["format"], content["kind"], content["environment"]["art-od"]) == (3, kind, art_od.__version__)
        assert all(row[key] for row in content["rows"] for key in PROVENANCE)
        rows[kind] = content["rows"][0]
    assert len({row["victim_digest"] for row in rows.values()}) == 1
    assert [row["data_digest"] == rows["evaluation"]["data_digest"] for row in rows.values()] == [True] * 3 + [False]


def test_controls_stand_apart(toy, toy_data, tmp_path):
    result = evaluate(toy, ["noise,label=chance", "tog-untargeted", "art-fgsm"], toy_data)
    (case,), (noise, *attacks) = result.worst_cases, (row["adversarial"]["ap50"] for row in result.rows)
    assert (case["attacks"], case["mean_ap50"], case["control_ap50"]) == (2, pytest.approx(np.mean(attacks)), noise)
    (alone,) = evaluate(toy, "noise", toy_data, out=tmp_path).worst_cases
    assert alone["control"] and "only a control" in (tmp_path / "report.html").read_text()


def test_a_sweep_does_not_claim_one_of_its_budgets(toy, toy_data, tmp_path):
    result = evaluate(toy, "noise", toy_data, protocol=[Protocol(epsilon=1), Protocol()], out=tmp_path)
    assert (result.protocol["epsilon"], result.protocol["queries"]) == (None, 10)
    assert evaluate(toy, "noise", toy_data, protocol=Protocol(queries=1), out=tmp_path).protocol["queries"] is None


def test_models_are_plotted_apart(toy_data, tmp_path):
    for seed, attack in enumerate(("noise", "art-fgsm")):
        victim = ToyDetector(seed).with_changes(name="best")
        evaluate(victim, attack, toy_data, protocol=[Protocol(epsilon=2), Protocol()], out=tmp_path)
    assert (tmp_path / "report.html").read_text().count("<figcaption>best [") == 2


def test_a_detector_that_is_one_file_has_that_files_sha256(onnx_files, coco, toy, toy_data):
    file = onnx_files / "fastestdet.onnx"
    (row,) = evaluate(f"onnx:{file}", "noise", coco, limit=1).rows
    assert row["victim_sha256"] == hashlib.sha256(file.read_bytes()).hexdigest()
    assert evaluate(toy, "noise", toy_data, limit=1).rows[0]["victim_sha256"] is None
