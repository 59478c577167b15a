"""Finding patches and painting them over."""

from typing import Any

import torch
from torch import Tensor

from art_od.core.boxes import coverage, enlarged
from art_od.core.classes import find_class
from art_od.core.settings import Share, checked
from art_od.datasets.formats.apricot import PATCH_CLASS
from art_od.defences.flagging.windows import WindowAutoencoder
from art_od.estimators.detector import Detector
from art_od.estimators.evading import Evadable, is_evaded, penalised

_SAFE_SHARE = 0.7  # Of the finder's threshold.


class PatchRemoval(Evadable):
    """Paints grey what a patch detector or a window autoencoder flags.

    A patch attack that knows it lowers the finder's scores or errors.

    Source: art-od's own, on APRICOT's ways to flag patches.
    Threat: Patches.

    Args:
        finder: The detector or autoencoder.
        confidence=0.3: The score above which a detector's box is painted.

    Example:
        finder = WindowAutoencoder(width=2).fit(data.select([0]), steps=1)
        victim.set_params(preprocessing_defences=PatchRemoval(finder))
    """

    params = ["finder", "confidence"]  # noqa: RUF012

    def __init__(self, finder: Detector | WindowAutoencoder, *, confidence: float = 0.3) -> None:
        super().__init__()
        self.finder, self.confidence = finder, checked("confidence", confidence, Share)
        self._placed: tuple[Any, ...] = ()
        if isinstance(finder, Detector):
            self._label = find_class(PATCH_CLASS, finder.class_names)

    def forward(self, x: Tensor, y: Any = None) -> tuple[Tensor, Any]:
        if is_evaded(x):  # The attack sees what its patch would do if it got past.
            return penalised(x, torch.stack([self._suspicion(image).to(x.device) for image in x])), y
        with torch.no_grad():
            flagged = torch.stack([self._flagged(image).to(x.device) for image in x])
        return x.masked_fill(flagged[:, None], 0.5), y

    def _flagged(self, image: Tensor) -> Tensor:
        finder = self._finder_on(image.device)
        if isinstance(finder, WindowAutoencoder):
            return finder.flagged(image)
        found = finder.query(image[None]).predictions()[0].above(self.confidence)
        return coverage(enlarged(found.boxes[found.labels == self._label], 1.1), image.shape[-2:]) > 0

    def _suspicion(self, image: Tensor) -> Tensor:
        finder = self._finder_on(image.device)
        if isinstance(finder, WindowAutoencoder):
            return (finder.shares_of_threshold(image) - _SAFE_SHARE).relu().sum()
        logits = finder.query(image[None]).candidates()[0].logits[:, self._label]
        return (logits * (logits.sigmoid() > _SAFE_SHARE * self.confidence)).sum()

    def _finder_on(self, device: torch.device) -> Detector | WindowAutoencoder:
        """It runs where the detector does."""
        if self._placed[:2] != (self.finder, device):
            self._placed = self.finder, device, self.finder.to(device)
        return self._placed[2]
