"""TransPatch: a transformer that paints the patch."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import pixel_shuffle

from art_od.attacks.bases.options import with_options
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


@with_options
class TransPatch(PersonPatch):
    """Thys et al.'s objective and pasting, minimised over the weights of a generator instead of over pixels.

    Source: After Wang et al., TransPatch: A Transformer-based Generator for Accelerating Transferable Patch Generation
        in Adversarial Attacks against Object Detection Models, ECCV workshops 2022.
    Threat: Patches on 20 % of the pixels; fitted on other images.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.
        preset="protocol": `paper` takes the paper's own budget and step rule, which is not standard.
        file=None: A file that `save` wrote, in place of `fit`.
        surrogates=None: The detectors to fit on; by default the context's, or else the victim.
        source="person": The class to hide.
        score="objectness": What `fit` lowers: `objectness`, `class` or their `product`.
        size=300: The patch's side in pixels.
        epochs=50: Passes over the training images.
        images_per_step=8: Training images for each step.
        total_variation=2.5: The weight of smoothness.
        non_printability=0.01: The weight of printable colours.
        learning_rate=0.0003: Adam's.

    Example:
        x_adv = TransPatch(victim, size=32, epochs=1).fit(data).generate(x)
    """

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
