"""Training a copy of any detector that has a loss."""

import itertools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TypedDict

import torch
from torch import Tensor

from art_od.core.artefacts import Artefact
from art_od.core.draws import Draws
from art_od.core.errors import UsageError
from art_od.core.identity import derive_seed, digest
from art_od.core.progress import tracked
from art_od.core.settings import Count, Positive, Whole, check_fields
from art_od.datasets.base import Dataset, content_keys_of
from art_od.datasets.sampling import shuffled
from art_od.defences.accuracy import AccuracyCheck, AccuracyLost
from art_od.defences.distilling import EARLY_SHARE
from art_od.defences.stepping import Stepper, measured_bases
from art_od.defences.training_method import Example, TrainingMethod, cropped, taught
from art_od.estimators.detector import Detector
from art_od.estimators.frames import MixedPass

_STATE = "fine-tuning state"
_SAVE_EVERY = 25  # Batches.
_TIMED_BATCHES = 5
_MEASURED_IMAGES = 8
_CHECKS = 6
_LEAST_STEPS_A_CHECK = 50
_AVERAGED_SHARE = 0.02  # Of all steps.
_RETREATS = (1, 0.6, 0.3)
"""The shares of the way from the last weights that held to the new ones, in the order in which they are tried."""

Say = Callable[[str], None]


class ScheduleOptions(TypedDict, total=False):
    """A `Schedule` as keyword arguments, in which `None` stands for the default."""

    steps: int | None
    batch: int | None
    learning_rate: float | None
    seed: int | None


@dataclass(frozen=True, kw_only=True)
class Schedule:
    steps: Count = 2000
    batch: Count = 8
    learning_rate: Positive = 1e-4
    seed: Whole = 0

    def __post_init__(self) -> None:
        check_fields(self)


@torch.inference_mode(False)
@torch.enable_grad()
def fine_tune(
    detector: Detector,
    data: Dataset,
    schedule: Schedule,
    method: TrainingMethod | None = None,
    *,
    distil: bool = False,
    state: Path | None = None,
    check: AccuracyCheck | None = None,
    say: Say = lambda text: None,
) -> Detector:
    """Adam with a warm-up and a falling rate, on random crops and flips. The norms keep their statistics.

    With `distil` it learns from `detector` itself. With a `state` file, a second call goes on from the first. With a
    `check`, it gives the last weights that kept the accuracy, and raises `AccuracyLost` if none did.
    """
    detector.require("loss", needed_by="fine-tuning")
    if not (data.annotated or distil):
        raise UsageError(f"{data.name}: fine-tuning needs annotations, and this data has none")
    method = method or TrainingMethod()
    batches = -(-schedule.steps // method.updates)
    order = list(itertools.islice(shuffled(data, Draws.seeded(schedule.seed)), batches * schedule.batch))
    used = [data.select(sorted(set(order))), *([check.images] if check else [])]
    tuned = method.prepared(detector.with_changes(model=detector.copied_model().eval()))
    terms = [vars(schedule), type(method).__name__, vars(method), distil, check and (check.keep, check.confidence)]
    identity = digest(detector.fingerprint, terms, order, list(map(_identity, used)))

    def examples(number: int, draws: Draws) -> list[Example]:
        chosen = order[number * schedule.batch :][: schedule.batch]
        crops = [cropped(data, index, tuned, method.smallest_crop, draws) for index in chosen]
        return taught(detector, crops) if distil else crops

    with tuned.changing_weights():
        training = _Training(tuned, method, schedule, identity, EARLY_SHARE if distil else 1, data, check)
        done = training.resume(state) if state and state.exists() else 0
        started = time.perf_counter()
        checks = min(_CHECKS, math.ceil(schedule.steps / _LEAST_STEPS_A_CHECK)) if check else 0
        checked_after = {math.ceil(batches * (each + 1) / checks) for each in range(checks)}
        for number in tracked(range(done, batches), "fine-tuning", batches, done=done):
            # Each batch has its own generator, so a resumed run draws what an unbroken one does.
            draws = Draws.seeded(derive_seed(schedule.seed, number))
            training.learn(number, examples(number, draws), draws)
            if number + 1 == min(done + _TIMED_BATCHES, batches - 1):
                minutes = (time.perf_counter() - started) / (number + 1 - done) * (batches - number - 1) / 60
                say(f"The training will take about {math.ceil(minutes)} more minutes, and its checks a little longer.")
            if number + 1 in checked_after:
                say(f"After {100 * (number + 1) // batches} % of the steps, {training.look_back()}.")
            if state and ((number + 1) % _SAVE_EVERY == 0 or number + 1 in (*checked_after, batches)):
                training.save(state, number + 1)
        training.finish()
    tuned.trained_on = tuned.trained_on.union(*map(content_keys_of, used))
    return tuned


def _identity(data: Dataset) -> str:
    contents = [(data.inspect(record), record.truth and vars(record.truth)) for record in data.records]
    return digest(contents, data.class_names)


@dataclass
class _Record:
    """Of the checks so far."""

    setbacks: int = 0
    has_held: bool = False
    last_kept: dict[str, float] = field(default_factory=dict)


class _Training:
    """With a check it keeps three sets of weights: those that learn, their running average, and the last that held."""

    def __init__(
        self,
        tuned: Detector,
        method: TrainingMethod,
        schedule: Schedule,
        identity: str,
        share: float,
        data: Dataset,
        check: AccuracyCheck | None,
    ) -> None:
        self._tuned = tuned
        self._method = method
        self._schedule = schedule
        self._identity = identity
        self._check = check
        self._record = _Record()
        for each in tuned.model.parameters():
            each.requires_grad_(False)
        self._weights = method.weights(tuned, share)
        if not self._weights:
            raise UsageError(
                f"{tuned.name} has no weights that can be trained; a frozen module keeps them as constants"
            )
        bases = measured_bases(self._weights, lambda: self._pass_some(data)) if method.is_whitened else None
        self._stepper = Stepper(self._weights, bases)
        self._average, self._held = ([each.clone() for each in self._weights if check] for _ in range(2))
        for each in self._weights:
            each.requires_grad_()

    def learn(self, number: int, examples: list[Example], draws: Draws) -> None:
        method = self._method
        for _ in range(self._record.setbacks):
            method = method.eased()
        steps = range(number * method.updates, self._schedule.steps)
        for step, _ in zip(steps, method.steps(self._tuned, examples, draws), strict=False):
            done = (step + 0.5) / self._schedule.steps
            rate = self._schedule.learning_rate * min(10 * done, 1, 2 * (1 - done)) / 2**self._record.setbacks
            # With a check, the next one brings back weights that held.
            if not self._stepper.step(rate) and not self._check:
                raise UsageError(f"fine-tuning diverged at step {step + 1}; lower the learning rate")
            for average, weight in zip(self._average, self._weights, strict=False):
                average.lerp_(weight.detach(), min(1, 1 / (_AVERAGED_SHARE * self._schedule.steps)))

    def look_back(self) -> str:
        """Check the average. If it has lost too much, go back towards the last that held, and go on more gently."""
        assert self._check is not None
        learning = [each.detach().clone() for each in self._weights]
        for share in _RETREATS:
            tried = [held.lerp(average, share) for held, average in zip(self._held, self._average, strict=True)]
            with self._tuned.changing_weights():
                _assign(self._weights, tried)
            kept = self._check.kept(self._tuned)
            if share == 1:
                self._record.last_kept = kept
            if min(kept.values()) >= self._check.keep:
                self._held = tried
                self._record.has_held = True
                break
        found = f"the held-out images keep {_in_words(self._record.last_kept)}"
        if min(self._record.last_kept.values()) >= self._check.keep:
            _assign(self._weights, learning)
            return found
        self._record.setbacks += 1
        self._stepper.forget()
        _assign(self._weights, self._held)
        _assign(self._average, self._held)
        return f"{found}, which is too little, so it backs off"

    def finish(self) -> None:
        if self._check and not self._record.has_held:
            raise AccuracyLost(
                f"no trained weights kept {self._check.keep:g} % of the clean accuracy on {len(self._check.images)} "
                f"held-out images; the last kept {_in_words(self._record.last_kept)}"
            )
        if self._check:
            _assign(self._weights, self._held)
        for each in self._weights:
            each.requires_grad_(False)

    def save(self, path: Path, done: int) -> None:
        tensors = {f"adam/{key}": value for key, value in self._stepper.state().items()}
        for name, group in self._groups().items():
            tensors |= {f"{name}/{place}": each for place, each in enumerate(group)}
        settings = {"identity": self._identity, "done": done, "checks": asdict(self._record)}
        Artefact("detector", _STATE, tensors, settings).save(path)

    def resume(self, path: Path) -> int:
        """Gives the number of batches that are done."""
        saved = Artefact.load(path, _STATE)
        if saved.settings["identity"] != self._identity:
            raise UsageError(
                f"{path}: this holds other training, or its detector, images or annotations have changed; "
                "delete it, or choose another --out"
            )
        for name, group in self._groups().items():
            _assign(group, [saved.tensors[f"{name}/{place}"] for place in range(len(group))])
        moments = {key.removeprefix("adam/"): value for key, value in saved.tensors.items() if key.startswith("adam/")}
        self._stepper.restore(moments)
        self._record = _Record(**saved.settings["checks"])
        return saved.settings["done"]

    def _groups(self) -> dict[str, list[Tensor]]:
        return {"weights": self._weights, "average": self._average, "held": self._held}

    def _pass_some(self, data: Dataset) -> None:
        draws = Draws.seeded(self._schedule.seed)
        for index in itertools.islice(shuffled(data, draws), min(_MEASURED_IMAGES, self._schedule.steps)):
            own = cropped(data, index, self._tuned, self._method.smallest_crop, draws)
            MixedPass(self._tuned, [own.image]).answer("loss", [own.objects])


@torch.no_grad()
def _assign(weights: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    for weight, value in zip(weights, values, strict=True):
        weight.copy_(value)


def _in_words(kept: dict[str, float]) -> str:
    return ", ".join(f"{value:.0f} % of the {name}" for name, value in kept.items())
