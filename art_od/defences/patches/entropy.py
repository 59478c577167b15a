"""Two defences that take a patch for what holds more information than photographs do."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, max_pool2d, pad

from art_od.core.constants import constant
from art_od.datasets.base import Dataset
from art_od.defences.patches.base import PatchDefence
from art_od.estimators.detector import Detector

_LUMA = (0.299, 0.587, 0.114)
_DISGUISE_STEP = 17  # Levels between the 16 grey values of a disguised patch.


def grey_levels(images: Tensor) -> Tensor:
    """(N, 1, H, W), from 0 to 255 and not rounded."""
    return 255 * (images * constant(_LUMA, images)[:, None, None]).sum(1, keepdim=True).clamp(0, 1)


def window_entropy(grey: Tensor, side: int, *, soft: bool = False) -> Tensor:
    """(N, 1, rows, columns), in bits, for windows half a side apart, each centred on its cell of the mirrored image.

    With `soft`, a value is shared between its two nearest levels, which gives a gradient.
    """
    stride = side // 2
    before, after = stride // 2, [side - stride - stride // 2 + -length % stride for length in grey.shape[2:]]
    mode = "reflect" if min(grey.shape[2:]) > side else "replicate"
    padded = pad(grey if soft else grey.round(), (before, after[1], before, after[0]), mode)
    values = padded.unfold(2, side, stride).unfold(3, side, stride).flatten(4)
    lower, counts = values.detach().floor(), values.new_zeros(*values.shape[:4], 257)
    counts = counts.scatter_add(4, lower.long(), 1 - (values - lower))
    if soft:
        counts = counts.scatter_add(4, lower.long() + 1, values - lower)
        return math.log2(side**2) - (counts * (counts + 1e-3).log2()).sum(4) / side**2
    return math.log2(side**2) - counts.gather(4, lower.long()).log2_().mean(4)


def _over_pixels(windows: Tensor, side: int, images: Tensor) -> Tensor:
    """The pixels that the chosen `windows` cover. Each reaches half a cell beyond its own."""
    halves = max_pool2d(interpolate(windows.float(), scale_factor=2), 3, 1, 1)
    pixels = interpolate(halves, [length * (side // 2) for length in windows.shape[2:]], mode="nearest-exact")
    return pixels[..., : images.shape[2], : images.shape[3]] > 0


def _regions(mask: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """For each place of `mask` (N, 1, H, W): the size of its connected region, and the mean of `values` there."""
    within_an_image = np.pad(np.ones((1, 1, 3, 3)), [(1, 1), (1, 1), (0, 0), (0, 0)])
    labels = torch.from_numpy(ndimage.label(mask.cpu().numpy(), within_an_image)[0]).long()
    sizes, sums = (labels.flatten().bincount(weights) for weights in (None, values.cpu().flatten()))
    return sizes[labels].to(mask.device), (sums / sizes.clamp(min=1))[labels].to(mask.device)


def _inpainted(images: Tensor, known: Tensor) -> Tensor:
    """Each pixel that is not `known` takes the colour of its surroundings, from the finest halving that has any."""
    if max(images.shape[2:]) == 1:
        return images
    sums, shares = (avg_pool2d(each, 2, ceil_mode=True) for each in (images * known, known.to(images.dtype)))
    coarse = _inpainted(sums / shares.clamp(min=1e-6), shares > 0)
    return images.where(known, interpolate(coarse, images.shape[2:], mode="bilinear"))


class _EntropyDefence(PatchDefence):
    @torch.no_grad()
    def disguised(self, clean: Tensor, attacked: Tensor) -> Tensor:
        """A patch that is still flagged gets 16 grey values. Its colours stay, since all channels move alike."""
        patch, plain = (attacked != clean).any(1, keepdim=True), (attacked * 255).round() / 255
        is_seen = (self.flagged(plain) & patch).flatten(1).any(1)[:, None, None, None]
        wanted = (grey_levels(plain) / _DISGUISE_STEP).round() * _DISGUISE_STEP
        for _ in range(4):  # A channel at the end of its range cannot follow, so the others go further.
            plain = (plain + (wanted - grey_levels(plain)).round() / 255).clamp(0, 1)
        return plain.where(patch & is_seen, attacked)


class Jedi(_EntropyDefence):
    """Inpaints the large, solid regions whose grey values have a high entropy, in windows of three sizes.

    `arm` is optional, and replaces the authors' statistics of clean images. A patch attack that knows it keeps its
    patch to 16 grey values.

    Source: Tarchoun et al., Jedi: Entropy-based Localization and Removal of Adversarial Patches, CVPR 2023.
    Threat: Patches.

    Args:
        file=None: A file that `save` wrote, in place of `arm`.

    Example:
        victim.set_params(preprocessing_defences=Jedi().arm(victim, data))
    """

    kind, needs_data = "jedi", False
    params = [*PatchDefence.params, "_VERSION"]  # noqa: RUF012

    _VERSION = 2  # Keeps a resumed run from taking over the rows of another rule.
    _PATCH = ((5.32, 0.32), (6.06, 0.34), (6.47, 0.35))  # The mean and deviation of the entropy, by window.
    _CLEAN = ((2.75, 1.16), (3.19, 1.13), (3.47, 1.07))
    _SMALLEST_REGION = 0.005
    _COMPLETION = 0.3  # Deviations above a patch's mean entropy.

    def learn(self, detector: Detector, data: Dataset) -> Mapping[str, Tensor]:
        maps = [self._entropies(image) for image in self._images(data, detector.device)]
        values = [torch.cat([own.flatten()[::7] for _, own in window]) for window in zip(*maps, strict=True)]
        return {"clean": torch.stack([torch.stack([own.mean(), own.std().clamp(min=0.1)]) for own in values])}

    def flagged(self, images: Tensor) -> Tensor:
        seeds, maps = torch.zeros_like(images[:, :1], dtype=torch.bool), self._entropies(images)
        clean = self.learnt["clean"].tolist() if self.learnt else self._CLEAN
        for (side, entropy), (patch, spread), (usual, deviation) in zip(maps, self._PATCH, clean, strict=True):
            busyness = (entropy.mean((1, 2, 3), keepdim=True) - usual) / deviation
            threshold = patch + spread * (1.5 - 2 * (patch - usual) / patch + busyness)
            seeds |= _over_pixels(entropy > threshold, side, images)
        # Those thresholds cut through the middle of a patch's values, so its mask is full of holes. In place of the
        # paper's autoencoder, seeds grow to the solid region around them. The edges of objects are too thin for that.
        (side, entropy), (patch, spread) = maps[-1], self._PATCH[-1]
        calm = (entropy <= patch + self._COMPLETION * spread).float()
        solid = _over_pixels(max_pool2d(1 - max_pool2d(calm, 3, 1, 1), 3, 1, 1), side, images)
        sizes, seeded = _regions(solid, seeds.float())
        return solid & (seeded > 0) & (sizes >= self._SMALLEST_REGION * solid[0].numel())

    def _filled(self, images: Tensor, flagged: Tensor) -> Tensor:
        """A grey square hides an object nearly as well as the patch did."""
        return _inpainted(images, ~flagged)

    def _entropies(self, images: Tensor) -> list[tuple[int, Tensor]]:
        grey, least = grey_levels(images), max(8, 2 * math.ceil(max(images.shape[2:]) / 200))
        return [(side, window_entropy(grey, side)) for side in (least, 2 * math.ceil(0.75 * least), 2 * least)]


class InformationDistribution(_EntropyDefence):
    """Paints grey the regions of high entropy whose neighbouring pixels also differ much.

    Its thresholds are the 98th and 95th percentile of the clean windows of 16 pixels. A patch attack that knows it
    lowers the entropy and total variation of such windows, and if that is not enough keeps to 16 grey values.

    Source: After Zhou et al., Information Distribution Based Defense Against Physical Attacks on Object Detection, ICME
        workshops 2020.
    Threat: Patches.

    Args:
        file=None: A file that `save` wrote, in place of `arm`.

    Example:
        victim.set_params(preprocessing_defences=InformationDistribution().arm(victim, data))
    """

    kind = "information-distribution"

    _SIDE = 16

    def learn(self, detector: Detector, data: Dataset) -> Mapping[str, Tensor]:
        measured = [self._measured(image) for image in self._images(data, detector.device)]
        entropy, roughness = (np.hstack([own.cpu().flatten() for own in each]) for each in zip(*measured, strict=True))
        return {"thresholds": torch.tensor([np.quantile(entropy, 0.98), np.quantile(roughness, 0.95)])}

    def flagged(self, images: Tensor) -> Tensor:
        return _over_pixels(self._flagged_cells(*self._measured(images)), self._SIDE, images)

    def suspicion(self, images: Tensor) -> Tensor:
        with torch.no_grad():
            cells = self._flagged_cells(*self._measured(images))
        pairs = zip(self._measured(images, soft=True), self._armed["thresholds"].tolist(), strict=True)
        return torch.stack([(values * cells).sum() / max(limit, 1e-3) for values, limit in pairs]).sum()

    def _flagged_cells(self, entropy: Tensor, roughness: Tensor) -> Tensor:
        most_entropy, most_roughness = self._armed["thresholds"].tolist()
        proposed = entropy > most_entropy
        return proposed & (_regions(proposed, roughness)[1] > most_roughness)

    def _measured(self, images: Tensor, *, soft: bool = False) -> tuple[Tensor, Tensor]:
        """Each cell's entropy, and its mean magnitude of first differences."""
        grey = grey_levels(images)
        beyond = pad(grey, (0, 1, 0, 1), "replicate")
        differences = (beyond[..., 1:, :-1] - grey).abs() + (beyond[..., :-1, 1:] - grey).abs()
        return window_entropy(grey, self._SIDE, soft=soft), avg_pool2d(differences, self._SIDE // 2, ceil_mode=True)
