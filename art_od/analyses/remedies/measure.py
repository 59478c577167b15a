"""What a remedy changed, set against the detector without it, image by image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum

import numpy as np

from art_od.analyses.breaking_point.measure import Ladder
from art_od.core.grouping import varies
from art_od.metrics.estimate import from_resamples
from art_od.results.detections import resampled_ap
from art_od.results.row import Row
from art_od.results.store import RunStore

REMEDIES = "remedies"
"""The kind of the store's documents that list the `RemedyTest`s of a study, by its title."""
_STALE = "its rows have since been made for another detector or other images; run the study again"


@dataclass(kw_only=True)
class RemedyTest:
    """One remedy under one attack: the ids of the rows that were measured for it. `plain` is without the remedy."""

    victim: str
    remedy: str
    error: str | None = None
    attack: str | None = None
    time_ratio: float | None = None
    """The time of one prediction, as a multiple of the plain detector's."""
    plain_search: list[str] = field(default_factory=list)
    search: list[str] = field(default_factory=list)
    """The rungs of its breaking point, unless the attack makes patches."""
    plain: list[str] = field(default_factory=list)
    aware: list[str] = field(default_factory=list)
    """Under an attack that knows the remedy."""
    unaware: list[str] = field(default_factory=list)
    """Under the attack that was made against the plain detector."""
    plain_adaptive: list[str] = field(default_factory=list)
    adaptive: list[str] = field(default_factory=list)
    """Under the adaptive protocol, which is run only to check a gain."""

    @property
    def row_ids(self) -> list[str]:
        searches = self.plain_search + self.search
        return searches + self.plain + self.aware + self.unaware + self.plain_adaptive + self.adaptive


@dataclass(frozen=True)
class Change:
    before: float | None
    after: float | None
    interval: list[float] | None
    """Of their difference, or for a breaking point of their ratio."""
    is_gain: bool


@dataclass(frozen=True, kw_only=True)
class Checks:
    """The AP50 under a longer attack and by transfer."""

    threat: str
    adaptive: float | None
    transfer: float | None
    change: Change
    """Each side has the worst of its rows."""


class Outcome(Enum):
    HELPS = "helps"
    GAIN_IS_LOST = "its gain does not survive the checks"
    HELPS_UNAWARE = "helps only while the attacker does not know it"
    NO_GAIN = "no gain shown"


@dataclass(frozen=True, kw_only=True, eq=False)
class Finding:
    """It has an `error`, or a `breaking_point`, or for patches `aware` and `unaware`."""

    test: RemedyTest
    error: str | None = None
    row: Row | None = None
    """One of the plain detector's, which stands for all in what they share."""
    clean_ap50: Change | None = None
    breaking_point: Change | None = None
    aware: Change | None = None
    unaware: Change | None = None
    checks: Checks | None = None

    @property
    def seems_to_help(self) -> bool:
        change = self.breaking_point or self.aware
        return change is not None and change.is_gain

    @property
    def outcome(self) -> Outcome:
        if self.seems_to_help:
            return Outcome.HELPS if self.checks and self.checks.change.is_gain else Outcome.GAIN_IS_LOST
        return Outcome.HELPS_UNAWARE if self.unaware and self.unaware.is_gain else Outcome.NO_GAIN


def findings_by_study(store: RunStore, rows: Mapping[str, Row]) -> dict[str, list[Finding]]:
    """By the studies' titles. `rows` are the store's, by their ids."""
    studies = store.documents(REMEDIES, list[RemedyTest])
    return {title: [finding_of(test, rows) for test in tests] for title, tests in studies.items()}


def finding_of(test: RemedyTest, rows: Mapping[str, Row]) -> Finding:
    def own(*row_ids: str) -> list[Row]:
        return [rows[each] for each in row_ids]

    if test.error:
        return Finding(test=test, error=test.error)
    used = own(*test.row_ids)
    if not all(row.is_scored for row in used) or varies(used, lambda row: row.images.digest):
        return Finding(test=test, error=_STALE)
    checks = None
    if test.adaptive:
        before = own(*test.plain, *test.plain_adaptive)
        checks = Checks(
            threat=before[0].threat.label,
            adaptive=_ap50_change(before, own(*test.adaptive)).after,
            transfer=_ap50_change(before, own(*test.unaware)).after,
            change=_ap50_change(before, own(*test.aware, *test.adaptive, *test.unaware)),
        )
    if test.aware and not test.search:
        plain = own(*test.plain)
        return Finding(
            test=test,
            row=plain[0],
            clean_ap50=_ap50_change(plain, own(*test.aware), clean=True),
            aware=_ap50_change(plain, own(*test.aware, *test.unaware)),
            unaware=_ap50_change(plain, own(*test.unaware)),
            checks=checks,
        )
    old = Ladder.of(own(*test.plain_search))
    new = Ladder.of(own(*test.search))
    if old is None or new is None:
        return Finding(test=test, error=_STALE)
    return Finding(
        test=test,
        row=old.first,
        clean_ap50=_ap50_change([old.first], [new.first], clean=True),
        breaking_point=_breaking_change(old, new),
        checks=checks,
    )


def _ap50_change(before: Sequence[Row], after: Sequence[Row], *, clean: bool = False) -> Change:
    def worst(rows: Sequence[Row]) -> np.ndarray:
        return min((resampled_ap(row, clean=clean).ap50 for row in rows), key=lambda own: own[0])

    old = worst(before)
    new = worst(after)
    return _change(old[0], new[0], new - old, before[0], unchanged=0)


def _breaking_change(before: Ladder, after: Ladder) -> Change:
    old = 2 ** before.curve.on_the_ladder()
    new = 2 ** after.curve.on_the_ladder()
    return _change(old[0], new[0], new / old, before.first, unchanged=1)


def _change(before: float, after: float, changes: np.ndarray, row: Row, *, unchanged: float) -> Change:
    interval = from_resamples(changes, row.images.unit_count).interval
    return Change(
        before=float(before) if np.isfinite(before) else None,
        after=float(after) if np.isfinite(after) else None,
        interval=interval,
        is_gain=interval is not None and interval[0] > unchanged,
    )
