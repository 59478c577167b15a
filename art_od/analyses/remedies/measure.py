"""What a remedy changed, set against the detector without it, image by image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum

from art_od.analyses.breaking_point.measure import Ladder
from art_od.analyses.evaluation.measure import ScoredRow
from art_od.core.grouping import distinct, varies
from art_od.metrics.estimate import Figure, difference, estimate, interval_of, value_of
from art_od.metrics.verdict import Verdict, exceeds
from art_od.results.row import doubts_of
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
    """Of the pooled AP50, or of the breaking point."""

    before: float | None
    after: float | None
    gain: Verdict
    """On their difference, or for a breaking point on their ratio."""

    @property
    def interval(self) -> list[float | None] | None:
        return interval_of(self.gain.estimate)

    @property
    def seems_a_gain(self) -> bool:
        """Whether it would be one, but for any doubts."""
        return self.gain.limit is not None and exceeds(self.gain.estimate, self.gain.limit.at_least).passes


@dataclass(frozen=True, kw_only=True)
class Checks:
    """The pooled AP50 under a longer attack and by transfer."""

    threat: str
    adaptive: float | None
    transfer: float | None
    change: Change
    """Each side has the worst of its rows."""


class Outcome(Enum):
    HELPS = "helps"
    GAIN_IS_LOST = "its gain does not survive the checks"
    GAIN_IN_DOUBT = "its gain is in doubt"
    HELPS_UNAWARE = "helps only while the attacker does not know it"
    NO_GAIN = "no gain shown"


@dataclass(frozen=True, kw_only=True, eq=False)
class Finding:
    """It has an `error`, or a `breaking_point`, or for patches `aware` and `unaware`."""

    test: RemedyTest
    error: str | None = None
    row: ScoredRow | None = None
    """One of the plain detector's, which stands for all in what they share."""
    remedied_row: ScoredRow | None = None
    clean_score: Change | None = None
    breaking_point: Change | None = None
    aware: Change | None = None
    unaware: Change | None = None
    checks: Checks | None = None

    @property
    def doubts(self) -> list[object]:
        changes = [self.breaking_point, self.aware, self.checks.change if self.checks else None]
        return distinct(doubt for change in changes if change for doubt in change.gain.doubts)

    @property
    def seems_to_help(self) -> bool:
        change = self.breaking_point or self.aware
        return change is not None and change.gain.passes

    @property
    def outcome(self) -> Outcome:
        change = self.breaking_point or self.aware
        if change is None or not change.seems_a_gain:
            return Outcome.HELPS_UNAWARE if self.unaware and self.unaware.gain.passes else Outcome.NO_GAIN
        if self.checks and not self.checks.change.seems_a_gain:
            return Outcome.GAIN_IS_LOST
        if self.seems_to_help and self.checks and self.checks.change.gain.passes:
            return Outcome.HELPS
        return Outcome.GAIN_IN_DOUBT


def findings_by_study(store: RunStore, rows: Mapping[str, ScoredRow]) -> dict[str, list[Finding]]:
    """By the studies' titles. `rows` are the store's, by their ids."""
    studies = store.documents(REMEDIES, list[RemedyTest])
    return {title: [finding_of(test, rows) for test in tests] for title, tests in studies.items()}


def finding_of(test: RemedyTest, rows: Mapping[str, ScoredRow]) -> Finding:
    def own(*row_ids: str) -> list[ScoredRow]:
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
            remedied_row=rows[test.aware[0]],
            clean_score=_ap50_change(plain, own(*test.aware), clean=True),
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
        remedied_row=new.first,
        clean_score=_ap50_change([old.first], [new.first], clean=True),
        breaking_point=_breaking_change(old, new),
        checks=checks,
    )


def _ap50_change(before: Sequence[ScoredRow], after: Sequence[ScoredRow], *, clean: bool = False) -> Change:
    def worst(rows: Sequence[ScoredRow]) -> Figure:
        return min((row.pooled_ap50(clean=clean) for row in rows), key=lambda figure: figure.value)

    old = worst(before)
    new = worst(after)
    gain = exceeds(estimate(difference(new, old)), 0, doubts_of([*before, *after]))
    return Change(value_of(old), value_of(new), gain)


def _breaking_change(before: Ladder, after: Ladder) -> Change:
    return Change(
        before.curve.nearest_measured_rms(), after.curve.nearest_measured_rms(), after.is_sturdier_than(before)
    )
