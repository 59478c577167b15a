"""Training a copy of any detector that has a loss."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, TypedDict

import torch
from torch import Tensor
from torchvision.ops import box_area, clip_boxes_to_image

from art_od.core.artefacts import Artefact
from art_od.core.detections import Detections
from art_od.core.draws import Draws
from art_od.core.errors import UsageError
from art_od.core.identity import derive_seed, digest
from art_od.core.progress import tracked
from art_od.core.settings import Count, Positive, Whole, check_fields
from art_od.datasets.base import Dataset, content_keys_of
from art_od.datasets.sampling import example, shuffled
from art_od.defences.distilling import EARLY_SHARE, Taught, disagreement, feature_distance, taught_by
from art_od.estimators.detector import Detector
from art_od.estimators.frames import MixedPass
from art_od.estimators.query import frozen

_STATE = "fine-tuning state"
_SAVE_EVERY = 25  # Batches.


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


@dataclass(frozen=True, eq=False)
class Example:
    image: Tensor
    """(1, 3, H, W)"""
    objects: Detections
    """Its annotations, or if it is `taught` the original detector's confident predictions."""
    taught: Taught | None = None


class TrainingMethod:
    """What is learnt from each batch. This one lowers the loss on the images as they are."""

    updates: ClassVar[int] = 1
    """How many steps one batch gives."""
    smallest_crop: ClassVar[float] = 0.7

    def prepared(self, tuned: Detector) -> Detector:
        """The private copy, with any changes to its layers."""
        return tuned

    def weights(self, tuned: Detector, share: float) -> list[Tensor]:
        """Those to train: the first `share` of the network's."""
        own = [each for each in tuned.model.parameters() if each.is_floating_point()]
        return own[: math.ceil(share * len(own))]

    def steps(self, tuned: Detector, examples: list[Example], draws: Draws) -> Iterator[None]:
        """Leave gradients in the weights, and yield whenever they should take a step."""
        for each in examples:
            training_loss(MixedPass(tuned, [each.image]), [each]).backward()
        yield


def training_loss(shown: MixedPass, examples: Sequence[Example]) -> Tensor:
    """Summed over `shown`, which has a version of each example's image. Unlike a query, it reaches the weights."""
    taught = [each.taught for each in examples if each.taught]
    if candidates := [each.candidates for each in taught if each.candidates]:
        terms = [disagreement(shown.answer("candidates"), candidates)]
    else:
        losses = shown.answer("loss", [each.objects for each in examples])
        terms = [part.sum() for parts in losses for part in parts.values()]
    if stages := [each.stages for each in taught if each.stages]:
        terms += map(feature_distance, shown.answer("features"), stages)
    return torch.stack(terms).sum()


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
) -> Detector:
    """Adam with a warm-up and a falling rate, on random crops and flips. The norms keep their statistics.

    With `distil` it learns from `detector` itself. With a `state` file, a second call goes on from the first.
    """
    detector.require("loss", needed_by="fine-tuning")
    if not (data.annotated or distil):
        raise UsageError(f"{data.name}: fine-tuning needs annotations, and this data has none")
    method = method or TrainingMethod()
    batches = -(-schedule.steps // method.updates)
    order = list(itertools.islice(shuffled(data, Draws.seeded(schedule.seed)), batches * schedule.batch))
    seen = content_keys_of(data.select(sorted(set(order))))
    tuned = method.prepared(detector.with_changes(model=detector.copied_model().eval()))
    identity = digest(detector.fingerprint, vars(schedule), type(method).__name__, vars(method), distil, sorted(seen))
    with tuned.changing_weights():
        for each in tuned.model.parameters():
            each.requires_grad_(False)
        training = _Training(tuned, method, schedule, identity, method.weights(tuned, EARLY_SHARE if distil else 1))
        done = training.resume(state) if state and state.exists() else 0
        for number in tracked(range(done, batches), "fine-tuning", batches, done=done):
            # Each batch has its own generator, so a resumed run draws what an unbroken one does.
            draws = Draws.seeded(derive_seed(schedule.seed, number))
            chosen = order[number * schedule.batch :][: schedule.batch]
            examples = [_cropped(data, index, tuned, method.smallest_crop, draws) for index in chosen]
            training.learn(number, _taught(detector, examples) if distil else examples, draws)
            if state and ((number + 1) % _SAVE_EVERY == 0 or number + 1 == batches):
                training.save(state, number + 1)
        for each in training.weights:
            each.requires_grad_(False)
    tuned.trained_on |= seen
    return tuned


class _Training:
    def __init__(
        self, tuned: Detector, method: TrainingMethod, schedule: Schedule, identity: str, weights: list[Tensor]
    ) -> None:
        self._tuned, self._method, self._schedule, self._identity = tuned, method, schedule, identity
        self.weights = [each.requires_grad_() for each in weights]
        if not self.weights:
            raise UsageError(
                f"{tuned.name} has no weights that can be trained; a frozen module keeps them as constants"
            )
        self._optimiser = torch.optim.Adam(self.weights)

    def learn(self, number: int, examples: list[Example], draws: Draws) -> None:
        steps = range(number * self._method.updates, self._schedule.steps)
        for step, _ in zip(steps, self._method.steps(self._tuned, examples, draws), strict=False):
            if not torch.nn.utils.clip_grad_norm_(self.weights, 1).isfinite():
                raise UsageError(f"fine-tuning diverged at step {step + 1}; lower the learning rate")
            done = (step + 0.5) / self._schedule.steps
            self._optimiser.param_groups[0]["lr"] = self._schedule.learning_rate * min(10 * done, 1, 2 * (1 - done))
            self._optimiser.step()
            self._optimiser.zero_grad()

    def save(self, path: Path, done: int) -> None:
        tensors = {f"{place}/weight": each for place, each in enumerate(self.weights)}
        for place, each in enumerate(self.weights):
            tensors |= {f"{place}/{name}": value for name, value in self._optimiser.state[each].items()}
        Artefact("detector", _STATE, tensors, {"identity": self._identity, "done": done}).save(path)

    def resume(self, path: Path) -> int:
        """Gives the number of batches that are done."""
        saved = Artefact.load(path, _STATE)
        if saved.settings["identity"] != self._identity:
            raise UsageError(f"{path}: this holds other training; delete it, or choose another --out")
        for key, value in saved.tensors.items():
            place, _, name = key.partition("/")
            weight = self.weights[int(place)]
            if name == "weight":
                weight.data.copy_(value)
            else:
                self._optimiser.state[weight][name] = value if name == "step" else torch.empty_like(weight).copy_(value)
        return saved.settings["done"]


@torch.no_grad()
def _taught(teacher: Detector, examples: list[Example]) -> list[Example]:
    with frozen(teacher.model):
        shown = MixedPass(teacher, [each.image for each in examples])
        answers = zip(examples, shown.answer("predictions"), taught_by(teacher, shown), strict=True)
    return [
        Example(each.image, found.above(teacher.confidence).to(teacher.device), own) for each, found, own in answers
    ]


def _cropped(data: Dataset, index: int, tuned: Detector, smallest: float, draws: Draws) -> Example:
    image, truth = example(data, index, tuned.class_names)
    truth = Detections.empty() if truth is None else truth
    height, width = (max(1, round(side * draws.uniform(smallest, 1))) for side in image.shape[-2:])
    top, left = (int(draws.uniform(0, room)) for room in (image.shape[-2] - height, image.shape[-1] - width))
    image = image[..., top : top + height, left : left + width]
    boxes = clip_boxes_to_image(truth.boxes - truth.boxes.new_tensor([left, top] * 2), (height, width))
    if draws.uniform(0, 1) < 0.5:
        image, boxes = (
            image.flip(-1),
            torch.stack([width - boxes[:, 2], boxes[:, 1], width - boxes[:, 0], boxes[:, 3]], 1),
        )
    kept = replace(truth, boxes=boxes)[box_area(boxes) > 0.3 * box_area(truth.boxes)]
    return Example(image.to(tuned.device), kept.to(tuned.device))
