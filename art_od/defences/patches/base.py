"""What the defences against patches share: learning from clean images, a file, and painting over what they flag."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from art_od.core.artefacts import Artefact, FilePath
from art_od.core.draws import Draws
from art_od.core.errors import UsageError
from art_od.core.progress import tracked
from art_od.datasets.base import Dataset, content_keys_of
from art_od.estimators.adapters.wrap import DetectorLike, as_detector
from art_od.estimators.detector import Detector
from art_od.estimators.evading import Evadable, is_evaded, penalised

P = TypeVar("P", bound="PatchDefence")
_MOST_IMAGES = 500


class PatchDefence(Evadable):
    """Call `arm` before use, or give the `file` that `save` wrote. An evaluation arms it on its training data."""

    kind: ClassVar[str]
    """Its name, which also marks its files."""
    fill: ClassVar[float] = 0.5
    needs_data: ClassVar[bool] = True
    params = ["learnt"]  # noqa: RUF012

    def __init__(self, *, file: FilePath | None = None) -> None:
        super().__init__()
        self.learnt: Mapping[str, Tensor] = {}
        self.trained_on: frozenset[str] = frozenset()
        if file is not None:
            stored = Artefact.load(file, self.kind)
            self.learnt, self.trained_on = stored.tensors, frozenset(stored.settings["images"])

    def learn(self, detector: Detector, data: Dataset) -> Mapping[str, Tensor]:
        raise NotImplementedError

    def flagged(self, images: Tensor) -> Tensor:
        """(N, 1, H, W): the pixels of `images` (N, 3, H, W) that are taken for a patch."""
        raise NotImplementedError

    def suspicion(self, images: Tensor) -> Tensor | None:
        """What an attack should lower in order not to be flagged, if that has a gradient."""
        return None

    @torch.inference_mode(False)
    def arm(self: P, detector: DetectorLike, data: Dataset) -> P:
        """Learn from at most 500 clean images, which need no annotations."""
        data = data.select(Draws.seeded(0).order(len(data))[:_MOST_IMAGES])
        learnt = self.learn(as_detector(detector).with_changes(preprocessing_operations=[], meter=None), data)
        self.learnt = {name: value.detach().cpu() for name, value in learnt.items()}
        self.trained_on = content_keys_of(data)
        return self

    def save(self, path: FilePath) -> None:
        """Write what `arm` has learnt, as a safetensors file."""
        Artefact("defence", self.kind, self._armed, {"images": sorted(self.trained_on)}).save(path)

    def forward(self, x: Tensor, y: Any = None) -> tuple[Tensor, Any]:
        if is_evaded(x):  # The attack sees what its patch would do if it got past.
            return x if (suspicion := self.suspicion(x)) is None else penalised(x, suspicion), y
        return self.painted(x), y

    def painted(self, images: Tensor) -> Tensor:
        with torch.no_grad():
            flagged = self.flagged(images)
        return self._filled(images, flagged)

    def _filled(self, images: Tensor, flagged: Tensor) -> Tensor:
        return images.masked_fill(flagged, self.fill)

    @property
    def _armed(self) -> Mapping[str, Tensor]:
        if not self.learnt:
            raise UsageError(f"{self.kind} has learnt nothing yet; call arm(detector, data) first, or give its file")
        return self.learnt

    def _images(self, data: Dataset, device: torch.device) -> Iterator[Tensor]:
        for sample in tracked(data, f"fitting {self.kind}", len(data)):
            yield sample.image[None].to(device) / 255
