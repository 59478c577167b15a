"""Replayed passes against the network itself: with CUDA graphs on a GPU, and with a stand-in for them on the CPU."""

import copy
import gc
from contextlib import ExitStack

import pytest
import torch
from torch import nn
from torch.overrides import _get_current_function_mode_stack as function_modes
from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_320_fpn

import art_od
from art_od.attacks.bases.soft_backward import SoftBackward
from art_od.core.identity import seeded
from art_od.estimators.acceleration import replay
from art_od.estimators.acceleration.replay import Replayed
from art_od.estimators.acceleration.shortcuts import allowing_shortcuts

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
CLOSE = {"atol": 1e-4, "rtol": 1e-3}


class TwoStages(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 8, 3), nn.Conv2d(8, 4, 3, 2)

    def forward(self, images):
        shallow = nn.functional.leaky_relu(self.first(images), 0.1, inplace=True)
        return {"shallow": shallow, "deep": [self.second(shallow).tanh()]}


class ReplayedOnCpu(Replayed):
    """Has the hazards of graphs: fixed buffers, modes fixed when recording, and one scratch memory, usable once."""

    def record(self, sample):
        owner, modes, buffers = self, function_modes(), {}

        def in_buffer(name, value):
            return buffers.setdefault(name, torch.empty_like(value)).copy_(value).detach()

        class Graph(torch.autograd.Function):
            @staticmethod
            def forward(ctx, images):
                with torch.enable_grad(), ExitStack() as stack:
                    for mode in modes[len(function_modes()) :]:
                        stack.enter_context(mode)
                    images = images.detach().requires_grad_()
                    result = owner.forward(images)
                owner.scratch = (result["shallow"], *result["deep"]), images
                return tuple(in_buffer(*each) for each in enumerate(owner.scratch[0]))

            @staticmethod
            @torch.autograd.function.once_differentiable
            def backward(ctx, *gradients):
                return in_buffer("gradient", torch.autograd.grad(*owner.scratch, gradients)[0])

        def recording(images):
            shallow, deep = Graph.apply(images)
            return {"shallow": shallow, "deep": [deep]}

        return recording


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def replayed(request):
    device = torch.empty(0, device=request.param).device
    with seeded(0, device), allowing_shortcuts():
        network = TwoStages().requires_grad_(False).to(device)
        yield (ReplayedOnCpu if device.type == "cpu" else Replayed)(network.forward, device)


def pictures(replayed, side=16):
    return torch.rand(2, 3, side, side, device=replayed.device).requires_grad_()


def warm_up(replayed, calls=11):
    for _ in range(calls):
        replayed(pictures(replayed))


def gradient(result, images, **options):
    return torch.autograd.grad(result["deep"][0].square().sum(), images, **options)[0]


def test_only_a_call_that_keeps_coming_is_recorded(replayed):
    for side in range(20, 40):
        replayed(pictures(replayed, side))
    with torch.no_grad():
        warm_up(replayed)
    warm_up(replayed, 10)
    assert not replayed.recordings
    warm_up(replayed, 1)
    assert len(replayed.recordings) == 1
    assert not copy.deepcopy(replayed).recordings


def test_passes_that_interleave_or_repeat_each_get_their_own_values(replayed):
    warm_up(replayed)
    inputs = [pictures(replayed) for _ in range(3)]

    def everything(network):
        results = [network(each) for each in inputs]
        return results, [gradient(results[index], inputs[index], retain_graph=True) for index in (2, 2, 0, 1)]

    assert replayed.recordings
    torch.testing.assert_close(everything(replayed), everything(replayed.forward), **CLOSE)


def test_each_softness_has_its_own_recording(replayed):
    for strength in [1.0, 0.5] * 12:
        images = pictures(replayed)
        with SoftBackward(strength):
            ours, exact = replayed(images), replayed.forward(images)
        replayed(pictures(replayed))
        torch.testing.assert_close(gradient(ours, images), gradient(exact, images), **CLOSE)
    assert len(replayed.recordings) == 3


def test_other_code_can_still_differentiate_one_stage_in_another(replayed):
    warm_up(replayed)
    images = pictures(replayed)
    with allowing_shortcuts(False):
        results = [network(images) for network in (replayed, replayed.forward)]
    torch.testing.assert_close(*(gradient(each, each["shallow"]) for each in results), **CLOSE)


def test_a_hook_keeps_running(replayed):
    layer, seen = replayed.forward.__self__.second, []
    replayed.layers = [layer]
    warm_up(replayed)
    layer.register_forward_hook(lambda *_: seen.append(replayed.latest))
    before = replayed.latest
    warm_up(replayed, 2)
    assert seen == [before] * 2
    assert replayed.latest is before


def test_a_recording_that_is_wrong_is_not_used(replayed, monkeypatch):
    monkeypatch.setattr(replayed, "record", lambda sample: lambda images: replayed.forward(sample + 0 * images))
    with pytest.warns(UserWarning, match="other values"):
        warm_up(replayed)
    assert not replayed.recordings


def test_nothing_is_collected_during_a_recording(replayed, monkeypatch):
    record, collecting = replayed.record, []
    monkeypatch.setattr(replayed, "record", lambda sample: collecting.append(gc.isenabled()) or record(sample))
    warm_up(replayed)
    assert collecting == [False] and gc.isenabled()


def test_recording_stops_when_its_memory_is_used_up(replayed, monkeypatch):
    monkeypatch.setattr(replay, "_MOST_BYTES", 1000)
    limited = copy.deepcopy(replayed)
    for side in [16, 20] * 12:
        limited(pictures(limited, side))
    assert len(limited.recordings) == 1


@needs_cuda
def test_a_cuda_network_that_reads_a_value_back_is_not_recorded():
    replayed = Replayed(lambda images: images * images.mean().item(), torch.empty(0, device="cuda").device)
    with allowing_shortcuts(), pytest.warns(UserWarning, match="synchroniz"):
        warm_up(replayed)
    assert not replayed.recordings


@needs_cuda
def test_a_tuned_cuda_detector_replays_its_backbone():
    with seeded(0, torch.device("cpu")):
        model = fasterrcnn_mobilenet_v3_large_320_fpn(weights=None, weights_backbone=None, num_classes=3)
    tuned = art_od.as_detector(model, class_names=["__background__", "a", "b"]).to("cuda").accelerated()
    images = torch.rand(1, 3, 96, 128, device="cuda").requires_grad_()
    with allowing_shortcuts():
        stages = [tuned.query(images).features()[0][-1] for _ in range(12)]
    first, last = (torch.autograd.grad(each.sum(), images)[0].flatten() for each in (stages[0], stages[-1]))
    assert tuned.model.backbone.body.forward.recordings
    assert (first - last).norm() < 0.02 * first.norm()
