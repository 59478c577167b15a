"""`auto-universal`: one perturbation for all images, with nothing to tune."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import torch
from torch import Tensor

from art_od.attacks.bases.fitting import objects_in
from art_od.attacks.bases.objectives import feature_likeness
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.soft_backward import SoftBackward
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.attacks.bases.universal import AddingAttack, added, as_learnt, repeated, with_momentum
from art_od.attacks.bases.views import Crop
from art_od.core.devices import sent
from art_od.core.draws import Draws
from art_od.core.progress import tracked
from art_od.datasets.base import Dataset
from art_od.datasets.sampling import shuffled
from art_od.estimators.acceleration.memory import keeping_freed_memory
from art_od.estimators.acceleration.shortcuts import allowing_shortcuts
from art_od.estimators.detector import Detector, input_gradient

_SIZE, _TILE = 320, 32
_STARTS, _TRIAL_STEPS, _STEPS = 6, 100, 600
_JUDGED_ON = 16  # Images.
_FIRST_STEP = 0.1  # Of the bound.
_CROP_SHARES = (0.5, 1.1)


@with_options
class AutoUniversal(AddingAttack):
    """Fits a tile of 32 pixels that turns the features of any image away from the clean ones, on random crops.

    The tile is repeated to 320x320 and stretched to each image. A detector without features has its loss raised
    instead. Tiles settle into patterns of very different strength, so six are begun and the best is finished. The
    training images need no annotations.

    Source: art-od's own.
    Threat: L-inf; fitted on other images.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.
        preset="protocol": It has no other.
        file=None: A file that `save` wrote, in place of `fit`.
        surrogates=None: The detectors to fit on; by default the context's, or else the victim.

    Example:
        attack = AutoUniversal(victim, surrogates=[surrogate])  # Then `fit(data)`, `save(path)` and `generate(x)`.
    """

    preset: Literal["protocol"] = "protocol"

    kind = "auto-universal"
    info = AttackInfo(
        summary="One repeated tile for all images, with nothing to tune",
        needs=("features",),
        trains=True,
        version="auto-universal-v1",
        taxonomy=Taxonomy(
            knowledge=("white-box", "gray-box", "black-box"), components=("features",), specificity="universal"
        ),
    )

    def fitting_needs(self) -> tuple[str, ...]:
        return ("features",) if all("features" in each.capabilities for each in self.models) else ("loss",)

    def learn(self, dataset: Dataset, draws: Draws) -> Mapping[str, Tensor]:
        views, device = self._views(dataset, draws), self.models[0].device
        starts = (2 * torch.rand(_STARTS, 1, 3, _TILE, _TILE, generator=draws.generator) - 1) * self.bound / 5
        with allowing_shortcuts(), keeping_freed_memory():
            tiles = [self._improved(each.to(device), views, _TRIAL_STEPS) for each in starts]
            judges = list(itertools.islice(views, _JUDGED_ON))
            with torch.no_grad():
                best = min(tiles, key=lambda tile: float(sum(self._value(tile, *view) for view in judges)))
            return as_learnt(self._improved(best, views, _STEPS), _SIZE)

    def _views(self, dataset: Dataset, draws: Draws) -> Iterator[tuple[Detector, Tensor, list[int]]]:
        """A model, a crop, and a shift of the tile, without which it would rely on one network's grid."""
        for index, model in zip(shuffled(dataset, draws), itertools.cycle(self.models), strict=False):
            image = dataset[index].image
            crop = Crop.around((0, 0, image.shape[2], image.shape[1]), image.shape[1:], _CROP_SHARES, draws)
            yield model, sent(crop(image)[None], model.device) / 255, [int(draws.uniform(0, _TILE)) for _ in "yx"]

    def _improved(self, tile: Tensor, views: Iterator[Any], count: int) -> Tensor:
        velocity = torch.zeros_like(tile)
        for step in tracked(range(count), f"fitting {self.kind}", count):
            gradient = input_gradient(self._value(tile.requires_grad_(), *next(views)), tile)
            velocity = with_momentum(velocity, gradient.nan_to_num(0, 0, 0))
            size = _FIRST_STEP * self.bound * min(1, 2 * (1 - step / count))
            tile = (tile.detach() - size * velocity.sign()).clamp(-self.bound, self.bound)
        return tile

    def _value(self, tile: Tensor, model: Detector, clean: Tensor, shift: list[int]) -> Tensor:
        attacked = added(clean, repeated(tile.roll(shift, (2, 3)), _SIZE).to(clean.device))
        if self.fitting_needs() == ("loss",):
            objects = objects_in(model, clean, None)
            with SoftBackward():
                return -model.query(attacked).loss([objects])
        with torch.no_grad():
            clean_stages = model.query(clean).features()
        with SoftBackward():
            query = model.query(attacked)
            query.features()  # The pass runs here; the objective keeps its exact gradient.
        return query.mean(lambda own: feature_likeness(own.features(), clean_stages))
