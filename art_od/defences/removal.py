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
from art_od.estimators.preprocessing import Step


class PatchRemoval(Step):
    """Paints grey what a patch detector or a window autoencoder flags. Its gradient is straight through.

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
        with torch.no_grad():
            flagged = torch.stack([self._flagged(image).to(x.device) for image in x])
        return x.detach().masked_fill(flagged[:, None], 0.5) + (x - x.detach()), y

    def _flagged(self, image: Tensor) -> Tensor:
        if self._placed[:2] != (self.finder, image.device):  # It runs where the detector does.
            self._placed = self.finder, image.device, self.finder.to(image.device)
        finder = self._placed[2]
        if isinstance(finder, WindowAutoencoder):
            return finder.flagged(image)
        found = finder.query(image[None]).predictions()[0].above(self.confidence)
        return coverage(enlarged(found.boxes[found.labels == self._label], 1.1), image.shape[-2:]) > 0
