"""A baseline for finding patches that needs no training: fine detail in colour."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from art_od.core.identity import digest
from art_od.datasets.base import Dataset
from art_od.defences.flagging.windows import SIDE, WINDOW, over_image
from art_od.defences.patches.base import PatchDefence
from art_od.estimators.detector import Detector
from art_od.estimators.resizing import resize

_SHRINK = 8
_CLEAN_SHARE_FLAGGED = 0.02


class ColourResidual(PatchDefence):
    """Scores the windows of `WindowAutoencoder` by the colour that shrinking the image 8 times loses.

    Scoring needs no `arm`. As a defence, it paints grey the windows that score above 98 % of the clean ones.

    Source: art-od's own.
    Threat: Patches.

    Args:
        file=None: A file that `save` wrote, in place of `arm`.

    Example:
        scores = ColourResidual().score(data[0].image)
    """

    kind = "colour-residual"

    def score(self, image: Tensor) -> dict[str, np.ndarray]:
        """The `residual` of each window, (18, 18), of an 8-bit image (3, H, W)."""
        return {"residual": _residuals(image[None] / 255)[0].numpy()}

    def learn(self, detector: Detector, data: Dataset) -> Mapping[str, Tensor]:
        scores = torch.cat([_residuals(image) for image in self._images(data, detector.device)])
        return {"threshold": scores.cpu().quantile(1 - _CLEAN_SHARE_FLAGGED)}

    def flagged(self, images: Tensor) -> Tensor:
        suspect = _residuals(images) > float(self._armed["threshold"])
        return torch.stack([over_image(own.float(), images.shape[2:]) for own in suspect])[:, None] > 0

    def suspicion(self, images: Tensor) -> Tensor:
        return (_residuals(images) - 0.8 * float(self._armed["threshold"])).relu().sum()

    @property
    def fingerprint(self) -> str:
        return digest(self.kind, self.learnt)


def _residuals(images: Tensor) -> Tensor:
    square = resize(images, (SIDE, SIDE), antialias=True)
    lost = square - interpolate(avg_pool2d(square, _SHRINK), scale_factor=_SHRINK, mode="bilinear")
    return avg_pool2d((lost - lost.mean(1, keepdim=True)).abs().mean(1), WINDOW)
