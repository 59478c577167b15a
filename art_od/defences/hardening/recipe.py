"""A method of hardening with its settings, as the command line and study files give them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from art_od.attacks.bases.attack import LEVEL
from art_od.attacks.corruption import corruption_named
from art_od.core.errors import UsageError
from art_od.core.settings import Count, Positive, Share, Whole, check_fields, from_options
from art_od.datasets.base import Dataset
from art_od.defences.accuracy import AccuracyCheck, with_some_held_out
from art_od.defences.fine_tuning import Say, Schedule, fine_tune
from art_od.defences.hardening.context import LimitedContext
from art_od.defences.hardening.corrupted import TRAINED, Corrupted
from art_od.defences.hardening.free import Free
from art_od.defences.hardening.robustdet import RobustDet
from art_od.defences.hardening.strongest import Strongest
from art_od.defences.training_method import TrainingMethod
from art_od.estimators.detector import Detector
from art_od.threats.corruption import DISTANCE, CorruptionThreat

Method = Literal["components", "class-wise", "both", "free", "context", "robustdet"]
Against = Literal["attacks", "corruptions", "both"]

FREE_RMS = 0.5
"""A few times the breaking point of most detectors."""
SCHEDULES: dict[str, dict[str, Any]] = {
    "free": {"batch": 1, "steps": 1600, "learning_rate": 1.5e-3},
    "context": {"batch": 2, "steps": 300, "learning_rate": 2e-4},
    "robustdet": {"batch": 2, "steps": 300, "learning_rate": 5e-4},
}
"""Where a method's defaults differ from `Schedule`'s."""
_SEVERITIES = (1, 2, 3, 4)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The bounds are in 8-bit levels. `None` stands for the method's default."""

    method: Method = "free"
    against: Against = "attacks"
    corruptions: tuple[tuple[str, int], ...] = ()
    """Names with their severities, in place of the usual ones."""
    epsilon: Positive | None = None
    rms: Positive | None = None
    attack_steps: Count = 1
    distil: bool | None = None
    keep: Annotated[float, Field(ge=0, le=100)] = 90
    """The percentage of the clean accuracy that held-out images must keep. With 0 none are held out."""
    confidence: Share | None = None
    steps: Count | None = None
    batch: Count | None = None
    learning_rate: Positive | None = None
    seed: Whole | None = None

    @classmethod
    def of(cls, **options: Any) -> "Recipe":
        return from_options(cls, **options)

    def __post_init__(self) -> None:
        check_fields(self)
        if 0 < self.keep < 1:
            raise UsageError(f"keep is in percent; for a share of {self.keep:g} give {100 * self.keep:g}")
        if self.epsilon and self.rms:
            raise UsageError("training has one bound: give epsilon or rms")
        if self.method == "context" and (self.epsilon or self.rms):
            raise UsageError("the method context attacks nothing, so it takes no bound")
        if self.method in ("context", "free") and self.attack_steps != 1:
            raise UsageError(f"the method {self.method} takes no attack_steps")
        if self.against != "attacks" and self.method != "free":
            raise UsageError(f"the method {self.method} is only against attacks; leave it out for corruptions")
        if self.against == "corruptions" and (self.epsilon or self.rms):
            raise UsageError("training against corruptions attacks nothing, so it takes no bound")
        for name, severity in self.trained_corruptions:
            corruption_named(CorruptionThreat(name, severity).corruption)
            if name == DISTANCE:
                raise UsageError("distance moves the objects, so the answers for the clean image cannot teach it")

    @property
    def trained_corruptions(self) -> tuple[tuple[str, int], ...]:
        if self.against == "attacks":
            return ()
        return self.corruptions or tuple((name, severity) for name in TRAINED for severity in _SEVERITIES)

    def hardened(self, detector: Detector, data: Dataset, state: Path | None, say: Say = lambda text: None) -> Detector:
        """It raises `AccuracyLost` if no weights keep enough."""
        detector.require("loss", needed_by="fine-tuning")
        given = {name: getattr(self, name) for name in vars(Schedule()) if getattr(self, name) is not None}
        schedule = Schedule(**SCHEDULES.get(self.method, {}) | given)
        distil = (self.method == "free" or not data.annotated) if self.distil is None else self.distil
        check = None
        if self.keep:
            data, held_out = with_some_held_out(data)
            check = AccuracyCheck(detector, held_out, self.keep, self.confidence or detector.confidence)
        method = self._training_method()
        return fine_tune(detector, data, schedule, method, distil=distil, state=state, check=check, say=say)

    def _training_method(self) -> TrainingMethod:
        rms = self.rms or (FREE_RMS if self.method == "free" and not self.epsilon else None)
        bounds: dict[str, Any] = {"bound": (self.epsilon or 10) * LEVEL, "rms": rms and rms * LEVEL}
        if self.against != "attacks":
            attack = Free(**bounds) if self.against == "both" else None
            return Corrupted(corruptions=self.trained_corruptions, attack=attack)
        if self.method == "context":
            return LimitedContext()
        if self.method == "free":
            return Free(**bounds)
        if self.method == "robustdet":
            return RobustDet(**bounds, attack_steps=self.attack_steps)
        return Strongest(**bounds, attacks=self.method, attack_steps=self.attack_steps)
