"""The simulated device notices what it is there to notice, and the faults that only a second device shows."""

import pytest
import torch
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2.functional import resize

import art_od
from art_od.core.devices import sent
from art_od.core.identity import digest, seeded
from art_od.estimators.pictures import resize_levels
from art_od.run.workers.weights import Snapshot
from art_od.testing import check_attack, check_detector
from art_od.testing.common import photographs
from art_od.testing.toy import ToyDetector


def test_it_refuses_a_tensor_that_was_left_on_the_host():
    with pytest.raises(RuntimeError, match="is on the CPU"):
        torch.ones(3, device="sim") + torch.ones(3)
    assert (torch.ones(3, device="sim") + torch.tensor(2.0)).tolist() == [3, 3, 3]


@pytest.mark.parametrize(
    ("work", "waits"),
    [
        (lambda x: x.sum().item(), 1),
        (lambda x: x[x > 0], 1),
        (lambda x: x.nonzero(), 1),
        (lambda x: x.cpu(), 1),
        (lambda x: x + x.new_tensor([1, 2, 3]), 1),
        (lambda x: x + sent(torch.ones(3), "sim"), 0),
        (lambda x: x.where(x > 0, 0).exp(), 0),
    ],
)
def test_it_counts_waits(work, waits, counting):
    x = torch.ones(3, device="sim")
    with counting() as counts:
        work(x)
    assert (counts.waits.total(), counts.kernels > 0) == (waits, True)


def test_any_device_is_seeded_and_left_as_it_was():
    def drawn(seed):
        with seeded(seed, torch.device("sim", 0)):
            return torch.rand(4, device="sim").tolist()

    before = torch.sim.get_rng_state()
    assert drawn(1) == drawn(1) != drawn(2)
    assert torch.equal(torch.sim.get_rng_state(), before)


@pytest.mark.parametrize(("mode", "interpolation"), [("bilinear", "smooth"), ("bicubic", "smooth-cubic")])
@pytest.mark.parametrize("size", [(64, 64), (96, 250), (768, 768), (150, 20), (9, 211)])
def test_a_picture_is_resized_to_the_very_levels_that_torchvision_gives_on_the_cpu(mode, interpolation, size):
    levels = torch.from_numpy(photographs(150, 211) * 255).round().byte()
    expected = resize(levels, size, InterpolationMode(mode), antialias=True)
    assert torch.equal(resize_levels(levels.to("sim"), size, interpolation).cpu(), expected)


def test_the_checks_for_plugin_authors_need_no_float64(counting):
    with counting() as counts:
        check_detector(ToyDetector().to("sim"))
        check_attack("tog-untargeted", ToyDetector().to("sim"))
    assert counts.kernels and not counts.doubles


def test_weights_are_guarded_and_digested_with_few_waits(counting):
    plain, model = ToyDetector().model, ToyDetector().to("sim").model
    snapshot = Snapshot(model)
    with counting() as counts:
        assert not snapshot.restore() and digest(model.state_dict()) == digest(plain.state_dict())
    assert counts.waits.total() == 4 < len(model.state_dict())
    model[2].bias.data.add_(1)
    assert snapshot.restore() and digest(model.state_dict()) == digest(plain.state_dict())


def test_a_row_names_every_device_that_made_its_images(toy_spec, toy_data, tmp_path):
    def row(limit, device):
        return art_od.evaluate(toy_spec, "auto", toy_data, limit=limit, device=device, out=tmp_path / "run").rows[0]

    assert [row(2, "cpu")["device"], row(2, "sim")["device"], row(4, "sim")["device"]] == ["cpu", "cpu", "cpu, sim:0"]
