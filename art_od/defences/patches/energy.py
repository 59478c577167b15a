"""A defence that damps a patch inside the network, where its features are stronger than a photograph's."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, max_pool2d

from art_od.core.artefacts import FilePath
from art_od.core.devices import sent
from art_od.core.errors import UsageError
from art_od.core.settings import Positive, checked
from art_od.datasets.base import Dataset
from art_od.defences.patches.base import PatchDefence
from art_od.estimators.capabilities import Pass
from art_od.estimators.detector import Detector
from art_od.estimators.evading import is_evaded, penalised
from art_od.estimators.interior import changing_inputs, convolutions, running_inside
from art_od.estimators.preprocessing import FeatureDefence

_RESOLUTIONS, _WINDOW = 3, 5
_SAFE_SHARE = 0.7  # Of the threshold. An attack that only just keeps under it is flagged after its next step.


class _SeenEnough(Exception):
    """Ends a pass after the early layers."""


class FeatureEnergy(PatchDefence, FeatureDefence):
    """Finds the places where early features have outlying energy, and there gives the finest of them their mean.

    The layers are those that end the network's three finest resolutions, so it needs convolution modules, which an
    exported file lacks. A patch attack that knows it lowers the energy above the threshold.

    Source: After Kim, Yu and Ro, Defending Physical Adversarial Attack on Object Detection via Adversarial
        Patch-Feature Energy, ACM MM 2022.
    Threat: Patches.

    Args:
        deviations=5.5: How far above the clean mean an energy is outlying.
        file=None: A file that `save` wrote for this detector, in place of `arm`.

    Example:
        victim.set_params(preprocessing_defences=FeatureEnergy().arm(victim, data))
    """

    kind = "feature-energy"
    params = [*PatchDefence.params, "deviations"]  # noqa: RUF012

    def __init__(self, *, deviations: float = 5.5, file: FilePath | None = None) -> None:
        super().__init__(file=file)
        self.deviations = checked("deviations", deviations, Positive)

    @torch.no_grad()
    def learn(self, detector: Detector, data: Dataset) -> Mapping[str, Tensor]:
        """For each layer: the place of its resolution, its energy's mean and deviation, and its channels' means."""
        halving = [each for each in convolutions(detector)[1:] if max(each.module.stride) > 1]
        resolutions = sorted({each.rows for each in halving}, reverse=True)[:_RESOLUTIONS]
        if not (places := {each.name: resolutions.index(each.rows) for each in halving if each.rows in resolutions}):
            raise UsageError(f"feature-energy needs a network with strided convolution modules, unlike {detector.name}")
        names, centres, moments = list(places), defaultdict(list), defaultdict(list)
        for image in self._images(data, detector.device):
            for name, maps in _early_maps(detector, image, names).items():
                centres[name].append(maps.mean((0, 2, 3)))
        centre = {name: torch.stack(own).mean(0) for name, own in centres.items()}
        for image in self._images(data, detector.device):
            for name, maps in _early_maps(detector, image, names).items():
                energy = _energy(maps, centre[name])
                moments[name].append(torch.stack([energy.mean(), energy.square().mean()]).cpu().double())
        means = {name: torch.stack(own).mean(0).tolist() for name, own in moments.items()}
        return {
            name: torch.tensor([places[name], mean, max(square - mean**2, 0) ** 0.5, *centre[name].tolist()])
            for name, (mean, square) in means.items()
        }

    def forward(self, x: Tensor, y: Any = None) -> tuple[Tensor, Any]:
        return x, y

    def inside(self, detector: Detector) -> Detector:
        if getattr(detector.model, "stays_frozen", False):
            raise UsageError("feature-energy needs the detector's own layers; set it before calling accelerated()")
        if missing := self._armed.keys() - dict(detector.model.named_modules()).keys():
            raise UsageError(f"feature-energy was fitted on another detector: {detector.name} has no {min(missing)}")
        return running_inside(detector, partial(self._damping, detector))

    @contextlib.contextmanager
    def _damping(self, plain: Detector, shown: Pass) -> Iterator[None]:
        masks: list[Tensor] = []
        is_scouting = False

        def damped(name: str, maps: Tensor) -> Tensor:
            nonlocal is_scouting
            if is_evaded(maps):  # The attack sees what its patch would do if it got past.
                return penalised(maps, self._excess(name, maps, _SAFE_SHARE).relu())
            if is_scouting or self._armed[name][0]:
                return maps
            if not masks:  # Only now is it sure that the network runs; a pass keeps its outputs.
                is_scouting = True
                early = _early_maps(plain, shown.images, list(self._armed))
                masks.extend(max_pool2d((self._excess(*each) > 0).float(), 3, 1, 1) for each in early.items())
                is_scouting = False
            mask = torch.stack([interpolate(each, maps.shape[2:]) for each in masks]).amax(0)
            return maps.where(mask == 0, sent(self._armed[name][3:], maps.device)[:, None, None])

        with changing_inputs(shown.model, {name: partial(damped, name) for name in self._armed}):
            yield

    def _excess(self, name: str, maps: Tensor, share: float = 1) -> Tensor:
        """Of the energy, over a `share` of the threshold."""
        mean, deviation = self._armed[name][1:3].tolist()
        return _energy(maps, sent(self._armed[name][3:], maps.device)) - share * (mean + self.deviations * deviation)


def _energy(maps: Tensor, centre: Tensor) -> Tensor:
    """Taken from the channels' means and averaged over a window, since a lone outlier is mostly an edge."""
    energy = (maps - centre[:, None, None]).abs().sum(1, keepdim=True).square()
    return avg_pool2d(energy, _WINDOW, 1, _WINDOW // 2, count_include_pad=False)


@torch.no_grad()
def _early_maps(detector: Detector, images: Tensor, names: list[str]) -> dict[str, Tensor]:
    found: dict[str, Tensor] = {}

    def noting(name: str) -> Callable[[Tensor], Tensor]:
        def note(maps: Tensor) -> Tensor:
            found[name] = maps
            if len(found) == len(names):
                raise _SeenEnough
            return maps

        return note

    with contextlib.suppress(_SeenEnough), changing_inputs(detector.model, {name: noting(name) for name in names}):
        detector.with_changes(preprocessing_operations=[], meter=None).query(images).predictions()
    return found
