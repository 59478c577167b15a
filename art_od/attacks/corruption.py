"""Corruptions in the form of an attack, so that the evaluator scores them like any other."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from art_od.attacks.bases.attack import Attack
from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.core.detections import Detections
from art_od.core.errors import UsageError, import_extra
from art_od.core.identity import seeded
from art_od.core.plugins.manager import entries, find
from art_od.threats.base import Threat
from art_od.threats.corruption import CORRUPTIONS, CorruptionThreat, OwnCorruptionThreat, Severity, mixed_severity

Corrupt = Callable[..., Any]
"""A function as the hook `art_od_corruptions` describes it."""


def corruption_named(name: str) -> Corrupt:
    """It raises if there is none, or if a package that it needs is missing."""
    function = find("corruptions", name).load()
    if name in CORRUPTIONS:
        import_extra("imagecorruptions", extra="corruptions")
    return function


def name_of(function: Corrupt) -> str:
    """What rows call a user's function. It never passes for an installed corruption."""
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__name__", type(function).__name__)
    return f"own {name}" if any(entry.name == name for entry in entries("corruptions")) else name


def corrupted(function: Corrupt, image: np.ndarray, severity: int | None, seed: int) -> np.ndarray:
    """`image` is (H, W, 3) in 8 bits, and so is the result."""
    own = {"seed": seed} if "seed" in inspect.signature(function).parameters else {}
    with seeded(seed, torch.device("cpu")):
        result = np.asarray(function(image.copy(), severity, **own))
    if result.shape != image.shape or result.dtype != np.uint8:
        raise UsageError(
            f"a corruption must return uint8 values shaped {image.shape}, as it gets them, "
            f"and this one returned {result.dtype} shaped {result.shape}"
        )
    return result


@with_options
class Corruption(Attack):
    """Corrupts each image under that image's own seed. It takes no query.

    Source: Michaelis et al., Benchmarking Robustness in Object Detection: Autonomous Driving when Winter is Coming,
        2019. The camera's corruptions are art-od's own.
    Threat: A corruption.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.
        name="gaussian_noise": One of `art-od list corruptions`.
        severity=3: From 1 to 5; `mixed` draws one for each image, and `None` is for a function that has one strength.
        function=None: Your own, in place of `name`. It gets an 8-bit image, (H, W, 3), and the severity.

    Example:
        x_adv = Corruption(victim, name="rain", severity=2).generate(x)
    """

    name: str = "gaussian_noise"
    severity: Severity = 3
    function: Corrupt | None = None

    info = AttackInfo(
        summary="Noise, blur, weather, darkness or distance; --corruption runs many",
        black_box=True,
        threats=("corruption",),
        citation="Michaelis et al., Benchmarking Robustness in Object Detection: Autonomous Driving when Winter is "
        "Coming, 2019",
        taxonomy=Taxonomy(knowledge=("black-box",), constraints=("corruption",), frequency="one-shot"),
    )
    attack_params = ["eps", "seed", "name", "severity"]  # noqa: RUF012
    uses_surrogates = False
    severities = cast(Sequence[int], ())
    """Those that have been drawn, for each image so far."""

    def perturb(self, batch: Batch) -> Tensor:
        levels = np.ascontiguousarray((batch.images[0] * 255).round().byte().permute(1, 2, 0).cpu())
        seed = int(torch.randint(2**31, (), generator=batch.generators[0]))
        severity = self.severity
        if isinstance(severity, str):
            severity = mixed_severity(self.name, seed)
            self.severities = [*self.severities, severity]
        result = corrupted(self.made_by, levels, severity, seed)
        return torch.tensor(result.copy()).to(batch.images.device).permute(2, 0, 1)[None] / 255

    @property
    def made_by(self) -> Corrupt:
        """The function that makes its images."""
        return self.function or corruption_named(self.name)

    def clean_objects(self, images: Tensor) -> list[Detections]:
        return [Detections.empty()] * len(images)

    @property
    def row_name(self) -> str:
        if not self._calls_its_function:
            return type(self).__name__
        return name_of(self.function) if self.function else self.name

    @property
    def _threat(self) -> Threat:
        if self._calls_its_function:
            return CorruptionThreat(self.row_name, self.severity)
        return OwnCorruptionThreat(self.row_name)

    @property
    def _calls_its_function(self) -> bool:
        """Whether the code that makes its images is still this class's. A subclass may only set other defaults."""
        steps = ("generate", "_attacked", "perturb")
        return all(getattr(getattr(self, name), "__func__", None) is getattr(Corruption, name) for name in steps)

    def _check_params(self) -> None:
        super()._check_params()
        CorruptionThreat(self.name, self.severity)  # It checks the severity.
        if self.function is None:
            corruption_named(self.name)
            if self.severity is None:
                raise UsageError(f"{self.name} needs a severity from 1 to 5")
