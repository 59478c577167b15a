"""OSFD: object-aware significant feature distortion."""

import torch
from torch import Tensor
from torch.nn.functional import mse_loss, pad
from torchvision.transforms.v2.functional import InterpolationMode, rotate

from art_od.attacks.bases.attack import LEVEL
from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.constraints import LInf
from art_od.attacks.bases.loop import descend
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.surrogates import SurrogateAttack
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.core.draws import Draws
from art_od.core.settings import Count, Positive
from art_od.estimators.resizing import resize

_LARGEST_ANGLE = 7
_LARGEST_SHIFT = 10
_BOX_SHARE = 0.8
_LARGEST_ZOOM = 1.1
_NOISE = 6 * LEVEL


@with_options
class OSFD(SurrogateAttack):
    """Drives the surrogates' backbone features away from a multiple of the clean ones.

    Source: Ding et al., Transferable Adversarial Attacks for Object Detection using Object-Aware Significant Feature
        Distortion, AAAI 2024.
    Threat: L-inf; black-box, with no query.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.
        surrogates=None: The detectors that it works on; by default the context's.
        steps=200: Each sees two noisy views: one turned about an object, and that one shrunk by a share of an object.
        amplify=3: That multiple.
        eps_step=None: By default 1/255 of the range.

    Example:
        x_adv = OSFD(victim, surrogates=[surrogate], steps=2).generate(x)
    """

    steps: Count = 200
    amplify: Positive = 3
    eps_step: Positive | None = None

    info = AttackInfo(
        summary="Distorts the surrogates' backbone features under rotations and resizing",
        black_box=True,
        surrogate_needs=("features",),
        citation="Ding et al., Transferable Adversarial Attacks for Object Detection using Object-Aware Significant "
        "Feature Distortion, AAAI 2024",
        taxonomy=Taxonomy(knowledge=("black-box",), components=("features",)),
    )
    attack_params = [*SurrogateAttack.attack_params, "steps", "amplify", "eps_step"]  # noqa: RUF012
    _takes_only_image_gradients = True

    def perturb(self, batch: Batch) -> Tensor:
        draws, boxes = Draws(batch.generators[0]), batch.references[0].boxes.tolist()
        with torch.no_grad():
            clean = [
                [self.amplify * maps for maps in each.query(batch.images).features()[0]] for each in self._surrogates
            ]

        def closeness(images: Tensor) -> Tensor:
            turned = _turned(images, boxes, draws)
            views = torch.cat([turned, _shrunk(turned, boxes, draws)])
            views = (views + draws.noise(views, _NOISE)).clamp(0, 1)
            distances = [
                mse_loss(maps, target).to(images.device)
                for surrogate, targets in zip(self._surrogates, clean, strict=True)
                for view in surrogate.query(views).features()
                for maps, target in zip(view, targets, strict=True)
            ]
            return -torch.stack(distances).sum(0, keepdim=True)

        inside = LInf(batch, self.bound)
        start = inside.project(batch.images + batch.uniform(-2.5, 2.5).round() * LEVEL)
        return descend(closeness, start, inside, [self.inner_size(self.eps_step, LEVEL)] * self.steps, momentum=1)


def _whole(images: Tensor) -> list[float]:
    return [0, 0, images.shape[-1], images.shape[-2]]


def _turned(images: Tensor, boxes: list[list[float]], draws: Draws) -> Tensor:
    x1, y1, x2, y2 = draws.choice([*boxes, _whole(images)])
    centre = [middle + draws.uniform(-_LARGEST_SHIFT, _LARGEST_SHIFT) for middle in ((x1 + x2) / 2, (y1 + y2) / 2)]
    return rotate(images, draws.uniform(-_LARGEST_ANGLE, _LARGEST_ANGLE), InterpolationMode.NEAREST, center=centre)


def _shrunk(images: Tensor, boxes: list[list[float]], draws: Draws) -> Tensor:
    height, width = images.shape[-2:]
    x1, y1, x2, y2 = draws.choice(boxes or [_whole(images)])
    enlarged, border = [], []
    for side, extent in ((width, x2 - x1), (height, y2 - y1)):
        padded = int(side * min(1 + _BOX_SHARE * max(extent, 0) / side, _LARGEST_ZOOM))
        enlarged.append(int(draws.uniform(side, padded)))
        before = int(draws.uniform(0, padded - enlarged[-1]))
        border += [before, padded - enlarged[-1] - before]
    return resize(pad(resize(images, enlarged[::-1], antialias=False), border), (height, width), antialias=False)
