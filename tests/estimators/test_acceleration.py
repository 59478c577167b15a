import pytest
import torch
from timm.layers import BatchNormAct2d
from torch import nn
from torchvision.ops import FrozenBatchNorm2d

from art_od import Candidates, Detector, Pass, evaluate
from art_od.attacks import AttackInfo, GradientAttack
from art_od.core import devices
from art_od.core.identity import seeded
from art_od.testing.common import untouched
from art_od.testing.toy import ToyDetector


class Awkward(nn.Module):
    """Two norms that can be folded, and three that would change the result if they were."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 7, 2, 3, bias=False), FrozenBatchNorm2d(8), nn.ReLU())
        self.plain = nn.Sequential(nn.Conv2d(8, 8, 1, stride=2), nn.BatchNorm2d(8, eps=0.1))
        self.activated = nn.Sequential(nn.Conv2d(8, 8, 1), BatchNormAct2d(8))
        self.forked, self.fork_norm = nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8)
        self.reused, self.reused_norm = nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8)
        self.head = nn.Linear(8, 6)
        for name, tensor in self.state_dict().items():
            if "running" in name:
                tensor.uniform_(*((0.2, 0.6) if "var" in name else (-0.2, 0.1)))

    def forward(self, images):
        fork = self.forked(self.activated(self.plain(self.stem(images))))
        maps = self.reused(self.reused_norm(self.reused(fork + self.fork_norm(fork))))
        return self.head(maps.flatten(2).transpose(1, 2))


class AwkwardPass(Pass):
    def candidates(self):
        return [Candidates.from_sigmoid(raw[:, :4], raw[:, 4:]) for raw in self.model(self.images)]


class AwkwardDetector(Detector):
    pass_type = AwkwardPass

    def bfloat16_modules(self):
        return [self.model.stem, self.model.plain]


@pytest.fixture
def detector():
    with seeded(0, torch.device("cpu")):
        return AwkwardDetector(Awkward(), class_names=["a", "b"])


def logits_and_gradient(detector, size):
    images = torch.rand(1, 3, *size, generator=torch.Generator().manual_seed(0)).requires_grad_()
    logits = detector.query(images).candidates()[0].logits
    (gradient,) = torch.autograd.grad(logits.square().sum(), images)
    assert gradient.any()
    return logits, gradient


@pytest.mark.parametrize("size", [(64, 96), (37, 50), (40, 51)])
def test_the_float32_copy_computes_the_same(detector, size):
    with untouched(detector.model):
        tuned = detector.accelerated("float32")
    torch.testing.assert_close(logits_and_gradient(tuned, size), logits_and_gradient(detector, size))
    changed = {
        name
        for name, module in tuned.model.named_modules()
        if isinstance(module, nn.Conv2d) and not torch.equal(module.weight, detector.model.get_submodule(name).weight)
    }
    assert changed == {"stem.0", "plain.0"}


@pytest.mark.parametrize(
    ("name", "vectors", "amx", "dtype"),
    [
        ("AMD EPYC 9B45", True, False, torch.bfloat16),
        ("AMD EPYC 7B12", False, False, torch.float32),
        ("Intel Xeon", True, True, torch.bfloat16),
        ("Intel Xeon", True, False, torch.float32),
    ],
)
def test_bfloat16_is_used_only_where_the_hardware_gains_from_it(detector, monkeypatch, name, vectors, amx, dtype):
    with monkeypatch.context() as cpu:
        cpu.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": name}, raising=False)
        cpu.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: vectors)
        cpu.setattr(torch.cpu, "_is_amx_tile_supported", lambda: amx)
        tuned = detector.accelerated()
    assert tuned.model.plain[0].weight.dtype == dtype
    assert tuned.model.stem[0].weight.dtype == torch.float32
    (_, ours), (_, exact) = (logits_and_gradient(each, (64, 96)) for each in (tuned, detector))
    assert torch.cosine_similarity(ours.flatten(), exact.flatten(), 0) > 0.99


@pytest.mark.parametrize(
    ("bound", "precision"), [({}, "bfloat16"), ({"rms": 0.125}, "float32"), ({"l2": 0.1}, "float32")]
)
def test_a_faint_attack_takes_its_gradients_in_float32(bound, precision, detector, toy_data, monkeypatch):
    used = set()

    class Watching(GradientAttack):
        info = AttackInfo(needs=("candidates",), threats=("linf", "rms"))

        def objective(self, batch):
            used.add(self.estimator.model.plain[0].weight.dtype)
            return lambda images: self.estimator.query(images).candidates()[0].logits.mean()[None]

    monkeypatch.setattr(devices, "_cpu_gains_from_bfloat16", lambda: True)
    victim = detector.with_changes(class_names=ToyDetector().class_names[:2])
    (row,) = evaluate(victim, Watching, toy_data, limit=1, queries=1, device="cpu", **bound).rows
    assert row["precision"] == precision and used == {getattr(torch, precision)}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_the_cuda_copy_agrees_with_the_cpu(detector):
    (_, ours), (_, exact) = (
        logits_and_gradient(each, (64, 96)) for each in (detector.to("cuda").accelerated(), detector)
    )
    assert torch.cosine_similarity(ours.flatten(), exact.flatten(), 0) > 0.99
