"""A row's detections, read back for scoring."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch

from art_od.core.classes import match_classes
from art_od.core.detections import Detections
from art_od.core.errors import UsageError
from art_od.estimators.query import usable
from art_od.metrics.outcomes import Goal
from art_od.metrics.pooled import Matches, match_images
from art_od.results.facts import AttackFacts, ImageFacts
from art_od.results.row import Row
from art_od.results.store import CLEAN


class Outcome(NamedTuple):
    """The confident detections in one image, in the scorer's own labels: a goal's class may not be the data's."""

    before: Detections
    after: Detections
    goal: Goal | None


class RowDetections:
    """Its lists are in the order of the row's images, or of `only`, and in the data's labels. Each is read on use."""

    def __init__(self, row: Row, only: Sequence[str] | None = None) -> None:
        self.row = row
        self._keys = row.images.keys if only is None else only
        self._store = row.store
        self._table = torch.tensor(row.class_table)

    @functools.cached_property
    def images(self) -> list[ImageFacts]:
        return [self._store.image(image) for image in self._keys]

    @functools.cached_property
    def attack_facts(self) -> list[AttackFacts]:
        stored = self._store.attacked(self.row.attack_key)
        return [stored[image] for image in self._keys]

    @functools.cached_property
    def clean(self) -> list[Detections]:
        return [self._scored(CLEAN, image) for image in self._keys]

    @functools.cached_property
    def attacked(self) -> list[Detections]:
        return [self._scored(self.row.attack_key, image) for image in self._keys]

    @functools.cached_property
    def truths(self) -> list[Detections]:
        """The annotations, or without any the confident clean predictions."""
        row = self.row
        if not row.images.annotated:
            return [found.above(row.protocol.label_threshold) for found in self.clean]
        truths = [truth for truth in map(self._store.truth, self._keys) if truth is not None]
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
        for key, image, facts in zip(self._keys, self.images, self.attack_facts, strict=True):
            before, after = self.confident(key)
            before = row.threat.moved(before, image.size, facts.evidence).without_crowds()
            goal = None
            if facts.goal:
                objects = Detections.from_dict(facts.goal.objects).relabelled(to_scorer)
                goal = Goal(objects, facts.goal.iou, facts.goal.hidden)
            outcomes.append(Outcome(before, after, goal))
        return outcomes

    def matches(self, *, clean: bool, sizes: Sequence[str] = ()) -> Matches:
        """Which detections found an object. Every interval comes from these, so the store keeps them."""
        row = self.row
        key = ("matches", row.clean_key if clean else row.attacked_key, " ".join(self._keys), *sizes)
        cap = row.protocol.max_detections
        return self._store.cached(key, Matches, lambda: match_images(*self.side(clean=clean), cap, sizes))

    def side(self, *, clean: bool) -> tuple[list[Detections], list[Detections]]:
        """The objects and the detections of the clean images, or of the attacked ones."""
        return (self.truths, self.clean) if clean else (self.attacked_truths, self.attacked)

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
        try:
            found = self._store.score(attack_key, self.row.scorer_key, image)
            return usable(found, len(self._table)).relabelled(self._table)
        except UsageError as error:  # A store of format 1 may hold whatever a detector gave.
            raise UsageError(f"{self._store.image(image).file}: {error}") from error
