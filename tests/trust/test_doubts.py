"""The evaluator doubts its own figures."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn.utils import parametrizations, prune, spectral_norm

import art_od
from art_od import evaluate
from art_od.testing.common import untouched
from art_od.testing.toy import CLASS_NAMES, ToyDetector
from tests.trust.models import figures, scripted, toy_that

pytestmark = pytest.mark.filterwarnings("default:.*runs without acceleration")


def through_a_corner(images):
    corner = torch.zeros_like(images, dtype=torch.bool)
    corner[..., :6, :6] = True
    return images.where(corner, images.detach())


@pytest.mark.parametrize("attack", ["auto", "tog-untargeted", "art-pgd"])
@pytest.mark.parametrize("sees", [torch.Tensor.detach, through_a_corner])
@pytest.mark.slow
def test_a_cut_gradient_is_marked(toy, toy_data, tmp_path, attack, sees):
    cut, honest = evaluate([toy_that(sees=sees), toy], attack, toy_data, out=tmp_path).rows
    assert "gradients may be masked" in cut["warnings"][0] and honest["warnings"] == []
    assert "‡" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("attack", ["osfd,steps=1", "tog-universal,epochs=1,size=16"])
def test_a_surrogates_cut_gradient_is_marked(toy, toy_data, attack):
    data = art_od.load_dataset(f"folder:{toy_data / 'val'}")  # The annotations suit only the surrogate.
    cut, honest = (
        evaluate(ToyDetector(1), attack, data, limit=2, surrogates=each, train_data=data.select([3])).rows[0]
        for each in (toy_that(sees=torch.Tensor.detach), toy)
    )
    assert "gradients may be masked" in cut["warnings"][0] and honest["warnings"] == []


@pytest.mark.parametrize("draw", [lambda shape: np.random.rand(*shape), np.random.default_rng(0).random])
def test_random_outputs_are_marked(toy, toy_data, draw):
    victim = art_od.as_detector(lambda x: toy.predict(draw(x.shape).astype("float32")), class_names=CLASS_NAMES)
    random, steady = evaluate([victim, toy], "noise", toy_data).rows
    assert "outputs are random" in random["warnings"][0] and steady["warnings"] == []


def negate(estimator, x):
    estimator.model[-1].weight.data.neg_()
    return x


def swap(estimator, x):
    estimator.model[-1].bias = torch.nn.Parameter(estimator.model[-1].bias.detach() + 1)
    return x


def train(estimator, x):
    estimator.model.train()(torch.ones(2, 3, 64, 64))
    estimator.model.eval()
    return x


@pytest.mark.parametrize(("act", "black_box"), [(negate, True), (swap, True), (train, True), (negate, False)])
def test_changed_weights_are_caught_and_put_back(toy, toy_data, act, black_box):
    (expected,) = evaluate(toy, "auto", toy_data, limit=3).rows
    with untouched(toy.model):
        caught, after = evaluate(toy, [scripted(act, black_box=black_box), "auto"], toy_data, limit=3).rows
    assert "changed a detector's weights on 3 of 3" in caught["warnings"][0] and caught["ap50_drop"] == 0
    assert (figures(after), after["warnings"]) == (figures(expected), [])


def pruned(model):
    prune.l1_unstructured(model[0][0], "weight", 0.3)


def clamped(model):
    model[0][1].weight.data.neg_()
    model[0][0].register_forward_hook(lambda module, inputs, output: output.clamp(min=0))


def normed(model):
    spectral_norm(model[0][0])
    model.train()(torch.rand(2, 3, 64, 64))


def parametrized(model):
    parametrizations.spectral_norm(model[0][0])


@pytest.mark.parametrize("change", [pruned, normed, parametrized])
def test_a_layer_that_computes_its_weights_keeps_its_gradient_when_accelerated(toy, toy_data, photo, change):
    change(toy.model)
    toy.model.eval()
    (row,) = evaluate(toy, "auto", toy_data).rows
    assert row["status"] == "ok" and not any("acceleration" in note for note in row["notes"])
    y = [{"boxes": [[40, 40, 120, 120]], "labels": [0]}]
    plain, fast = (torch.as_tensor(each.loss_gradient(photo, y)) for each in (toy, toy.accelerated("float32")))
    assert (fast - plain).norm() < 0.01 * plain.norm()


def test_a_copy_that_differs_is_given_up(toy, toy_data, tmp_path):
    clamped(toy.model)
    toy.model.eval()
    (row,) = evaluate(toy, "auto", toy_data, out=tmp_path).rows
    assert row["status"] == "ok" and "runs without acceleration" in row["notes"][0]
    assert "runs without acceleration" in (tmp_path / "report.html").read_text()
    (plain,) = evaluate(toy, "auto", toy_data, acceleration=False).rows
    assert figures(row) == figures(plain) and not any("acceleration" in note for note in plain["notes"])


def test_a_copy_with_the_right_outputs_and_a_wrong_gradient_is_given_up(toy, photo):
    def steer(module, inputs, output):
        is_copy = not module.weight.requires_grad and module.weight.is_contiguous(memory_format=torch.channels_last)
        return 2 * output.detach() - output if is_copy else output

    toy.model[1][0].register_forward_hook(steer)
    with pytest.warns(UserWarning, match="cosine of -1.00"):
        copy = toy.accelerated("float32")
    y = toy.predict(photo)
    np.testing.assert_array_equal(copy.loss_gradient(photo, y), toy.loss_gradient(photo, y))


def test_the_flag_turns_acceleration_off(cli, toy_spec, toy_data, monkeypatch):
    monkeypatch.setattr(art_od.Detector, "accelerated", None)
    command = "evaluate", "--victim", toy_spec, "--data", toy_data, "--out", "run"
    assert (cli(*command, "--no-acceleration")[0], cli(*command)[0]) == (0, 1)


@pytest.mark.slow
def test_private_parts_of_torch_may_go_missing(toy, toy_data):
    script = f"""
import json, torch, torchvision, art.attacks.evasion
del torch.overrides._get_current_function_mode_stack, torch.utils._pytree.tree_map_only
del torch.cpu._is_amx_tile_supported
import art_od
result = art_od.evaluate("python:art_od.testing.toy:ToyDetector", "auto", {str(toy_data)!r}, device="cpu")
print(json.dumps(result.rows))
"""
    (row,) = json.loads(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout)
    assert (row["status"], row["linf_max"]) == ("ok", 10) and "tree_map_only" in row["notes"][0]


def test_inference_mode_changes_nothing(toy, toy_data):
    expected = evaluate(toy, ["auto", "art-pgd"], toy_data).rows
    with torch.inference_mode():
        for victim in (toy, ToyDetector(), "python:art_od.testing.toy:ToyDetector"):
            assert [*map(figures, evaluate(victim, ["auto", "art-pgd"], toy_data).rows)] == [*map(figures, expected)]


def test_training_works_in_inference_mode(toy, toy_data):
    from art_od import apricot, defences

    def trained():
        data = art_od.load_dataset(toy_data)
        patch = apricot.train_patch(toy, data, "cat", size=8, steps=2, batch=1)
        return patch.pixels, defences.adversarial_fine_tuning(toy, data, steps=1, batch=1).model[-1].weight

    with torch.inference_mode():
        inside = trained()
    assert all(map(torch.equal, inside, trained()))


def test_few_images_give_a_caution_and_one_gives_no_interval(cli, toy_spec, toy_data):
    for limit, has_interval in ((1, False), (2, True)):
        command = "evaluate", "--victim", toy_spec, "--data", toy_data, "--limit", limit, "--out", limit
        assert "Caution" in cli(*command)[1] and "Caution" in Path(str(limit), "report.html").read_text()
        (row,) = json.loads(Path(str(limit), "results.json").read_text())["rows"]
        assert any(row["intervals"].values()) == has_interval


def test_thirty_images_need_no_caution(rcnn, drawn_training):
    assert [bool(evaluate(rcnn, "noise", drawn_training, limit=n).rows[0]["notes"]) for n in (29, 30)] == [True, False]


def test_a_detector_is_not_tested_on_its_training_images_in_silence(cli, toy_spec, toy_data):
    training = "--victim", toy_spec, "--data", toy_data, "--steps", 1, "--batch", 2, "--out", "hard.safetensors"
    assert cli("defend", "harden", *training)[0] == 0  # Two images train it, and a third chooses its weights.
    tuned = "--victim", "tuned:hard.safetensors,trust=true"
    assert "trained on 3 of these 4 images" in cli("evaluate", *tuned, "--data", toy_data)[1]
    assert "trained on 3 of these 4 images" in cli("defend", "certify", *tuned, "--data", toy_data, "--samples", 3)[1]
    status, output, _ = cli("evaluate", *tuned, "--attack", "noise")
    assert status == 0 and "trained on" not in output
