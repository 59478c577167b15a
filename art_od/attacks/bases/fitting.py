"""Bases for attacks that learn from other images first, and keep what they learn in a file."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.published import PublishedAttack
from art_od.attacks.bases.surrogates import SurrogateAttack
from art_od.core.artefacts import Artefact, FilePath
from art_od.core.detections import Detections
from art_od.core.draws import Draws
from art_od.core.errors import UsageError, one_line
from art_od.core.identity import digest, seeded
from art_od.core.progress import tracked
from art_od.datasets.base import Dataset
from art_od.datasets.sampling import example, shuffled
from art_od.estimators.adapters.wrap import DetectorLike
from art_od.estimators.detector import Detector
from art_od.estimators.evading import evading

A = TypeVar("A", bound="LearningAttack")
F = TypeVar("F", bound="FittedAttack")
M = TypeVar("M", bound=nn.Module)


@with_options
class LearningAttack(PublishedAttack):
    """Call `fit` or `load` before `generate`. `file` loads at once, so that an evaluation needs no training data."""

    file: str | Path | None = None

    kind: ClassVar[str]
    """The name that marks its files."""

    def __post_init__(self, estimator: DetectorLike) -> None:
        self._learnt: Mapping[str, Tensor] | None = None
        self._loaded: str | None = None
        super().__post_init__(estimator)
        if self.file is not None:
            self.load(self.file)

    def learn(self, dataset: Dataset, draws: Draws) -> Mapping[str, Tensor]:
        raise NotImplementedError

    def fit(self: A, dataset: Dataset) -> A:
        with torch.inference_mode(False), torch.enable_grad(), evading(self._evades):
            learnt = self.learn(
                dataset, Draws.seeded(int(np.random.randint(2**31)) if self.seed is None else self.seed)
            )
        self._loaded = None
        self._learnt = {name: value.detach().cpu() for name, value in learnt.items()}
        return self

    def save(self, path: FilePath) -> None:
        """Write what was learnt, as a safetensors file."""
        Artefact("attack", self.kind, self.learnt).save(path)

    def load(self: A, path: FilePath) -> A:
        """Take what was learnt from a file that `save` wrote, in place of `fit`."""
        self._adopt(Artefact.load(path, self.kind).tensors)
        return self

    @property
    def is_loaded(self) -> bool:
        return self._loaded is not None

    @property
    def learnt(self) -> Mapping[str, Tensor]:
        if self._learnt is None:
            raise UsageError(f"{self.kind} has learnt nothing yet; call fit(dataset) or load(path) first")
        return self._learnt

    def network(self, build: Callable[[], M], device: torch.device, draws: Draws | None = None) -> M:
        """A network with the learnt weights, or with `draws` a new one."""
        with seeded(0 if draws is None else int(draws.uniform(0, 2**24)), torch.device("cpu")):
            network = build()
        if draws is None:
            try:
                network.load_state_dict(self.learnt)
            except RuntimeError as error:
                raise UsageError(f"{self.kind} was fitted with other options: {one_line(error)}") from error
        return network.to(device)

    def _adopt(self, learnt: Mapping[str, Tensor]) -> None:
        self._learnt, self._loaded = learnt, digest(learnt)[:12]
        self._check_params()

    def _check_params(self) -> None:
        if self._loaded:
            self.info = replace(self.info, trains=False, version=f"{type(self).info.version}+{self._loaded}")
        super()._check_params()


@with_options
class FittedAttack(SurrogateAttack, LearningAttack):
    """It is fitted on the surrogates, or if there are none on the victim, whose capabilities `info.needs` names."""

    @property
    def models(self) -> tuple[Detector, ...]:
        return tuple(self._surrogates) or (self.estimator,)

    def fitting_needs(self) -> tuple[str, ...]:
        return type(self).info.needs

    def fit(self: F, dataset: Dataset) -> F:
        for model in self.models:
            model.require(*self.fitting_needs(), needed_by=f"fitting {self.kind}")
        return LearningAttack.fit(self, dataset)

    def rounds(
        self, dataset: Dataset, epochs: int, draws: Draws
    ) -> Iterator[tuple[Detector, Tensor, Detections | None]]:
        """Each training image `epochs` times, with its annotations, for one model after the other."""
        count = epochs * len(dataset)
        order = tracked(itertools.islice(shuffled(dataset, draws), count), f"fitting {self.kind}", count)
        for index, model in zip(order, itertools.cycle(self.models), strict=False):
            image, truth = example(dataset, index, model.class_names)
            yield model, image.to(model.device), truth and truth.to(model.device)

    def _check_params(self) -> None:
        declared, will_fit = type(self).info, self.file is None and not self._loaded
        # In an evaluation, a detector that cannot be fitted on is refused before any work.
        needs = self.fitting_needs() if self.context and will_fit else ()
        self.info = replace(
            declared,
            black_box=bool(self._surrogates) or not will_fit,
            needs=() if self._surrogates else needs,
            surrogate_needs=needs if self._surrogates else (),
        )
        super()._check_params()


def objects_in(model: Detector, image: Tensor, truth: Detections | None) -> Detections:
    """A training image's annotations, or else the model's confident predictions."""
    if truth is not None:
        return truth
    with torch.no_grad():
        return model.query(image).predictions()[0].above(model.confidence)
