import numpy as np
import pytest
import torch

import art_od
from art_od.apricot import save_tuned
from art_od.core.artefacts import Artefact
from art_od.datasets.sampling import example
from art_od.defences import adversarial_fine_tuning, fine_tuning
from art_od.defences.hardening.context import shares_outside
from art_od.defences.hardening.routing import routed, router_of
from art_od.defences.stepping import Stepper, measured_bases
from art_od.estimators.frames import MixedPass


@pytest.mark.parametrize("method", ["both", "free", "context"])
def test_stopped_training_resumes_to_the_same_weights(toy, toy_data, tmp_path, monkeypatch, method):
    data, state = art_od.load_dataset(toy_data), tmp_path / "state.safetensors"
    settings = {"method": method, "steps": 12, "batch": 1}
    whole, learn, batches = adversarial_fine_tuning(toy, data, **settings), fine_tuning._Training.learn, []

    def stopping(self, number, *rest):
        batches.append(number)
        if batches == [0, 1, 2]:
            raise KeyboardInterrupt
        learn(self, number, *rest)

    monkeypatch.setattr(fine_tuning, "_SAVE_EVERY", 2)
    monkeypatch.setattr(fine_tuning._Training, "learn", stopping)
    with pytest.raises(KeyboardInterrupt):
        adversarial_fine_tuning(toy, data, state=state, **settings)
    resumed = adversarial_fine_tuning(toy, data, state=state, **settings)
    assert batches[3] == 2 and resumed.fingerprint == whole.fingerprint != toy.fingerprint
    with pytest.raises(art_od.UsageError, match="holds other training"):
        adversarial_fine_tuning(toy, data, state=state, **settings, seed=1)


def test_training_does_not_resume_once_the_annotations_have_changed(toy, toy_data, tmp_path):
    settings = {"method": "both", "steps": 2, "batch": 2, "state": tmp_path / "state.safetensors"}
    adversarial_fine_tuning(toy, art_od.load_dataset(toy_data), **settings)
    changed = art_od.load_dataset(toy_data)
    changed.records[0].truth.boxes[0, 2] -= 1
    with pytest.raises(art_od.UsageError, match="annotations have changed"):
        adversarial_fine_tuning(toy, changed, **settings)


def test_a_step_changes_the_outputs_alike_however_a_layers_channels_are_scaled():
    """An exporter may fold any scale into a layer, and its inverse into the next."""

    def change(scales):
        torch.manual_seed(0)
        first, second, x = torch.nn.Conv2d(3, 4, 3), torch.nn.Conv2d(4, 2, 3), torch.rand(1, 3, 48, 48)
        first.weight.data *= scales[:, None, None, None]
        first.bias.data *= scales
        second.weight.data /= scales[:, None, None]
        network = torch.nn.Sequential(first, torch.nn.ReLU(), second)
        weights = list(network.parameters())
        stepper = Stepper(weights, measured_bases(weights, lambda: network(x)))
        before = network(x)
        before.square().mean().backward()
        stepper.step(0.01)
        return (network(x) - before).detach()

    plain, scaled = change(torch.ones(4)), change(torch.tensor([300.0, 900, 500, 1000]))
    assert (plain - scaled).norm() < 0.1 * plain.norm()


@pytest.mark.slow
def test_short_training_flattens_a_deployed_files_gradient_and_keeps_its_accuracy(onnx_files, coco):
    original = art_od.load_detector(f"onnx:{onnx_files}/fastestdet.onnx", device="cpu")
    hardened = adversarial_fine_tuning(original, coco.select(range(60, 113)), steps=120)

    def steepness(detector):
        lengths = []
        for sample in coco.select(range(8)):
            x = (sample.image[None] / 255).requires_grad_()
            best = detector.query(x).candidates()[0].logits.flatten().topk(10).values
            lengths.append(torch.autograd.grad(best.sum(), x)[0].norm())
        return torch.stack(lengths).log().mean().exp()

    before, after = art_od.evaluate([original, hardened.with_changes(name="hard")], "none", coco, limit=24).rows
    assert steepness(original) > 1.15 * steepness(hardened)
    assert after["clean"]["pooled_ap50"] > 0.9 * before["clean"]["pooled_ap50"]


@pytest.mark.slow
def test_routed_kernels_start_as_the_detector_and_survive_a_file(toy, toy_spec, photo, tmp_path):
    x, file = torch.from_numpy(photo), tmp_path / "routed.safetensors"
    mixed = routed(toy.with_changes(model=toy.copied_model()), pretrained=False)
    torch.testing.assert_close(*(each.query(x).candidates()[0].logits for each in (toy, mixed)), atol=1e-3, rtol=1e-3)
    for name, weight in mixed.model.named_parameters():
        if name.endswith("kernels"):
            weight.data[0] *= 1.5
    save_tuned(mixed, file, base=toy_spec)
    through, around = (
        art_od.load_detector(f"tuned:{file},trust=true,router={each}") for each in ("attacked", "frozen")
    )
    y = mixed.predict(photo)
    assert all(np.array_equal(each.predict(photo)[0]["scores"], y[0]["scores"]) for each in (through, around))
    assert not np.allclose(through.loss_gradient(photo, y), around.loss_gradient(photo, y), atol=0, rtol=1e-4)
    assert np.array_equal(through.accelerated().loss_gradient(photo, y), through.loss_gradient(photo, y))

    stored = Artefact.load(file, "tuned")
    assert stored.settings.pop("router_sees_detail")
    stored.save(tmp_path / "other.safetensors")
    with pytest.raises(art_od.UsageError, match="harden the detector again"):
        art_od.load_detector(f"tuned:{tmp_path / 'other.safetensors'},trust=true")


@pytest.mark.long
def test_robustdets_router_learns_to_tell_attacked_images(small_yolo, coco):
    tuned = adversarial_fine_tuning(small_yolo, coco.select(range(76, 113)), method="robustdet", distil=True, steps=30)
    attack, router = art_od.attacks.Auto(small_yolo.accelerated(), seed=0), router_of(tuned.model)
    images = [sample.image[None] / 255 for sample in coco.select(range(8))]
    clean, attacked = (torch.cat([router(change(x)) for x in images]) for change in (torch.clone, attack.generate))
    assert (clean - attacked).square().sum(1).mean() > 3 * (clean - clean.roll(1, 0)).square().sum(1).mean()


@pytest.mark.long
def test_limiting_context_draws_the_gradient_into_the_boxes_of_unseen_images(small_yolo, coco):
    def outside(detector):
        shares = []
        for index in range(24):
            image, truth = example(coco, index, detector.class_names)
            shares += shares_outside(detector, MixedPass(detector, [image.requires_grad_()]), truth[:4])
        return torch.stack(shares).mean().item()

    tuned = adversarial_fine_tuning(small_yolo, coco.select(range(56, 113)), method="context", distil=True, keep=0)
    assert outside(tuned) < 0.95 * outside(small_yolo)


@pytest.mark.long
def test_free_training_raises_the_breaking_point_and_keeps_most_of_the_accuracy(small_yolo, coco):
    hardened = adversarial_fine_tuning(small_yolo, coco.select(range(56, 113)), method="free", steps=400)
    after, before = art_od.breaking_point(
        [small_yolo, hardened.with_changes(name="hard")], coco, limit=16
    ).breaking_points
    assert after["victim"] == "hard" and after["rms"] > 1.2 * before["rms"]
    assert after["clean_pooled_ap50"] > 0.85 * before["clean_pooled_ap50"]
