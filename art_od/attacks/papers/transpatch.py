"""TransPatch: a transformer that paints the patch."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn.functional import pixel_shuffle

from art_od.attacks.papers.person_patch import PersonPatch
from art_od.core.settings import Positive

_GRID, _WIDTH, _LAYERS, _HEADS = 8, 128, 4, 4


class _Generator(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.size, self.block = size, -(-size // _GRID)
        self.tokens = nn.Parameter(torch.randn(1, _GRID**2, _WIDTH))
        # With the norms first, each token reaches the head unchanged too, so the blocks can stay different.
        settings = {"batch_first": True, "norm_first": True}
        layers = (nn.TransformerEncoderLayer(_WIDTH, _HEADS, 4 * _WIDTH, 0, **settings) for _ in range(_LAYERS))  # type: ignore[arg-type]
        self.layers = nn.Sequential(*layers, nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, 3 * self.block**2))

    def forward(self) -> Tensor:
        blocks = self.layers(self.tokens)[0].T.unflatten(1, (_GRID, _GRID))
        return pixel_shuffle(blocks, self.block)[:, : self.size, : self.size].sigmoid()


@dataclass(kw_only=True, eq=False, repr=False)
class TransPatch(PersonPatch):
    """Thys et al.'s objective and pasting, minimised over the weights of a generator instead of over pixels."""

    learning_rate: Positive = 3e-4

    kind = "transpatch"
    info = replace(
        PersonPatch.info,
        summary="A transformer learns to paint a patch that hides people",
        citation="Wang et al., TransPatch: A Transformer-based Generator for Accelerating Transferable Patch "
        "Generation in Adversarial Attacks against Object Detection Models, ECCV workshops 2022",
        after=True,
    )

    def painter(self) -> nn.Module:
        return _Generator(self.size)

    def optimiser(self, painter: nn.Module) -> torch.optim.Optimizer:
        return torch.optim.Adam(painter.parameters(), self.learning_rate)
