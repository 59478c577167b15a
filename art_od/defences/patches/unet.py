"""A small U-Net, which gives one logit for each pixel."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, max_pool2d

_WIDTHS = (16, 32, 64, 128, 128)


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(_block(*pair) for pair in itertools.pairwise((3, *_WIDTHS)))
        skips = _WIDTHS[-2::-1]
        self.up = nn.ModuleList(_block(2 * skip, out) for skip, out in zip(skips, (*skips[1:], skips[-1]), strict=True))
        self.head = nn.Conv2d(_WIDTHS[0], 1, 1)

    def forward(self, images: Tensor) -> Tensor:
        levels = [self.down[0](images.contiguous(memory_format=torch.channels_last) - 0.5)]
        for block in list(self.down)[1:]:
            levels.append(block(max_pool2d(levels[-1], 2, ceil_mode=True)))
        maps = levels.pop()
        for block, skip in zip(self.up, reversed(levels), strict=True):
            maps = block(torch.cat([skip, interpolate(maps, skip.shape[2:], mode="bilinear")], 1))
        return self.head(maps)


def _block(inputs: int, outputs: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels in (inputs, outputs):
        layers += [nn.Conv2d(channels, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers)
