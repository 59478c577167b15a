"""The accelerated path's layers against torch's own."""

import copy
import pickle
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention

from art_od.attacks.bases.soft_backward import SoftBackward
from art_od.estimators.acceleration.cpu_layers import PlainAttention, use_cpu_layers
from art_od.estimators.acceleration.shortcuts import allowing_shortcuts

LAYERS = {
    "3x3": lambda: nn.Conv2d(16, 24, 3, padding=1),
    "large": lambda: nn.Conv2d(128, 128, 3),
    "large pointwise": lambda: nn.Conv2d(320, 512, 1),
    "large, grouped and dilated": lambda: nn.Conv2d(192, 320, 3, padding=(1, 2), dilation=2, groups=4),
    "unpadded": lambda: nn.Conv2d(16, 8, (3, 5), bias=False),
    "overpadded": lambda: nn.Conv2d(16, 8, 1, padding=2),
    "dilated": lambda: nn.Conv2d(16, 8, 3, padding=(1, 3), dilation=3),
    "grouped": lambda: nn.Conv2d(32, 16, 3, padding=1, groups=4),
    "depthwise": lambda: nn.Conv2d(16, 16, 5, padding=2, groups=16),
    "strided": lambda: nn.Conv2d(16, 8, 3, stride=2, padding=1),
    "picking": lambda: nn.Conv2d(16, 8, 1, stride=(2, 3)),
    "reflecting": lambda: nn.Conv2d(16, 8, 3, padding=1, padding_mode="reflect"),
    "same": lambda: nn.Conv2d(16, 8, 3, padding="same"),
    "stem": lambda: nn.Conv2d(3, 8, 7, 2, 3),
    "linear": lambda: nn.Linear(22, 5),
    "large linear": lambda: nn.Linear(22, 512),
}


def derivatives(layer, maps):
    maps = maps.clone().requires_grad_()
    output = layer(maps)
    (plain,) = torch.autograd.grad(output.sin().sum(), maps, retain_graph=True)
    (first,) = torch.autograd.grad(output.sin().sum(), maps, create_graph=True)
    return output, plain, torch.autograd.grad(first.square().sum(), maps)[0]


@pytest.mark.parametrize("name", LAYERS)
def test_values_and_two_derivatives_are_those_of_torch(name):
    torch.manual_seed(0)
    layer = LAYERS[name]().requires_grad_(False)
    tuned = copy.deepcopy(layer)
    use_cpu_layers(tuned)
    for count, height in ((1, 17), (3, 40)):
        maps = torch.randn(count, getattr(layer, "in_channels", 4), height, 22)
        torch.testing.assert_close(derivatives(tuned, maps), derivatives(layer, maps), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(pickle.loads(pickle.dumps(tuned))(maps), layer(maps))


class Branching(nn.Module):
    """Rectified maps that are read by one convolution, by two, by a sum, and by a convolution and a sum."""

    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.LeakyReLU(0.1, inplace=True)) for _ in range(5)
        )

    def forward(self, maps):
        self.inner = self.blocks[0](maps)
        shared = self.blocks[1](self.inner)
        left, right = self.blocks[2](shared), self.blocks[3](shared)
        return left + right + self.blocks[4](left)


@pytest.fixture
def branching():
    torch.manual_seed(0)
    network = Branching().requires_grad_(False)
    tuned = copy.deepcopy(network)
    use_cpu_layers(tuned)
    return tuned, network


@pytest.mark.parametrize("mode", [nullcontext, SoftBackward])
def test_shortcuts_leave_values_and_derivatives_as_they_are(branching, mode):
    maps = torch.randn(2, 16, 9, 12)
    with allowing_shortcuts(), mode():
        ours, theirs = (derivatives(network, maps) for network in branching)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


def test_without_shortcuts_inner_gradients_are_kept(branching):
    maps = torch.randn(2, 16, 9, 12).requires_grad_()
    ours, theirs = (torch.autograd.grad(each(maps).sin().sum(), (each.inner, maps)) for each in branching)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


def test_a_hook_still_sees_a_convolution_before_its_rectifier(branching):
    maps, seen = torch.randn(2, 16, 9, 12), []
    for network in branching:
        network.blocks[1][0].register_forward_hook(lambda layer, inputs, output: seen.append(output.clone()))
        with allowing_shortcuts():
            network(maps)
    torch.testing.assert_close(*seen, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "options", [{}, {"scale": 0.3, "dropout_p": 0.0}, {"is_causal": True}, {"attn_mask": torch.eye(9).bool()}]
)
def test_plain_attention_is_torchs_attention(options):
    inputs = torch.randn(3, 2, 4, 9, 16, generator=torch.Generator().manual_seed(0))
    with PlainAttention():
        ours = scaled_dot_product_attention(*inputs, **options)
    torch.testing.assert_close(ours, scaled_dot_product_attention(*inputs, **options))
