"""Signs that a detector's gradient hides its weakness: a step that it only pretends to pass, or a wrong direction."""

import torch
from art.defences.preprocessor.preprocessor import Preprocessor
from torch import Tensor

from art_od.core.devices import sent
from art_od.core.identity import seeded
from art_od.estimators.detector import Detector, input_gradient
from art_od.estimators.preprocessing import preprocess
from art_od.estimators.query import Query
from art_od.estimators.transforms.known import transform_of

_LEVEL = 1 / 255
_UNLIKE = 0.25  # The share by which a change that comes out of a step may differ from the one that went in.
_BEST = 5
_NOISY_DRAWS = 3
_LEAD = 5


def straight_through_steps(detector: Detector) -> list[str]:
    """The names of the defences whose gradient is that of doing nothing, although they do something.

    It is measured, so it does not matter how a step comes by such a gradient.
    """
    steps = [step for step in detector.preprocessing_operations if transform_of(step) is None]
    with torch.inference_mode(False), torch.enable_grad():
        return [type(step).__name__ for step in steps if _is_straight_through(step, detector)]


def views_of(detector: Detector) -> int:
    """How many images its defences make of one."""
    image = torch.full((1, 3, 64, 64), 0.5, device=detector.device)
    with seeded(0, detector.device):
        return len(preprocess(image, detector.preprocessing_operations, detector.convention))


def _is_straight_through(step: Preprocessor, detector: Detector) -> bool:
    def result(images: Tensor) -> Tensor:
        with seeded(0, detector.device):
            return preprocess(images, [step], detector.convention)[:1]

    generator = torch.Generator().manual_seed(0)
    image = sent(torch.randint(32, 224, (1, 3, 64, 64), generator=generator) / 255, detector.device)
    change = sent(_signs(image, generator) * _LEVEL, detector.device)
    before = result(image.requires_grad_())
    if not torch.allclose(input_gradient(before * change, image), change, atol=1e-3 * _LEVEL):
        return False
    passed = result(image.detach() + change) - before.detach()
    return bool((passed - change).norm() > _UNLIKE * change.norm())


def gradient_lead(detector: Detector, image: Tensor) -> float:
    """How many times further than noise a step of one level along the gradient moves the best logits of `image`.

    `image` is (1, 3, H, W) in [0, 1]. The lead does not depend on the scale of the scores. It is near zero if the
    gradient is cut or points elsewhere, and NaN if there are no candidates. It takes six passes, which no meter counts.
    """
    detector = detector.with_changes(meter=None)

    def best(images: Tensor) -> Tensor:
        with seeded(0, detector.device):
            return detector.query(images.clamp(0, 1)).mean(_best_logits)

    with torch.inference_mode(False), torch.enable_grad():
        image = image.detach().clone().requires_grad_()
        clean = best(image)
        step = input_gradient(clean, image).nan_to_num().sign() * _LEVEL
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        along = (best(image + step) - best(image - step)) / 2
        noises = [sent(_signs(image, generator), image.device) * step for _ in range(_NOISY_DRAWS)]
        by_chance = torch.stack([best(image + noise) - clean for noise in noises]).square().mean().sqrt()
    return float(along / by_chance.clamp(min=1e-30))


class GradientCheck:
    """Says of one image after another whether the gradient misleads. It stops looking once most have been sound."""

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._balance = 0

    def misleads(self, image: Tensor) -> bool:
        if self._balance > 0 or "candidates" not in self._detector.capabilities:
            return False
        is_weak = gradient_lead(self._detector, image) < _LEAD
        self._balance += -1 if is_weak else 1
        return is_weak


def _best_logits(query: Query) -> Tensor:
    logits = query.candidates()[0].logits.flatten()
    return logits.topk(min(_BEST, len(logits))).values.mean()


def _signs(like: Tensor, generator: torch.Generator) -> Tensor:
    return torch.randint(2, like.shape, generator=generator) * 2.0 - 1
