"""One query: everything that an attack may learn from one pass of a batch through a detector."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from art_od.core.batching import Size, off_canvas
from art_od.core.boxes import overlaps
from art_od.core.detections import Detections, moved, stacked_objects
from art_od.core.errors import UsageError
from art_od.estimators.acceleration.memory import heap
from art_od.estimators.capabilities import Candidates, Proposals, Regions, of_labels, stacked_candidates
from art_od.estimators.frames import FramedPass, MixedPass
from art_od.estimators.preprocessing import FeatureDefence, Vote, preprocess
from art_od.estimators.queryable import Queryable
from art_od.estimators.targets import usable_targets


class Query:
    """What `Detector.query` returns. Its methods share one pass, and each gives one entry per image.

    Behind a defence that draws several samples of an image, the loss is their mean and the rest come from the first;
    `mean` averages any other objective over them.
    """

    def __init__(self, detector: Queryable, images: Tensor, sizes: Sequence[Size] | None = None) -> None:
        heap.limit_freed()
        self._detector, self._count = detector, len(images)
        self._parts = [images] if sizes is None else [each[None] for each in off_canvas(images, sizes)]
        defended = [preprocess(part, detector.preprocessing_operations, detector.convention) for part in self._parts]
        self._samples, self._shown = sum(map(len, defended)) // len(images), 0
        for step in detector.preprocessing_operations:
            detector = step.inside(detector) if isinstance(step, FeatureDefence) else detector
        self._pass: Any
        if detector.excerpt is not None:
            self._pass = FramedPass(detector, [images], [detector.excerpt.frame])
        elif sizes is None:
            self._pass = detector.pass_type(detector, defended[0])
        else:
            singles = [each for part in defended for each in (part.split(1) if len(part) > 1 else [part])]
            self._pass = MixedPass(detector, singles)
        self._answers: dict[tuple[str, bool], list[Any]] = {}

    def predictions(self, *, class_scores: bool = False) -> list[Detections]:
        """Final detections, best first. With `class_scores`, each also has its candidate's score for every class."""
        detector = self._detector
        found = [
            usable(each, len(detector.class_names)).above(detector.score_threshold).best(detector.max_detections)
            for each in moved(self._voted() or self._of_one_sample("predictions"), "cpu")
        ]
        found = moved(found, detector.device)
        return _with_class_scores(found, self.candidates()) if class_scores else found

    def mean(self, objective: Callable[[Query], Tensor]) -> Tensor:
        """`objective` of this query, averaged over the defences' samples."""
        views = [copy.copy(self) for _ in range(self._samples)]
        for sample, view in enumerate(views):
            view._shown = sample
        return torch.stack([objective(view) for view in views]).mean(0)

    def losses(self, targets: Sequence[Detections]) -> dict[str, Tensor]:
        """The training loss by component, each (N,)."""
        usable = usable_targets(targets, len(self._detector.class_names), self._detector.device)
        per_sample = self._ask("loss", self._per_sample(usable))
        names = dict.fromkeys(name for parts in per_sample for name in parts)
        zero = self._parts[0].new_zeros(())
        return {
            name: torch.stack([own.get(name, zero).reshape(()) for own in per_sample]).view(-1, self._samples).mean(1)
            for name in names
        }

    def loss(self, targets: Sequence[Detections]) -> Tensor:
        """The training loss, (N,)."""
        return torch.stack(list(self.losses(targets).values())).sum(0)

    def candidates(self) -> list[Candidates]:
        return self._of_one_sample("candidates")

    def proposals(self) -> list[Proposals]:
        return self._of_one_sample("proposals")

    def regions(self, boxes: Sequence[Tensor]) -> list[Regions]:
        return self._ask("regions", self._per_sample(boxes))[self._shown :: self._samples]

    def features(self) -> list[list[Tensor]]:
        return self._of_one_sample("features")

    def _of_one_sample(self, capability: str) -> list[Any]:
        key = capability, torch.is_grad_enabled()
        if key not in self._answers:
            self._answers[key] = self._ask(capability)
        return self._answers[key][self._shown :: self._samples]

    @torch.no_grad()
    def _voted(self) -> list[Detections]:
        """The predictions of the first defence that makes its own; none if there is no such defence."""
        detector, steps = self._detector, self._detector.preprocessing_operations
        place = next((place for place, step in enumerate(steps) if isinstance(step, Vote)), None)
        if place is None:
            return []
        rest = detector.with_changes(preprocessing_operations=steps[place + 1 :], meter=None)
        batches = [preprocess(part, steps[:place], detector.convention) for part in self._parts]
        return [
            steps[place].predictions(image, lambda views: rest.query(views).predictions())
            for part, images in zip(self._parts, batches, strict=True)
            for image in images[:: len(images) // len(part)]
        ]

    def _ask(self, capability: str, *arguments: Any) -> list[Any]:
        self._detector.require(capability)
        try:
            with frozen(self._detector.model):
                if isinstance(self._pass, MixedPass):
                    return self._pass.answer(capability, *arguments)
                return getattr(self._pass, capability)(*arguments)
        except RuntimeError as error:
            if "Half" in str(error) and any(each.dtype == torch.half for each in self._detector.model.parameters()):
                raise UsageError(
                    "the model is in half precision, and images are float32; call .float() on it"
                ) from error
            raise

    def _per_sample(self, values: Sequence[Any]) -> list[Any]:
        if len(values) != self._count:
            raise UsageError(f"{self._count} images came with {len(values)} targets")
        return [value for value in values for _ in range(self._samples)]


def usable(found: Detections, classes: int) -> Detections:
    """A threshold would drop a NaN score in silence, and the object would count as hidden."""
    if not found.scores.isfinite().all():
        raise UsageError("the detector gave a score that is NaN or infinite")
    if len(unknown := found.labels[(found.labels < 0) | (found.labels >= classes)]):
        raise UsageError(f"the detector gave the label {int(unknown[0])}, and its classes are 0 to {classes - 1}")
    return found


def with_class_scores(found: Detections, candidates: Candidates) -> Detections:
    """`found`, each with the scores of the candidate that best explains its box and label."""
    return _with_class_scores([found], [candidates])[0]


def source_candidates(found: Detections, candidates: Candidates) -> Tensor:
    """For each detection, the index of the candidate that best explains its box, label and score."""
    return _sources(stacked_objects([found]), stacked_candidates([candidates]))[0]


@torch.no_grad()
def _with_class_scores(found: list[Detections], candidates: list[Candidates]) -> list[Detections]:
    objects, joined = stacked_objects(found), stacked_candidates(candidates)
    if not objects.labels.numel() or not joined.logits.numel():
        scores = joined.logits.new_zeros(*objects.labels.shape, joined.logits.shape[2])
    else:
        scores = joined.scores.take_along_dim(_sources(objects, joined)[..., None], 1)
    return [replace(each, class_scores=own[: len(each)]) for each, own in zip(found, scores, strict=True)]


@torch.no_grad()
def _sources(found: Detections, candidates: Candidates) -> Tensor:
    """(N, K), for stacked arguments."""
    overlap = overlaps(found.boxes[:, :, None], candidates.boxes[:, None])[0].nan_to_num()
    return (overlap - (of_labels(candidates, found.labels)[0].sigmoid() - found.scores[..., None]).abs()).argmax(2)


@contextmanager
def frozen(model: nn.Module) -> Iterator[None]:
    """Eval mode and no weight gradients for the duration, leaving the owner's flags as they were."""
    modules = [] if getattr(model, "stays_frozen", False) else list(model.modules())
    training = [module for module in modules if getattr(module, "training", False)]  # Frozen ones have none.
    learning = [p for module in modules for p in module._parameters.values() if p is not None and p.requires_grad]

    def switch(on: bool) -> None:
        for module in training:
            module.training = on
        for parameter in learning:
            parameter.requires_grad_(on)

    switch(False)
    try:
        yield
    finally:
        switch(True)
