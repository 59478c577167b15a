"""An autoencoder trained to blend well (ACAI: Berthelot et al., 2018), for windows of 32x32 pixels."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from art_od.core.draws import Draws
from art_od.core.progress import tracked

_SCALES = 3
_CRITIC_WEIGHT, _CRITIC_BLEND = 0.5, 0.2


def _convolution(before: int, after: int, size: int = 3) -> nn.Conv2d:
    layer = nn.Conv2d(before, after, size, padding=size // 2)
    nn.init.kaiming_normal_(layer.weight, 0.2)
    return layer


def _blocks(channels: list[int], resampling: nn.Module) -> list[nn.Module]:
    return [
        layer
        for before, after in itertools.pairwise(channels)
        for layer in (
            _convolution(before, after),
            nn.LeakyReLU(0.2),
            _convolution(after, after),
            nn.LeakyReLU(0.2),
            resampling,
        )
    ]


def encoder(width: int, latent: int) -> nn.Module:
    channels = [width << scale for scale in range(_SCALES)]
    return nn.Sequential(
        _convolution(3, width, 1), *_blocks([width, *channels], nn.AvgPool2d(2)), _convolution(channels[-1], latent)
    )


class Autoencoder(nn.Module):
    """The code is (`latent`, 4, 4). Pixels go from -1 to 1."""

    def __init__(self, width: int, latent: int) -> None:
        super().__init__()
        channels = [width << scale for scale in reversed(range(_SCALES))]
        self.encode = encoder(width, latent)
        self.decode = nn.Sequential(
            *_blocks([latent, *channels], nn.Upsample(scale_factor=2)),
            _convolution(width, width),
            nn.LeakyReLU(0.2),
            _convolution(width, 3),
        )
        self.decode.get_parameter(f"{len(self.decode) - 1}.weight").data *= 0.1  # Start near grey.


@torch.enable_grad()
def train(
    model: Autoencoder, critic: nn.Module, windows: Tensor, *, steps: int, batch: int, rate: float, draws: Draws
) -> None:
    """The critic guesses the share, 0 to 0.5, by which two codes were mixed, and the model makes it guess 0."""
    device, weights = next(model.parameters()).device, [list(each.parameters()) for each in (model, critic)]
    optimiser = torch.optim.Adam([*weights[0], *weights[1]], rate)
    for _ in tracked(range(steps), "training the autoencoder", steps):
        clean = windows[torch.randint(len(windows), (batch,), generator=draws.generator)].to(device) / 127.5 - 1
        share = torch.rand(batch, generator=draws.generator).to(device) / 2
        codes = model.encode(clean)
        rebuilt, blends = model.decode(torch.cat([codes, codes.lerp(codes.flip(0), share[:, None, None, None])])).chunk(
            2
        )
        guess = critic(blends).mean((1, 2, 3))
        unmixed = critic(rebuilt.detach().lerp(clean, _CRITIC_BLEND)).mean((1, 2, 3))
        optimiser.zero_grad()
        (mse_loss(guess, share) + unmixed.square().mean()).backward(inputs=weights[1], retain_graph=True)
        (mse_loss(rebuilt, clean) + _CRITIC_WEIGHT * guess.square().mean()).backward(inputs=weights[0])
        optimiser.step()
