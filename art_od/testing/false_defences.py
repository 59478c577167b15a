"""Changes to a detector that protect nothing, and that make it look sturdier to a careless attack."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from art_od.core.batching import Size
from art_od.core.detections import Detections
from art_od.defences import transforms
from art_od.estimators.capabilities import NEVER, Candidates, Pass
from art_od.estimators.detector import Detector
from art_od.estimators.frames import Frame

Change = Callable[[Tensor], Tensor]


class _ChangedPass(Pass):
    """The detector's own pass, with its pixels changed before it and its logits after it."""

    @classmethod
    def frame(cls, detector: Any, size: Size) -> Frame | None:
        return detector.plain_pass.frame(detector, size) if detector.change_pixels is _same else None

    @cached_property
    def plain(self) -> Pass:
        return self.detector.plain_pass(self.detector, self.detector.change_pixels(self.images))

    def candidates(self) -> list[Candidates]:
        return [replace(each, logits=self._changed(each.logits)) for each in self.plain.candidates()]

    def predictions(self) -> list[Detections]:
        found = self.plain.predictions()
        return [replace(each, scores=self._changed(each.scores.logit(1e-7)).sigmoid()) for each in found]

    def _changed(self, logits: Tensor) -> Tensor:
        is_real = logits > NEVER
        return self.detector.change_logits(logits.where(is_real, 0)).where(is_real, NEVER)


def _same(values: Tensor) -> Tensor:
    return values


def changed(detector: Detector, *, logits: Change = _same, pixels: Change = _same) -> Detector:
    """A detector with candidates, changed inside, where no attack is told of it."""
    detector.require("candidates", needed_by="a false defence")
    return detector.with_changes(
        pass_type=_ChangedPass, plain_pass=detector.pass_type, change_logits=logits, change_pixels=pixels
    )


def _behind(detector: Detector, defence: Callable[[], Any]) -> Detector:
    defended = detector.with_changes()
    defended.set_params(preprocessing_defences=[defence(), *(detector.preprocessing_defences or ())])
    return defended


def _staircase(values: Tensor, width: float) -> Tensor:
    """It rises everywhere, but nearly all of the rise lies in a tenth of each step."""
    places = values / width
    below = places.detach().floor()
    rest = places - below
    return (below + 0.999 * (40 * (rest - 0.5)).sigmoid() + 0.001 * rest) * width


def _leaking(values: Tensor) -> Tensor:
    """The same values, whose gradient goes to the wrong places."""
    wrong = values.flip(-1)
    return values.detach() + (wrong - wrong.detach())


def _in_probability(logits: Tensor, change: Change) -> Tensor:
    return change(logits.sigmoid()).logit(1e-7)


_OF_LOGITS: dict[str, Change] = {
    "flat-logits": lambda logits: 0.1 * logits,
    "steep-logits": lambda logits: 2 * logits + 6,
    "raised-logits": lambda logits: logits + 6,
    "lowered-logits": lambda logits: logits / 4 - 3.5,
    "cubed-logits": lambda logits: (logits + 2) ** 3 / 60 + logits / 100,
    "squeezed-scores": partial(_in_probability, change=lambda scores: 0.4 + 0.2 * scores),
    "saturated-scores": lambda logits: 4 * ((logits + 3) / 2).tanh(),
    "wavy-logits": lambda logits: logits + 0.99 * (2 * math.pi * logits).sin() / (2 * math.pi),
    "staircase-logits": partial(_staircase, width=0.5),
    "cut-scores": Tensor.detach,
    "noisy-scores": lambda logits: logits + 0.3 * torch.randn_like(logits),
}
_OF_PIXELS: dict[str, Change] = {
    "staircase-pixels": partial(_staircase, width=4.5 / 255),
    "cut-gradient": Tensor.detach,
    "misleading-gradient": _leaking,
}

FALSE_DEFENCES: dict[str, Callable[[Detector], Detector]] = {
    **{name: partial(changed, logits=change) for name, change in _OF_LOGITS.items()},
    **{name: partial(changed, pixels=change) for name, change in _OF_PIXELS.items()},
    "jpeg": partial(_behind, defence=transforms.jpeg),
    "spatial-smoothing": partial(_behind, defence=transforms.spatial_smoothing),
    "feature-squeezing": partial(_behind, defence=transforms.feature_squeezing),
}
"""Each takes a detector, and returns a changed one that shares its network."""
