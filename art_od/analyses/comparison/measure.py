"""What changed between two runs, figure by figure, on the images that both have."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from art_od.analyses.breaking_point.measure import Ladder, finished_ladders
from art_od.core.detections import Detections
from art_od.core.errors import UsageError, abridged
from art_od.core.grouping import distinct
from art_od.core.identity import digest
from art_od.metrics.bootstrap import draw_resamples
from art_od.metrics.breaking import Curve
from art_od.metrics.estimate import among_many
from art_od.metrics.outcomes import matched_scores
from art_od.metrics.precision import average_precision
from art_od.results.detections import RowDetections
from art_od.results.image_set import units_of
from art_od.results.row import Row, read_rows
from art_od.results.store import RunStore

_MOST_NAMED = 5


@dataclass(frozen=True)
class ClassChange:
    name: str
    old: float
    new: float


@dataclass(frozen=True)
class ObjectChange:
    image: str
    name: str
    box: list[float]
    old: float
    new: float


C = TypeVar("C", ClassChange, ObjectChange)


@dataclass(frozen=True, kw_only=True)
class Difference:
    figure: str
    victim: str
    row: Row | None
    images: int
    units: int
    old: float
    new: float
    changes: np.ndarray
    classes: list[ClassChange] | None = None
    objects: list[ObjectChange] = field(default_factory=list)
    difference: float = 0
    interval: Sequence[float] = (0, 0)
    fails: bool = False

    @property
    def is_real(self) -> bool:
        return not self.interval[0] <= 0 <= self.interval[1]


class Pairing:
    """It raises `UsageError` if the runs cannot be compared."""

    def __init__(self, old: RunStore, new: RunStore) -> None:
        self.notes: list[str] = []
        self._measured: dict[str, Difference] = {}
        self._corrupted: dict[str, list[Difference]] = defaultdict(list)
        old_rows = read_rows(old)
        new_rows = read_rows(new)
        for before, after in self._matched(old_rows, new_rows):
            self._compare_rows(_Pair(before, after))
        self._measured |= {key: _mean_of(own) for key, own in self._corrupted.items()}
        if not self._measured:
            raise UsageError(f"the runs cannot be compared: {_why_not(old_rows, new_rows)}")
        old_ladders = {each.first: each for each in finished_ladders(old, {row.id: row for row in old_rows})}
        new_ladders = {each.first: each for each in finished_ladders(new, {row.id: row for row in new_rows})}
        for before, after in _alike(list(old_ladders), list(new_ladders), key=lambda row: [row.victim, row.classes]):
            self._compare_ladders(_Pair(before, after), old_ladders[before], new_ladders[after])
        self.notes = distinct(self.notes)

    def differences(self) -> list[Difference]:
        found = []
        for each in self._measured.values():
            estimate = among_many(each.changes, each.units, len(self._measured))
            values = np.array([estimate.value, *(estimate.interval or ())])
            change, *ends = (100 * (2**values - 1) if each.figure == "breaking_point" else values).tolist()
            found.append(replace(each, difference=change, interval=ends))
        return found

    def _matched(self, old: list[Row], new: list[Row]) -> list[tuple[Row, Row]]:
        pairs = _alike([row for row in old if row.is_scored], new, key=_row_key)
        for _, after in pairs:
            if not after.is_scored:  # A gate must not pass because the new model could not be attacked.
                cause = f"the new run has no scores for {_name(after)}: {after.why_unscored}"
                raise UsageError(f"the runs cannot be compared: {cause}")
        paired = {row for pair in pairs for row in pair}
        for side, rows in (("old", old), ("new", new)):
            alone = [_name(row) for row in rows if row not in paired]
            if alone:
                self.notes.append(f"These rows of the {side} run have no counterpart: {abridged(alone, 3)}.")
        return pairs

    def _compare_rows(self, pair: "_Pair") -> None:
        old = pair.old
        new = pair.new
        if len(set(pair.units)) < 2:
            self.notes.append(f"{_name(new)} is left out, since the runs share fewer than two of its images.")
            return
        if len(pair.images) < max(len(old.images), len(new.images)):
            counts = f"{len(pair.images)} images, of {len(old.images)} and {len(new.images)}"
            self.notes.append(f"The runs share {counts}. Only those are compared.")
        if old.attack_version != new.attack_version:
            versions = f"from {old.attack_version} to {new.attack_version}"
            self.notes.append(f"The attack changed {versions}, which may be the cause.")
        if old.defences != new.defences:
            before, after = (" + ".join(row.defences) or "none" for row in (old, new))
            self.notes.append(f"The defences changed from {before} to {after}.")
        clean_key = digest([(row.scorer, row.classes) for row in (old, new)], pair.images)
        if not old.images.annotated:
            self.notes.append(
                "The references are model-labelled: each detector is scored against its own clean predictions, "
                "so a loss of clean accuracy cannot be seen."
            )
        elif f"{clean_key} ap50" not in self._measured:
            self._compare_scores(pair, clean_key, attacked=False)
        key = old.id + new.id
        self._compare_scores(pair, key, attacked=True)
        if new.limits.corruption:  # They are compared by their mean, as they are reported.
            self._measured.pop(f"{key} ap50", None)
            if f"{key} ap" in self._measured:
                self._corrupted[f"{clean_key} mpc"].append(self._measured.pop(f"{key} ap"))

    def _compare_scores(self, pair: "_Pair", key: str, *, attacked: bool) -> None:
        sides = [pair.objects_and_detections(row, attacked=attacked) for row in (pair.old, pair.new)]
        old, new = (average_precision(*side, pair.resamples, pair.new.protocol.max_detections) for side in sides)
        if old.scores["ap50"] is None or new.scores["ap50"] is None:
            if old.scores["ap50"] is not None:
                raise UsageError(f"the runs cannot be compared: {pair.new.victim} now finds nothing")
            return
        classes = []
        objects = []
        if pair.old.images.annotated:
            classes = _largest(
                ClassChange(pair.new.scored_names[label], own["ap50"] or 0.0, new.per_class[label]["ap50"] or 0.0)
                for label, own in old.per_class.items()
                if label in new.per_class
            )
            objects = pair.changed_objects(sides)
        for name in ("ap50", "ap"):
            before, after = (float(each.scores[name] or 0) for each in (old, new))
            self._measured[f"{key} {name}"] = Difference(
                figure=f"{'attacked' if attacked else 'clean'}_{name}",
                victim=pair.new.victim,
                row=pair.new if attacked else None,
                images=len(pair.images),
                units=len(set(pair.units)),
                old=before,
                new=after,
                changes=np.array([after - before, *new.resampled[name] - old.resampled[name]]),
                classes=classes if name == "ap50" else None,
                objects=objects if name == "ap50" else [],
            )

    def _compare_ladders(self, pair: "_Pair", *ladders: Ladder) -> None:
        if len(set(pair.units)) < 2:
            return
        places = []
        for ladder in ladders:
            attacked = {rung: pair.shared(row, RowDetections(row).attacked) for rung, row in ladder.rows.items()}
            clean = pair.objects_and_detections(ladder.first, attacked=False)
            curve = Curve.measured(*clean, attacked, pair.resamples, ladder.first.protocol.max_detections)
            if np.isinf(curve.crossings()[0]):
                self.notes.append("A breaking point beyond the measured rungs is compared as the nearest of them.")
            places.append(curve.on_the_ladder())
        old, new = places
        if not np.isnan(old[0] + new[0]):
            self._measured[f"{pair.new.id} breaking"] = Difference(
                figure="breaking_point",
                victim=pair.new.victim,
                row=None,
                images=len(pair.images),
                units=len(set(pair.units)),
                old=float(2 ** old[0]),
                new=float(2 ** new[0]),
                changes=new - old,
            )


class _Pair:
    """Two rows, on the images that both have."""

    def __init__(self, old: Row, new: Row) -> None:
        self.old = old
        self.new = new
        theirs = set(new.images.keys)
        frames = {key: frame for key, frame in zip(old.images.keys, old.images.frames, strict=True) if key in theirs}
        self.images = list(frames)
        self.units = units_of(list(frames.values()))

    @property
    def resamples(self) -> np.ndarray:
        return draw_resamples(self.units, seed=0)

    def shared(self, row: Row, values: Sequence[Detections]) -> list[Detections]:
        by_image = dict(zip(row.images.keys, values, strict=True))
        return [by_image[image] for image in self.images]

    def objects_and_detections(self, row: Row, *, attacked: bool) -> tuple[list[Detections], list[Detections]]:
        found = RowDetections(row)
        if attacked:
            return self.shared(row, found.attacked_truths), self.shared(row, found.attacked)
        return self.shared(row, found.truths), self.shared(row, found.clean)

    def changed_objects(self, sides: list[tuple[list[Detections], list[Detections]]]) -> list[ObjectChange]:
        found = []
        for image, old_truth, old, truth, new in zip(self.images, *sides[0], *sides[1], strict=True):
            if len(truth) == len(old_truth):  # Another view may leave objects out.
                columns = truth.labels, truth.boxes, matched_scores(old, old_truth), matched_scores(new, truth)
                file = self.new.store.image(image).file
                for label, box, before, after in zip(*(each.tolist() for each in columns), strict=True):
                    found.append(ObjectChange(file, self.new.scored_names[label], box, before, after))
        return _largest(found)


def _mean_of(corrupted: list[Difference]) -> Difference:
    return replace(
        corrupted[0],
        figure="mpc",
        row=None,
        old=float(np.mean([each.old for each in corrupted])),
        new=float(np.mean([each.new for each in corrupted])),
        changes=np.mean([each.changes for each in corrupted], 0),
    )


def _largest(changes: Iterable[C]) -> list[C]:
    changed = [each for each in changes if abs(each.new - each.old) > 1e-3]
    return sorted(changed, key=lambda each: -abs(each.new - each.old))[:_MOST_NAMED]


def _alike(old: list[Row], new: list[Row], key: Callable[[Row], object]) -> list[tuple[Row, Row]]:
    """Pairs with one `key`. Where several have it, the same defences and data decide."""

    def fully(row: Row) -> str:
        return digest(key(row), row.defences, row.data)

    taken = set(map(fully, old))
    pairs = []
    for before in old:
        others = [row for row in new if key(row) == key(before) and {*row.images.keys} & {*before.images.keys}]
        same = [row for row in others if fully(row) == fully(before)]
        pairs += [(before, after) for after in same or [row for row in others if fully(row) not in taken]]
    return pairs


def _row_key(row: Row) -> list[object]:
    budget = [row.limits.queries, row.limits.jpeg_quality, row.protocol.max_detections]
    return [row.victim, row.source, row.attack, row.surrogates, row.classes, row.threat_key, budget, row.is_oblivious]


def _name(row: Row) -> str:
    return f"{row.attack} on {row.victim} ({row.threat.label}, {row.limits.queries} queries)"


def _why_not(old: list[Row], new: list[Row]) -> str:
    old = [row for row in old if row.is_scored]
    if not old or not new:
        return f"the {'new' if old else 'old'} run has no row with scores"
    old_victims = distinct(row.victim for row in old)
    new_victims = distinct(row.victim for row in new)
    if not {*old_victims} & {*new_victims}:
        names = f"{abridged(old_victims, 3)}, and {abridged(new_victims, 3)}"
        return f"their victims have different labels ({names}); give both the same with ,label=NAME in --victim"
    if len({key for row in old for key in row.images.keys} & {key for row in new for key in row.images.keys}) < 2:
        return "they share fewer than two images with the same name, content and annotations"
    if not _alike(old, new, key=_row_key):
        rows = f"{abridged([*map(_name, old)], 2)}, and {abridged([*map(_name, new)], 2)}"
        return f"no row has the same attack, threat, budget and classes in both ({rows})"
    return "their images have no objects to find"
