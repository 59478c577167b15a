"""What a GPU run does differently: batches, and smaller ones when memory runs out."""

import gc
import weakref

import numpy as np
import pytest
import torch
from PIL import Image

import art_od
from art_od.attacks import TOG, UDOS, Noise, PhantomSponges, UniversalTOG
from art_od.attacks.auto import transfer as auto_transfer
from art_od.core.batching import AdaptiveBatchSize, on_canvas
from art_od.estimators.acceleration.replay import Replayed
from art_od.run.options import RunOptions
from art_od.run.trials import Named, Trial
from art_od.run.workers.models import Models
from art_od.run.workers.profiles import Setup
from art_od.run.workers.worker import Worker
from art_od.testing.common import photographs
from art_od.testing.toy import ToyDetector
from tests.estimators import torchvision_models

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def five_pictures():
    x = torch.from_numpy(photographs(48, 64))
    truth = {"boxes": torch.tensor([[5.0, 5, 30, 30]]), "labels": torch.tensor([1])}
    items = [(x[index % 2].roll(7 * index, -1), truth) for index in range(5)]
    return art_od.load_dataset(items, class_names=ToyDetector().class_names)


def attacked(attack, device, *, room, error=torch.OutOfMemoryError):
    sizes = []

    def limited(_, inputs):
        sizes.append(len(inputs[0]))
        if len(inputs[0]) > room:
            raise error("MPS backend out of memory")

    toy, samples = ToyDetector(), list(five_pictures())
    toy.model[0].register_forward_pre_hook(limited)
    worker = Worker(Setup(class_names=(), options=RunOptions(device=device, batch_size=5)))
    trial = Trial(victim=Named.of(toy), attack=Named.of(attack))
    return worker.attack("key", trial, samples, [sample.truth for sample in samples]), sizes


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("attack", ["auto", "tog-untargeted", "afog"])
def test_a_batch_that_does_not_fit_is_halved_and_each_result_stays(attack, device, monkeypatch):
    monkeypatch.setattr("art_od.attacks.Auto.stops_early", False)  # So that every step has the whole batch.
    (whole, sizes), (halved, tried) = attacked(attack, device, room=5), attacked(attack, device, room=3)
    # Ten steps and the scoring; each of the two tries the whole batch once.
    assert (sizes.count(5), tried.count(5), tried.count(2)) == (11, 2, 22)
    for first, second in zip(whole, halved, strict=True):
        assert (first.image != second.image).float().mean() < 0.02
        assert first.facts.queries == second.facts.queries == 10


def test_a_lack_of_memory_is_recognised_by_its_words():
    assert len(attacked("tog-vanishing", "cpu", room=2, error=RuntimeError)[0]) == 5


def test_by_default_a_batch_grows_until_the_memory_is_full():
    tried = []

    def work(part):
        tried.append(part.stop - part.start)
        if tried[-1] > 40:
            raise torch.OutOfMemoryError
        return list(range(200))[part]

    assert AdaptiveBatchSize(64, grows=True).in_parts([(4, 4)] * 200, work) == list(range(200))
    assert tried == [8, 16, 32, 64, 32, 32, 32, 32, 16]


def mixed_pictures(sizes=((48, 64), (64, 48), (60, 60), (50, 80), (400, 300))):
    truth = {"boxes": torch.tensor([[5.0, 5, 30, 30]]), "labels": torch.tensor([1])}
    items = [(torch.from_numpy(photographs(*size)[index % 2]), truth) for index, size in enumerate(sizes)]
    return art_od.load_dataset(items, class_names=ToyDetector().class_names)


def passes_of(toy):
    sizes = []
    toy.model[0].register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    return sizes


@pytest.mark.parametrize("attack", ["auto", "tog-untargeted", "tog-fabrication", "afog", "noise", "auto-transfer"])
@pytest.mark.parametrize("defences", [[], ["jpeg"]])
def test_images_of_any_sizes_share_a_pass_and_keep_their_own_results(attack, defences, monkeypatch, tmp_path):
    monkeypatch.setattr(auto_transfer, "_STEPS", 6)
    data, toy, rows, images = mixed_pictures(((48, 64), (64, 48), (60, 60), (50, 80))), ToyDetector(), [], []
    sizes, settings = passes_of(toy), {"surrogates": ToyDetector(1), "defences": defences, "save_images": True}
    for size in (1, 4):
        assert max(sizes, default=1) == 1
        out, protocol = tmp_path / str(size), art_od.Protocol(queries=3)
        rows += art_od.evaluate(toy, attack, data, protocol=protocol, batch_size=size, out=out, **settings).rows
        images.append([np.asarray(Image.open(path)) for path in sorted(out.glob("images/*/*.png"))])
    assert max(sizes) == 4 == len(images[0])
    assert rows[0]["queries_mean"] == rows[1]["queries_mean"]
    assert rows[0]["clean"] == pytest.approx(rows[1]["clean"])
    for alone, together in zip(*images, strict=True):
        assert (alone != together).mean() < 0.02


def test_a_small_image_is_not_put_on_the_canvas_of_a_large_one():
    toy = ToyDetector()
    sizes = passes_of(toy)
    x = [sample.image.numpy() / np.float32(255) for sample in mixed_pictures()]
    result = TOG(toy, max_iter=1).generate(x, [sample.truth for sample in mixed_pictures()])
    assert sizes == [4, 1] and [each.shape for each in result] == [each.shape for each in x]


def test_images_that_a_network_resizes_alike_share_a_pass():
    detector = art_od.as_detector(torchvision_models.tiny("retinanet"), class_names=torchvision_models.NAMES)
    sizes = []
    hook = detector.model.head.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0][0])))
    images = [sample.image / 255 for sample in mixed_pictures(((48, 72), (72, 48), (96, 144), (60, 90)))]
    detector.query(*on_canvas(images)).candidates()
    hook.remove()
    assert sizes == [3, 1]


def test_a_fault_in_a_batch_names_its_own_image(toy_data):
    class Fails(Noise):
        def perturb(self, batch):
            return batch.images / (batch.images.shape[2] != 90 or float("nan"))

    (row,) = art_od.evaluate(ToyDetector(), Fails, toy_data, batch_size=4).rows
    assert row["error"].startswith("picture3.png: ")


@pytest.mark.parametrize("attack", [UniversalTOG, UDOS, PhantomSponges])
def test_a_fitting_step_is_the_same_in_one_pass_and_when_that_does_not_fit(attack, monkeypatch):
    data, learnt = mixed_pictures(((48, 64), (64, 48), (60, 60), (50, 80))), []
    monkeypatch.setattr(attack, "adaptive_batch_size", lambda self: AdaptiveBatchSize(4))
    for room in (4, 1):
        toy = ToyDetector()
        sizes = passes_of(toy)

        def limited(_, inputs, room=room):
            if len(inputs[0]) > room:
                raise torch.OutOfMemoryError

        toy.model[0].register_forward_pre_hook(limited)
        learnt.append(attack(toy, epochs=2, size=32, images_per_step=4, seed=0).fit(data).learnt["perturbation"])
        assert sizes.count(4) == (2 if room == 4 else 1)
    assert learnt[0].any() and ((learnt[0] - learnt[1]).abs() > 1e-4).float().mean() < 0.01


def test_an_evicted_model_is_freed_at_once():
    models = Models(Setup(class_names=(), options=RunOptions(device="cpu")))
    named = Named.of("python:art_od.testing.toy:ToyDetector")
    model = models.get(named, precision="auto").model
    model.forward = Replayed(model.forward, torch.device("cpu"))
    held = weakref.ref(model)
    del model
    gc.disable()
    try:
        models.keep_only([])
        assert held() is None
    finally:
        gc.enable()


def test_scoring_is_in_true_float32_and_leaves_the_switch_as_it_was():
    cudnn, toy, seen = torch.backends.cudnn, ToyDetector(), set()

    def uses_tf32():
        return cudnn.conv.fp32_precision == "tf32" if hasattr(cudnn, "conv") else cudnn.allow_tf32

    toy.model[0].register_forward_pre_hook(lambda *_: seen.add(uses_tf32()))
    art_od.evaluate(toy, "noise", five_pictures())
    assert seen == {False} and uses_tf32() and cudnn.allow_tf32


def test_an_image_that_does_not_fit_alone_fails():
    with pytest.raises(torch.OutOfMemoryError):
        attacked("noise", "cpu", room=0)


@needs_cuda
def test_a_cuda_run_agrees_with_the_cpu():
    rows = [art_od.evaluate(ToyDetector(), "auto", five_pictures(), device=each).rows[0] for each in ("cpu", "cuda")]
    assert [row["status"] for row in rows] == ["ok", "ok"]
    assert rows[1]["psnr"] == pytest.approx(rows[0]["psnr"], abs=0.2)
    assert rows[1]["clean"]["ap50"] == pytest.approx(rows[0]["clean"]["ap50"], abs=1)
