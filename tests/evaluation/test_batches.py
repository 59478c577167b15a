"""What a GPU run does differently: batches, and smaller ones when memory runs out."""

import pytest
import torch

import art_od
from art_od.evaluation.execution.worker import Worker
from art_od.evaluation.planning.trials import Named, Setup, Trial
from art_od.testing.common import photographs
from art_od.testing.toy import ToyDetector

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def five_pictures():
    x = torch.from_numpy(photographs(48, 64))
    truth = {"boxes": torch.tensor([[5.0, 5, 30, 30]]), "labels": torch.tensor([1])}
    items = [(x[index % 2].roll(7 * index, -1), truth) for index in range(5)]
    return art_od.load_dataset(items, class_names=ToyDetector().class_names)


def crafted(attack, device, *, room):
    sizes = []

    def limited(_, inputs):
        sizes.append(len(inputs[0]))
        if len(inputs[0]) > room:
            raise torch.OutOfMemoryError("out of memory")

    toy, samples = ToyDetector(), list(five_pictures())
    toy.model[0].register_forward_pre_hook(limited)
    worker, trial = Worker(Setup(class_names=(), device=device)), Trial(victim=Named.of(toy), attack=Named.of(attack))
    return worker.craft("key", trial, samples, [sample.truth for sample in samples]), sizes


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("attack", ["auto", "tog-untargeted", "afog"])
def test_a_batch_that_does_not_fit_is_halved_and_each_result_stays(attack, device):
    (whole, sizes), (halved, tried) = crafted(attack, device, room=5), crafted(attack, device, room=3)
    assert (sizes.count(5), tried.count(5), tried.count(2)) == (10, 1, 20)
    for first, second in zip(whole, halved, strict=True):
        assert (first.image != second.image).float().mean() < 0.02
        assert first.facts["queries"] == second.facts["queries"] == 10


def test_an_image_that_does_not_fit_alone_fails():
    with pytest.raises(torch.OutOfMemoryError):
        crafted("noise", "cpu", room=0)


@needs_cuda
def test_a_cuda_run_agrees_with_the_cpu():
    rows = [art_od.evaluate(ToyDetector(), "auto", five_pictures(), device=each).rows[0] for each in ("cpu", "cuda")]
    assert [row["status"] for row in rows] == ["ok", "ok"]
    assert rows[1]["psnr"] == pytest.approx(rows[0]["psnr"], abs=0.2)
    assert rows[1]["clean"]["ap50"] == pytest.approx(rows[0]["clean"]["ap50"], abs=1)
