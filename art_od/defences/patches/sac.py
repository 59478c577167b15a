"""Segment and Complete: a U-Net finds the patch, and squares complete its mask."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, interpolate, max_pool2d, pad, softplus

from art_od.attacks.auto.patch import AutoPatch
from art_od.core.artefacts import FilePath
from art_od.core.draws import Draws
from art_od.core.errors import UsageError
from art_od.core.identity import seeded
from art_od.core.progress import tracked
from art_od.core.settings import Count, checked
from art_od.datasets.base import Dataset
from art_od.defences.patches.base import PatchDefence
from art_od.defences.patches.unet import UNet
from art_od.estimators.detector import Detector, input_gradient
from art_od.estimators.resizing import resize

_LONGER_SIDE = 320
_SQUARES = (0.05, 0.1, 0.15, 0.2)  # As shares of the longer side.
_TOLERANCES = [1 - 0.9 * 0.7**attempt for attempt in range(15)]
_MOST_ATTACKED, _CROP, _BATCH = 64, 64, 8
_CLEAN_SHARE, _SELF_ATTACKED_SHARE = 0.3, 0.25
_LEARNING_RATE = 2e-3


class SegmentAndComplete(PatchDefence):
    """Blacks out what a U-Net takes for a patch, and any square that nearly fills that mask.

    `arm` trains the U-Net on `auto-patch`'s patches against the detector, and then on patches that were changed
    against the U-Net. Gradients go through the U-Net too, and a patch attack that knows it lowers its logits.

    Source: Liu et al., Segment and Complete: Defending Object Detectors against Adversarial Patch Attacks with Robust
        Patch Detection, CVPR 2022.
    Threat: Patches.

    Args:
        steps=600: Of training, each on 8 crops.
        file=None: A file that `save` wrote, in place of `arm`.

    Example:
        victim.set_params(preprocessing_defences=SegmentAndComplete(steps=2).arm(victim, data.select([0])))
    """

    kind, fill = "sac", 0

    def __init__(self, *, steps: int = 600, file: FilePath | None = None) -> None:
        super().__init__(file=file)
        self.steps = checked("steps", steps, Count)
        self._placed: tuple[Any, ...] = (None, None)

    @torch.enable_grad()
    def learn(self, detector: Detector, data: Dataset) -> Mapping[str, Tensor]:
        attack = AutoPatch(detector.accelerated("float32"), seed=0)
        attack.estimator.set_params(channels_first=True, clip_values=(0, 1))
        examples = []
        for image in self._images(data.select(range(min(len(data), _MOST_ATTACKED))), detector.device):
            patch = ((attacked := attack.generate(image)) != image).any(1, keepdim=True)
            examples.append(_shrunk(torch.cat([image, attacked, patch], 1))[0].cpu())
        if not any(each[6].any() for each in examples):
            raise UsageError(f"{data.name}: {detector.name} finds nothing here to put a patch on, so sac cannot learn")
        with seeded(0, torch.device("cpu")):
            network = UNet().to(detector.device)
        optimiser, draws = torch.optim.Adam(network.parameters()), Draws.seeded(0)
        for step in tracked(range(self.steps), "training sac", self.steps):
            crops = torch.stack([_crop(examples, draws) for _ in range(_BATCH)]).to(detector.device)
            images, masks, done = crops[:, :3], crops[:, 3:], (step + 0.5) / self.steps
            if done > 1 - _SELF_ATTACKED_SHARE:
                loss = binary_cross_entropy_with_logits(network(images.requires_grad_()), masks)
                change = input_gradient(loss, images).sign() * masks.round() * draws.uniform(0, 0.1)
                images = (images.detach() + change).clamp(0, 1)
            optimiser.zero_grad()
            binary_cross_entropy_with_logits(network(images), masks).backward()
            optimiser.param_groups[0]["lr"] = _LEARNING_RATE * min(10 * done, 1, 2 * (1 - done))
            optimiser.step()
        return network.state_dict()

    def flagged(self, images: Tensor) -> Tensor:
        return self._completed(self._logits(images), images)

    def painted(self, images: Tensor) -> Tensor:
        """The gradient goes straight through the thresholds only."""
        logits = self._logits(images)
        soft = interpolate(logits.sigmoid(), images.shape[2:], mode="bilinear")
        return images * ((~self._completed(logits.detach(), images)).to(images) - (soft - soft.detach()))

    def suspicion(self, images: Tensor) -> Tensor:
        logits = self._logits(images)
        return (softplus(logits) * (logits > -1)).sum()

    def _completed(self, logits: Tensor, images: Tensor) -> Tensor:
        masks = torch.stack([completed(own[0].cpu() > 0) for own in logits]).to(images)[:, None]
        # One pixel more covers the rim that shrinking has blurred.
        return interpolate(max_pool2d(masks, 3, 1, 1), images.shape[2:], mode="nearest-exact") > 0

    def _logits(self, images: Tensor) -> Tensor:
        if self._placed[0] is not self._armed or self._placed[1] != images.device:
            with torch.inference_mode(False), seeded(0, torch.device("cpu")):
                network = UNet().eval().requires_grad_(False)
                network.load_state_dict(self._armed)
                self._placed = self._armed, images.device, network.to(images.device)
        return self._placed[2](_shrunk(images))


def completed(mask: Tensor) -> Tensor:
    """`mask` (H, W), united with the squares that are nearest to it in Hamming distance, if any is near enough."""
    sides = {side for share in _SQUARES if 0 < (side := round(share * max(mask.shape))) <= min(mask.shape)}
    distances = {side: (side**2 + mask.sum() - 2 * _window_sums(mask, side)) / side**2 for side in sides}
    nearest = min((float(own.min()) for own in distances.values()), default=1)
    tolerance = next((each for each in _TOLERANCES if nearest < each), 0)
    for side, own in distances.items():
        mask = mask | (_window_sums(pad(own < tolerance, (side - 1,) * 4), side) > 0)
    return mask


def _window_sums(mask: Tensor, side: int) -> Tensor:
    table = pad(mask.cumsum(0).cumsum(1), (1, 0, 1, 0))
    return table[side:, side:] - table[:-side, side:] - table[side:, :-side] + table[:-side, :-side]


def _shrunk(images: Tensor) -> Tensor:
    height, width = (max(1, round(side * _LONGER_SIDE / max(images.shape[2:]))) for side in images.shape[2:])
    return resize(images, (height, width), antialias=True)


def _crop(examples: list[Tensor], draws: Draws) -> Tensor:
    """(4, 64, 64): an image and its mask. An example holds the clean image, the attacked one and the mask."""
    example = pad(draws.choice(examples), (_CROP // 2,) * 4, "replicate")
    is_clean = draws.uniform(0, 1) < _CLEAN_SHARE or not example[6].any()
    inner = example[6, _CROP // 2 : -_CROP // 2, _CROP // 2 : -_CROP // 2]
    places = (torch.ones_like(inner) if is_clean else inner).nonzero()
    centre = places[int(draws.uniform(0, len(places) - 1))].tolist()
    top, left = (
        int(min(max(own + draws.within(_CROP / 2), 0), most)) for own, most in zip(centre, inner.shape, strict=True)
    )
    crop = example[:, top : top + _CROP, left : left + _CROP]
    crop = torch.cat([crop[:3], 0 * crop[6:]]) if is_clean else crop[3:]
    return crop.flip(2) if draws.uniform(0, 1) < 0.5 else crop
