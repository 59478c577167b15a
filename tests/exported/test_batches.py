"""A batch gives each image what it gets alone, also where the file was exported for one."""

import numpy as np
import pytest
import torch

import art_od
from art_od.attacks.bases.soft_backward import SoftBackward
from art_od.estimators.exported.modules import ModuleNetwork
from art_od.estimators.exported.onnx import file
from art_od.estimators.exported.onnx.batches import Joined, of_each
from art_od.estimators.exported.onnx.graph import Graph, as_tensor
from art_od.estimators.exported.onnx.operators import OPERATORS
from art_od.estimators.exported.onnx.twin import Twin
from art_od.testing.common import photographs
from tests.exported.test_operators import cases


def test_each_operator_keeps_the_images_of_a_batch_apart():
    tried = 0
    for case, inputs, _ in (each for kind in OPERATORS for each in cases().get(kind, ())):
        if not inputs or inputs[0].dtype != np.float32 or not inputs[0].ndim:
            continue
        names = [each.name for each in case.model.graph.input]
        first = as_tensor(inputs[0])
        pair = [first, 0.9 * first.flatten().roll(1).view(first.shape)]
        graph = Graph.of(case.model)
        graph.constants |= dict(zip(names[1:], map(as_tensor, inputs[1:]), strict=True))
        graph.outputs = graph.outputs[:1]
        twin = Twin(graph)
        alone = [twin({names[0]: each}) for each in pair]
        tried += 1
        for name, value in twin({names[0]: Joined(torch.cat(pair))}, images=2).items():
            torch.testing.assert_close(of_each(value, 2), [each[name] for each in alone], equal_nan=True, msg=case.name)
    assert tried > 400


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fastestdet", "deimv2-atto"])
def test_a_file_runs_once_for_a_batch_and_keeps_each_images_soft_gradient(shared, name):
    victim = art_od.load_detector(f"onnx:{shared}/models/onnx/{name}.onnx", device="cpu")
    x = torch.from_numpy(photographs(120, 160))[:2]
    runs = []
    victim.model.twin.register_forward_hook(lambda *_: runs.append(1))

    def gradient(images):
        images = images.clone().requires_grad_()
        with SoftBackward():
            candidates = victim.query(images).candidates()
        return torch.autograd.grad(sum(each.logits.flatten().logsumexp(0) for each in candidates), images)[0]

    together = gradient(x)
    assert len(runs) == 1
    alone = torch.cat([gradient(each) for each in x.split(1)])
    assert (together - alone).norm() < 0.01 * alone.norm()


@pytest.mark.parametrize(
    ("forward", "passes"),
    [
        (lambda x: x.flatten(2), 1),
        (lambda x: x.reshape(1, 3, 16), 3),
        (lambda x: x.reshape(1, 3, -1), 3),
        (lambda x: x.flatten(2) - x.mean(), 3),
    ],
)
def test_a_module_gets_batches_only_if_it_keeps_their_images_apart(forward, passes):
    module = torch.nn.Module()
    module.forward = forward
    network = ModuleNetwork(module)
    x = torch.rand(3, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    network.traces(x)
    runs = []
    module.register_forward_hook(lambda *_: runs.append(1))
    traces = network.traces(x)
    assert len(runs) == passes
    assert all(torch.equal(trace.outputs[0], forward(own)) for trace, own in zip(traces, x.split(1), strict=True))


def test_onnxruntime_is_asked_for_cuda_only_for_images_on_a_gpu(shared, monkeypatch):
    asked = []
    session = file.onnxruntime.InferenceSession

    def on_the_cpu(content, options, providers):
        asked.append(providers)
        return session(content, options, providers=providers[-1:])

    monkeypatch.setattr(file.onnxruntime, "InferenceSession", on_the_cpu)
    monkeypatch.setattr(file.onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    model, _ = file.read_model(shared / "models" / "onnx" / "fastestdet.onnx")
    runtime = file.Runtime(model)
    for device in ("cpu", "cuda:1", "cuda:1"):
        runtime.run({model.graph.input[0].name: np.zeros((1, 3, 352, 352), np.float32)}, torch.device(device))
    assert [each[:-1] for each in asked] == [[], [("CUDAExecutionProvider", {"device_id": 1, "use_tf32": 0})]]
