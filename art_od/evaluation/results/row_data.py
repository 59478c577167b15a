"""A stored row, read back for scoring."""

import functools
from typing import Any

import numpy as np
import torch

from art_od.core.classes import match_classes
from art_od.core.detections import Detections
from art_od.core.errors import UsageError
from art_od.core.identity import digest
from art_od.estimators.query import usable
from art_od.evaluation.results.clips import Frame, units_of
from art_od.evaluation.results.store import CLEAN, RunStore, StoredRow
from art_od.metrics.bootstrap import draw_resamples
from art_od.metrics.outcomes import Goal
from art_od.metrics.precision import average_precision
from art_od.threats.kinds import from_key


class RowData:
    """A stored row's detections, in the data's labels, in the order of its images."""

    def __init__(self, store: RunStore, row: StoredRow) -> None:
        self.store, self.row, self.facts = store, row, row.facts
        self.selection = store.document(row.selection)
        self.images: list[str] = self.selection["images"]
        self.frames: list[Frame | None] = self.selection.get("frames") or [None] * len(self.images)
        self.class_names = self.selection["class_names"] if self.selection["annotated"] else row.facts["class_names"]
        self.cap: int = row.facts["protocol"]["max_detections"]
        self.threat = from_key(row.facts["threat"])
        self._table = torch.tensor(row.facts["class_table"])

    @property
    def is_complete(self) -> bool:
        row = self.row
        return all(self.store.scored(craft, row.scorer).issuperset(self.images) for craft in (CLEAN, row.craft))

    @property
    def is_scored(self) -> bool:
        return not self.row.error and self.is_complete

    def detections(self, craft: str, image: str) -> Detections:
        try:
            return usable(self.store.score(craft, self.row.scorer, image), len(self._table)).relabelled(self._table)
        except UsageError as error:  # The first release stored whatever a detector gave.
            raise UsageError(f"{self.store.image(image)[0]['file']}: {error}") from error

    @functools.cached_property
    def clean(self) -> list[Detections]:
        return [self.detections(CLEAN, image) for image in self.images]

    @functools.cached_property
    def attacked(self) -> list[Detections]:
        return [self.detections(self.row.craft, image) for image in self.images]

    @functools.cached_property
    def truths(self) -> list[Detections]:
        if not self.selection["annotated"]:
            return [found.above(self.facts["protocol"]["label_threshold"]) for found in self.clean]
        truths = [truth for image in self.images if (truth := self.store.image(image)[1]) is not None]
        if not (names := self.facts.get("classes")):
            return truths
        chosen = torch.tensor([name in names for name in self.class_names])
        return [truth[chosen[truth.labels]] for truth in truths]

    @functools.cached_property
    def crafts(self) -> list[dict[str, Any]]:
        """The facts of each attacked image."""
        stored = self.store.crafts(self.row.craft)
        return [stored[image] for image in self.images if image in stored]

    @functools.cached_property
    def attacked_truths(self) -> list[Detections]:
        return self.as_attacked(self.truths)

    def resampled(self, *, clean: bool = False) -> dict[str, np.ndarray]:
        """`ap50` and `ap`: of the real images, and then of each resample. They are kept in the store."""
        row, facts = self.row, self.facts
        names = [facts.get(name) for name in ("class_table", "classes", "seed")]
        key = f"resampled:{digest(CLEAN if clean else row.craft, row.scorer, row.selection, names, self.cap)}"
        if (kept := self.store.document(key)) is None:
            shown = (self.truths, self.clean) if clean else (self.attacked_truths, self.attacked)
            found = average_precision(*shown, draw_resamples(self.units, facts["seed"]), self.cap)
            kept = {name: [found.scores[name], *found.resampled[name].tolist()] for name in ("ap50", "ap")}
            with self.store.transaction():
                self.store.put_document(key, kept)
        return {name: np.array(values, float) for name, values in kept.items()}

    @functools.cached_property
    def units(self) -> list[int]:
        return units_of(self.frames)

    def confident(self, image: str) -> tuple[Detections, Detections]:
        """The confident detections before and after, in the scorer's own labels."""
        found = (self.store.score(key, self.row.scorer, image) for key in (CLEAN, self.row.craft))
        before, after = (each.above(self.facts["confidence"]) for each in found)
        if self.facts.get("classes"):
            before, after = (each[self._table[each.labels] >= 0] for each in (before, after))
        return before, after

    def confident_pairs(self) -> list[tuple[Detections, Detections, Goal | None]]:
        """For each image, the confident detections before and after, and the attack's goal.

        They are in the scorer's own labels, since a goal may name a class that the data lacks.
        """
        to_scorer, pairs = match_classes(self.facts["source_class_names"], self.facts["class_names"]), []
        for image, craft in zip(self.images, self.crafts, strict=True):
            before, after = self.confident(image)
            before, goal = self.threat.moved(before, self.store.image(image)[0]["size"], craft).without_crowds(), None
            if aim := craft.get("goal"):
                objects = Detections.from_dict(aim["objects"]).relabelled(to_scorer)
                goal = Goal(objects, aim["iou"], aim.get("hidden", False))
            pairs.append((before, after, goal))
        return pairs

    def crowded(self) -> int:
        """How many images the cap on detections cuts short."""
        count = 0
        for image, truth in zip(self.images, self.truths, strict=True):
            sure = self.store.score(CLEAN, self.row.scorer, image).above(self.facts["confidence"])
            count += len(truth.without_crowds()) > self.cap or len(sure) >= self.cap
        return count

    def lowest_score(self) -> float | None:
        return min((float(each.scores.min()) for each in (*self.clean, *self.attacked) if len(each)), default=None)

    def as_attacked(self, objects: list[Detections]) -> list[Detections]:
        """The objects of the clean images, where they are in the attacked ones."""
        return [
            self.threat.moved(each, self.store.image(image)[0]["size"], craft)
            for each, craft, image in zip(objects, self.crafts, self.images, strict=True)
        ]
