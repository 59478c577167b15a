"""The tuned path's layers against torch's own."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention

from art_od.estimators.cpu_layers import PlainAttention, use_cpu_layers

LAYERS = {
    "3x3": lambda: nn.Conv2d(16, 24, 3, padding=1),
    "large": lambda: nn.Conv2d(128, 128, 3),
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


@pytest.mark.parametrize(
    "options", [{}, {"scale": 0.3, "dropout_p": 0.0}, {"is_causal": True}, {"attn_mask": torch.eye(9).bool()}]
)
def test_plain_attention_is_torchs_attention(options):
    inputs = torch.randn(3, 2, 4, 9, 16, generator=torch.Generator().manual_seed(0))
    with PlainAttention():
        ours = scaled_dot_product_attention(*inputs, **options)
    torch.testing.assert_close(ours, scaled_dot_product_attention(*inputs, **options))
