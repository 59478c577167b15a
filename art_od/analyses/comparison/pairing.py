"""Which rows of two runs answer the same question, and which have no counterpart."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from art_od.analyses.breaking_point.measure import Ladder, finished_ladders
from art_od.analyses.evaluation.combining import with_figures
from art_od.analyses.evaluation.measure import ScoredRow
from art_od.core.classes import match_classes
from art_od.core.detections import Detections
from art_od.core.errors import UsageError, abridged
from art_od.core.grouping import distinct
from art_od.core.identity import digest
from art_od.metrics.pooled import Matches, match_images
from art_od.results.currency import of_earlier_images
from art_od.results.detections import RowDetections
from art_od.results.image_set import units_of
from art_od.results.notices import Kind, Notice
from art_od.results.row import Row, doubts_of, read_rows
from art_od.results.store import RunStore
from art_od.run.inputs import DEFAULT_ATTACK
from art_od.threats.corruption import family_of

Side = Literal["old", "new"]


@dataclass(frozen=True)
class Gap:
    """Something that one run was asked for, and that cannot be compared."""

    subject: str
    side: Side
    """The run that lacks it."""
    error: str | None = None
    """Why its row has no scores, if it has a row."""


class Current:
    """What one run folder says of its present detectors and images."""

    def __init__(self, store: RunStore) -> None:
        rows = with_figures(read_rows(store))
        outdated = of_earlier_images(rows) | {row for row in rows if row.is_of_earlier_version}
        self.outdated = [row for row in rows if row in outdated]
        current = [row for row in rows if row not in outdated]
        self.rows = [row for row in current if not _is_surpassed(row, current)]
        ladders = finished_ladders(store, {row.id: row for row in rows})
        self.ladders = {ladder.first: ladder for ladder in ladders if ladder.first not in outdated}
        self.rungs = {row for ladder in self.ladders.values() for row in ladder.rows.values()}

    def is_searched(self, row: Row) -> bool:
        """Whether a breaking point stands for it. Two searches seldom need the same rungs."""
        is_rung = (row in self.rungs or row.attack == DEFAULT_ATTACK) and row.limits.rms is not None and row.is_scored
        return is_rung and any(_subject(first) == _subject(row) for first in self.ladders)


@dataclass(frozen=True, eq=False)
class Pair:
    """A row of each run, on the images that both have."""

    old: ScoredRow
    new: ScoredRow

    @functools.cached_property
    def images(self) -> list[str]:
        theirs = set(self.new.images.keys)
        return [key for key in self.old.images.keys if key in theirs]

    @functools.cached_property
    def units(self) -> list[int]:
        frames = dict(zip(self.old.images.keys, self.old.images.frames, strict=True))
        return units_of([frames[key] for key in self.images])

    @property
    def family(self) -> str | None:
        """Of its corruption, if it has one."""
        return family_of(self.new.limits.corruption) if self.new.limits.corruption else None

    @property
    def doubts(self) -> list[Notice]:
        found = doubts_of([self.old, self.new])
        if self.old.attack_version != self.new.attack_version:
            found.append(Kind.ATTACK_CHANGED.notice(old=self.old.attack_version, new=self.new.attack_version))
        return found

    def matches(self, row: Row, *, clean: bool) -> Matches:
        """Of any row of either run. Without annotations, the objects are the old detector's clean predictions."""
        if row.images.annotated:
            places = {key: place for place, key in enumerate(row.images.keys)}
            return RowDetections(row).matches(clean=clean).of_images([places[key] for key in self.images])
        return match_images(*self.side(row, clean=clean), row.protocol.max_detections)

    def side(self, row: Row, *, clean: bool, only: Sequence[str] = ()) -> tuple[list[Detections], list[Detections]]:
        """The objects and the detections that `matches` pairs, in all shared images or in `only` some."""
        own = RowDetections(row, only or self.images)
        if row.images.annotated:
            return own.side(clean=clean)
        objects = RowDetections(self.old, only or self.images).truths
        to_old = match_classes(row.class_names, self.old.class_names)
        found = [each.relabelled(to_old) for each in (own.clean if clean else own.attacked)]
        return objects if clean else own.as_attacked(objects), found


class Pairing:
    """It raises `UsageError` if the runs have nothing in common."""

    def __init__(self, old_store: RunStore, new_store: RunStore) -> None:
        self.old = old = Current(old_store)
        self.new = new = Current(new_store)
        self.gaps: list[Gap] = []
        rows = _alike(old.rows, new.rows, _question)
        searches = _alike(list(old.ladders), list(new.ladders), lambda row: [row.victim, row.classes])
        self.searches: list[tuple[Pair, Ladder, Ladder]] = [
            (pair, old.ladders[pair.old], new.ladders[pair.new]) for pair in searches
        ]
        scored = [pair for pair in rows if pair.old.is_scored and pair.new.is_scored]
        self.pairs = [pair for pair in scored if pair.old not in old.rungs or pair.new not in new.rungs]
        """Those that are not just a step of both searches."""
        if not self.pairs and not self.searches:
            raise UsageError(f"the runs cannot be compared: {_why_not(old.rows, new.rows)}")
        paired = {row for pair in rows for row in (pair.old, pair.new)}
        searched = {row for pair in searches for row in (pair.old, pair.new)}
        self._find_gaps("old", "new", old, paired, searched)
        self._find_gaps("new", "old", new, paired, searched)

    @property
    def all_pairs(self) -> list[Pair]:
        return [*self.pairs, *(pair for pair, _, _ in self.searches)]

    def _find_gaps(
        self, side: Side, other: Side, own: Current, paired: set[ScoredRow], searched: set[ScoredRow]
    ) -> None:
        for row in own.rows:
            if not row.is_scored:
                self.gaps.append(Gap(row_name(row), side, row.why_unscored))
            elif row not in paired and not own.is_searched(row):
                self.gaps.append(Gap(row_name(row), other))
        self.gaps += [Gap(f"the breaking point of {row.victim}", other) for row in own.ladders if row not in searched]


def row_name(row: Row) -> str:
    if row.limits.corruption:
        return f"{row.threat.label} on {row.victim}"
    return f"{row.attack} on {row.victim} ({row.threat.label}, {row.limits.queries} queries)"


def _is_surpassed(row: Row, rows: Sequence[Row]) -> bool:
    """Whether it is of an audit's sample, and another row answers its question on more of the same data."""
    if not row.is_sample:
        return False
    larger = (each for each in rows if each.data == row.data and each.is_scored and len(each.images) > len(row.images))
    return any(each.defences == row.defences and _question(each) == _question(row) for each in larger)


def _subject(row: Row) -> list[object]:
    return [row.victim, row.defences, row.classes, row.image_set_key]


def _question(row: Row) -> list[object]:
    budget = [row.limits.queries, row.limits.jpeg_quality, row.protocol.max_detections]
    return [row.victim, row.source, row.attack, row.surrogates, row.classes, row.threat_key, budget, row.is_oblivious]


def _alike(old: Sequence[ScoredRow], new: Sequence[ScoredRow], key: Callable[[Row], object]) -> list[Pair]:
    """Pairs with one `key` and two images or more in common. Where several have it, the defences and data decide."""

    def fully(row: Row) -> str:
        return digest(key(row), row.defences, row.data)

    taken = set(map(fully, old))
    pairs = []
    for before in old:
        candidates = [Pair(before, row) for row in new if key(row) == key(before)]
        candidates = [pair for pair in candidates if len(pair.images) > 1]
        same = [pair for pair in candidates if fully(pair.new) == fully(before)]
        pairs += same or [pair for pair in candidates if fully(pair.new) not in taken]
    return pairs


def _why_not(old: Sequence[Row], new: Sequence[Row]) -> str:
    for side, rows in (("old", old), ("new", new)):
        if not any(row.is_scored for row in rows):
            cause = f"; {row_name(rows[0])}: {rows[0].why_unscored}" if rows else ""
            return f"the {side} run has no row with scores{cause}"
    old_victims = distinct(row.victim for row in old)
    new_victims = distinct(row.victim for row in new)
    if not {*old_victims} & {*new_victims}:
        names = f"{abridged(old_victims, 3)}, and {abridged(new_victims, 3)}"
        return f"their victims have different labels ({names}); give both the same with ,label=NAME in --victim"
    if len({key for row in old for key in row.images.keys} & {key for row in new for key in row.images.keys}) < 2:
        return "they share fewer than two images with the same name, content and annotations"
    old_names, new_names = ([row_name(row) for row in rows if row.is_scored] for rows in (old, new))
    names = f"{abridged(old_names, 2)}, and {abridged(new_names, 2)}"
    return f"no row has the same attack, threat, budget and classes in both ({names})"
