"""A row's detections, read back for scoring."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from art_od.core.classes import match_classes
from art_od.core.detections import Detections
from art_od.core.errors import UsageError
from art_od.estimators.query import usable
from art_od.metrics.bootstrap import draw_resamples
from art_od.metrics.outcomes import Goal
from art_od.metrics.precision import average_precision
from art_od.results.facts import AttackFacts, ImageFacts
from art_od.results.row import Row
from art_od.results.store import CLEAN


class Outcome(NamedTuple):
    """The confident detections in one image, in the scorer's own labels: a goal's class may not be the data's."""

    before: Detections
    after: Detections
    goal: Goal | None


class RowDetections:
    """Its lists are in the order of the row's images, and in the data's labels. Each is read on first use."""

    def __init__(self, row: Row) -> None:
        self.row = row
        self._store = row.store
        self._table = torch.tensor(row.class_table)

    @functools.cached_property
    def images(self) -> list[ImageFacts]:
        return [self._store.image(image) for image in self.row.images.keys]

    @functools.cached_property
    def attack_facts(self) -> list[AttackFacts]:
        stored = self._store.attacked(self.row.attack_key)
        return [stored[image] for image in self.row.images.keys]

    @functools.cached_property
    def clean(self) -> list[Detections]:
        return [self._scored(CLEAN, image) for image in self.row.images.keys]

    @functools.cached_property
    def attacked(self) -> list[Detections]:
        return [self._scored(self.row.attack_key, image) for image in self.row.images.keys]

    @functools.cached_property
    def truths(self) -> list[Detections]:
        """The annotations, or without any the confident clean predictions."""
        row = self.row
        if not row.images.annotated:
            return [found.above(row.protocol.label_threshold) for found in self.clean]
        truths = [truth for truth in map(self._store.truth, row.images.keys) if truth is not None]
        if not row.classes:
            return truths
        is_chosen = torch.tensor([name in row.classes for name in row.scored_names])
        return [truth[is_chosen[truth.labels]] for truth in truths]

    @functools.cached_property
    def attacked_truths(self) -> list[Detections]:
        return self.as_attacked(self.truths)

    @functools.cached_property
    def outcomes(self) -> list[Outcome]:
        row = self.row
        to_scorer = match_classes(row.source_class_names, row.class_names)
        outcomes = []
        for key, image, facts in zip(row.images.keys, self.images, self.attack_facts, strict=True):
            before, after = self.confident(key)
            before = row.threat.moved(before, image.size, facts.evidence).without_crowds()
            goal = None
            if facts.goal:
                objects = Detections.from_dict(facts.goal.objects).relabelled(to_scorer)
                goal = Goal(objects, facts.goal.iou, facts.goal.hidden)
            outcomes.append(Outcome(before, after, goal))
        return outcomes

    def confident(self, image: str) -> tuple[Detections, Detections]:
        """One image's confident detections before and after, in the scorer's own labels."""
        return self._confident(CLEAN, image), self._confident(self.row.attack_key, image)

    def as_attacked(self, objects: Sequence[Detections]) -> list[Detections]:
        """The objects of the clean images, where they are in the attacked ones."""
        return [
            self.row.threat.moved(own, image.size, facts.evidence)
            for own, image, facts in zip(objects, self.images, self.attack_facts, strict=True)
        ]

    def _confident(self, attack_key: str, image: str) -> Detections:
        found = self._store.score(attack_key, self.row.scorer_key, image).above(self.row.confidence)
        return found[self._table[found.labels] >= 0] if self.row.classes else found

    def _scored(self, attack_key: str, image: str) -> Detections:
        found = self._store.score(attack_key, self.row.scorer_key, image)
        try:
            return usable(found, len(self._table)).relabelled(self._table)
        except UsageError as error:  # A store of format 1 may hold whatever a detector gave.
            raise UsageError(f"{self._store.image(image).file}: {error}") from error


class ResampledAP(NamedTuple):
    """Each holds the figure of the real images, and then that of each resample."""

    ap50: np.ndarray
    ap: np.ndarray


def resampled_ap(row: Row, *, clean: bool = False) -> ResampledAP:
    def compute() -> list[list[float | None]]:
        own = RowDetections(row)
        shown = (own.truths, own.clean) if clean else (own.attacked_truths, own.attacked)
        found = average_precision(*shown, draw_resamples(row.images.units, row.seed), row.protocol.max_detections)
        return [[found.scores[name], *found.resampled[name].tolist()] for name in ResampledAP._fields]

    key = ("resampled", row.clean_key if clean else row.content_key)
    return ResampledAP(*np.array(row.store.cached(key, list[list[float | None]], compute), float))
