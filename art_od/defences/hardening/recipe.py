"""A method of hardening with its settings, as the command line and study files give them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from art_od.attacks.bases.attack import LEVEL
from art_od.core.errors import UsageError
from art_od.core.settings import Count, Positive, Whole, check_fields, from_options
from art_od.datasets.base import Dataset
from art_od.defences.fine_tuning import Schedule, TrainingMethod, fine_tune
from art_od.defences.hardening.context import LimitedContext
from art_od.defences.hardening.free import Free
from art_od.defences.hardening.robustdet import RobustDet
from art_od.defences.hardening.strongest import Strongest
from art_od.estimators.detector import Detector

Method = Literal["components", "class-wise", "both", "free", "context", "robustdet"]

_SCHEDULES: dict[str, dict[str, Any]] = {
    "free": {"batch": 2, "learning_rate": 1e-3},
    "context": {"batch": 2, "steps": 300, "learning_rate": 2e-4},
    "robustdet": {"batch": 2, "steps": 300, "learning_rate": 5e-4},
}
"""Where a method's defaults differ from `Schedule`'s."""


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The bounds are in 8-bit levels. `None` stands for the method's default."""

    method: Method = "both"
    epsilon: Positive | None = None
    rms: Positive | None = None
    attack_steps: Count = 1
    distil: bool | None = None
    steps: Count | None = None
    batch: Count | None = None
    learning_rate: Positive | None = None
    seed: Whole | None = None

    @classmethod
    def of(cls, **options: Any) -> "Recipe":
        return from_options(cls, **options)

    def __post_init__(self) -> None:
        check_fields(self)
        if self.epsilon and self.rms:
            raise UsageError("training has one bound: give epsilon or rms")
        if self.method == "context" and (self.epsilon or self.rms):
            raise UsageError("the method context attacks nothing, so it takes no bound")
        if self.method in ("context", "free") and self.attack_steps != 1:
            raise UsageError(f"the method {self.method} takes no attack_steps")

    def hardened(self, detector: Detector, data: Dataset, state: Path | None) -> Detector:
        given = {name: getattr(self, name) for name in vars(Schedule()) if getattr(self, name) is not None}
        schedule = Schedule(**_SCHEDULES.get(self.method, {}) | given)
        distil = (self.method == "free" or not data.annotated) if self.distil is None else self.distil
        return fine_tune(detector, data, schedule, self._training_method(), distil=distil, state=state)

    def _training_method(self) -> TrainingMethod:
        rms = self.rms or (1 if self.method == "free" and not self.epsilon else None)
        bounds: dict[str, Any] = {"bound": (self.epsilon or 10) * LEVEL, "rms": rms and rms * LEVEL}
        if self.method == "context":
            return LimitedContext()
        if self.method == "free":
            return Free(**bounds)
        if self.method == "robustdet":
            return RobustDet(**bounds, attack_steps=self.attack_steps)
        return Strongest(**bounds, attacks=self.method, attack_steps=self.attack_steps)
