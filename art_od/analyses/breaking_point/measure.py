"""The search for a detector's breaking point, and the breaking points of a run folder."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from art_od.analyses.breaking_point.convergence import Rivalry, rivalries, strongest, with_rival
from art_od.analyses.evaluation.measure import ScoredRow, scored_rows
from art_od.core.grouping import varies
from art_od.core.identity import digest
from art_od.metrics.estimate import Estimate, interval_of, value_of
from art_od.metrics.ladder import FIRST, Curve
from art_od.metrics.outcomes import match
from art_od.metrics.robustness import drop
from art_od.metrics.verdict import Verdict, exceeds
from art_od.results.detections import RowDetections
from art_od.results.notices import Kind, Notice
from art_od.results.protocol import Protocol
from art_od.results.row import Row, doubts_of
from art_od.results.store import RunStore
from art_od.run.inputs import DEFAULT_ATTACK
from art_od.run.run import Run
from art_od.run.trials import Named, Trial
from art_od.threats.rms import psnr_of

_SEARCH = "search"
"""The kind of the store's documents that list the rows of a finished search."""
_RIVALS = "rivals"
_MOST_FLATTERY = 1.6
"""Ten queries have given a trained detector up to this multiple of the breaking point that fifty give."""
_OFF_LADDER: dict[float, Literal["below", "above"]] = {0: "below", math.inf: "above"}


@dataclass(frozen=True, eq=False)
class Ladder:
    """One detector's rows under RMS bounds. Rung `n` is an RMS of `2 ** n`."""

    rows: dict[int, ScoredRow]
    """By rung, the lowest first."""

    @classmethod
    def of(cls, rows: Sequence[ScoredRow]) -> "Ladder | None":
        """`None` unless all of `rows` have scores, and are about one detector, attack and set of images."""
        if not rows or not all(row.is_scored for row in rows):
            return None
        if varies(rows, lambda row: (row.scorer, row.image_set_key, row.attack_version)):
            return None
        by_rung = {round(math.log2(row.protocol.rms or 1)): row for row in rows}
        return cls({rung: by_rung[rung] for rung in sorted(by_rung)})

    @property
    def first(self) -> ScoredRow:
        """It stands for all in what they share."""
        return next(iter(self.rows.values()))

    @property
    def queries(self) -> int:
        return self.first.protocol.queries

    @functools.cached_property
    def curve(self) -> Curve:
        first = self.first

        def compute() -> Curve:
            attacked = {rung: RowDetections(row).matches(clean=False) for rung, row in self.rows.items()}
            return Curve.measured(RowDetections(first).matches(clean=True), attacked, first.images.units)

        return first.store.cached(("curve", [row.attacked_key for row in self.rows.values()]), Curve, compute)

    @property
    def rung_below_point(self) -> int:
        """The highest at which more than half is left, or else the lowest. A stronger attack shows most there."""
        rms = self.curve.nearest_measured_rms() or 0
        return max((rung for rung in self.rows if 2.0**rung <= rms), default=min(self.rows))

    @property
    def rivals(self) -> list[Rivalry]:
        """The attacks that were tried against the usual one."""
        first = self.first
        return first.store.document(_RIVALS, digest(first.id, first.attacked_key), list[Rivalry]) or []

    def is_sturdier_than(self, other: "Ladder") -> Verdict:
        """By the ratio of their breaking points. Both must be about the same images."""
        ratio = self.curve.ratio_to(other.curve)
        return exceeds(ratio, 1, self.doubts_beside(other, ratio))

    def doubts_beside(self, other: "Ladder", ratio: Estimate | None) -> list[Notice]:
        """Of the `ratio` of this breaking point to the other, as a sign that this detector is as sturdy or sturdier."""
        doubts = doubts_of([*self.rows.values(), *other.rows.values()])
        if self.queries < other.queries and not exceeds(ratio, _MOST_FLATTERY).passes:
            doubts.append(Kind.SHORTER_SEARCH.notice(own=self.queries, theirs=other.queries))
        return doubts


@dataclass(frozen=True)
class Rung:
    """Its `score` is the pooled AP50, with each image that was broken at a lower rung counted as broken."""

    rms: float
    score: float | None
    drop: float | None
    row: ScoredRow


@dataclass(frozen=True)
class Against:
    """A breaking point beside that of another detector on the same images."""

    other: Row
    sturdier: Verdict
    """Whether it is the sturdier of the two."""
    weaker: Verdict

    @property
    def ratio(self) -> Estimate | None:
        return self.sturdier.estimate

    @property
    def is_real(self) -> bool:
        return self.sturdier.passes or self.weaker.passes


@dataclass(frozen=True, kw_only=True, eq=False)
class BreakingPoint:
    """The RMS at which the attack takes half of the clean pooled AP50."""

    ladder: Ladder
    rms: float | None
    """`None` off the ladder, or if the detector finds nothing."""
    off_ladder: Literal["below", "above"] | None
    interval: list[float | None] | None
    """An end that lies off the ladder is `None`."""
    rungs: list[Rung]
    rivals: list[Rivalry]
    against: Sequence[Against] = ()

    @property
    def row(self) -> ScoredRow:
        return self.ladder.first

    @property
    def psnr(self) -> float | None:
        return self.rms and psnr_of(self.rms)


def trial_at(victim: Named, rung: int, protocol: Protocol) -> Trial:
    return Trial(victim=victim, attack=Named.of(DEFAULT_ATTACK), protocol=replace(protocol, rms=2.0**rung))


def search(
    run: Run,
    victims: Sequence[Named],
    samples: Mapping[Named, Ladder] | None = None,
    *,
    queries: int = Protocol.queries,
) -> dict[Named, list[ScoredRow]]:
    """The rungs that enclose each victim's breaking point, by `auto` or by a rival that has proved stronger.

    A victim whose ladder on some of the images is among the `samples` starts from its rung, and with its attack.
    """
    samples = samples or {}
    protocol = replace(run.protocol, queries=queries)
    found = climb(run, [_first_trial(victim, samples.get(victim), protocol) for victim in victims])
    for victim in victims:
        ladder = Ladder.of(found[victim])
        if ladder is None:
            continue
        rivals = samples[victim].rivals if victim in samples else []
        if not strongest(rivals):
            rung = ladder.rung_below_point
            trial = trial_at(victim, rung, protocol)
            rivals = rivalries(run, trial, ladder.rows[rung])
            if stronger := strongest(rivals):
                found |= climb(run, [with_rival(trial, stronger.attack)])
                ladder = Ladder.of(found[victim])
        if ladder is not None:
            _record(ladder, rivals)
    return found


def _first_trial(victim: Named, sample: Ladder | None, protocol: Protocol) -> Trial:
    if sample is None:
        return trial_at(victim, FIRST, protocol)
    trial = trial_at(victim, sample.rung_below_point, protocol)
    stronger = strongest(sample.rivals)
    return with_rival(trial, stronger.attack) if stronger else trial


def climb(run: Run, first_trials: Sequence[Trial]) -> dict[Named, list[ScoredRow]]:
    """Measure rungs, from that of each victim's trial, until they enclose its breaking point or one fails."""
    rows: dict[Named, list[ScoredRow]] = {trial.victim: [] for trial in first_trials}
    wanted = list(first_trials)
    while wanted:
        following = []
        for trial, row in zip(wanted, scored_rows(run.rows(wanted)), strict=True):
            rows[trial.victim].append(row)
            ladder = Ladder.of(rows[trial.victim])
            rung = ladder.curve.next_rung() if ladder else None
            if rung is not None:
                following.append(replace(trial, protocol=replace(trial.protocol, rms=2.0**rung)))
        wanted = following
    return rows


def finished_ladders(store: RunStore, rows: Mapping[str, ScoredRow]) -> list[Ladder]:
    """Those of the store's searches that still hold. `rows` are the store's, by their ids."""
    searches = [ids for ids in store.documents(_SEARCH, list[str]).values() if all(each in rows for each in ids)]
    ladders = [Ladder.of([rows[row_id] for row_id in ids]) for ids in searches]
    return [ladder for ladder in ladders if ladder]


def breaking_points(ladders: Iterable[Ladder]) -> list[BreakingPoint]:
    """The sturdiest first."""
    points = [_point(ladder) for ladder in ladders]
    points = [
        replace(point, against=[_against(point, other) for other in points if _are_paired(point, other)])
        for point in points
    ]
    return sorted(points, key=_height, reverse=True)


def of_each_object(ladder: Ladder) -> dict[str, np.ndarray]:
    """By image: the lowest measured RMS at which each object that was found is lost, or else infinity."""
    confidence = ladder.first.confidence
    clean = RowDetections(ladder.first)
    attacked = {rung: RowDetections(row).attacked for rung, row in ladder.rows.items()}
    points = {}
    for place, image in enumerate(ladder.first.images.keys):
        truth = clean.truths[place]
        was_found, _ = match(clean.clean[place].above(confidence), truth)
        lost_at = []
        for rung, found in attacked.items():
            is_found, _ = match(found[place].above(confidence), truth)
            lost_at.append(np.where(was_found & ~is_found, 2.0**rung, np.inf))
        points[image] = np.min(lost_at, 0)
    return points


def _record(ladder: Ladder, rivals: list[Rivalry]) -> None:
    first = ladder.first
    name = digest([first.victim, first.data, first.defences, first.classes])
    if first.is_sample:
        name = digest(name, first.image_set_key)
    with first.store.transaction():
        first.store.put_document(_SEARCH, name, [row.id for row in ladder.rows.values()])
        first.store.put_document(_RIVALS, digest(first.id, first.attacked_key), rivals)


def _point(ladder: Ladder) -> BreakingPoint:
    curve = ladder.curve
    rungs = [
        Rung(2.0**rung, value_of(figure), drop(value_of(curve.clean), value_of(figure)), row)
        for (rung, row), figure in zip(ladder.rows.items(), curve.attacked, strict=True)
    ]
    point = curve.breaking_point()
    ends = interval_of(point)
    return BreakingPoint(
        ladder=ladder,
        rms=value_of(point) or None,
        off_ladder=_OFF_LADDER.get(point.value) if point else None,
        interval=ends and [end or None for end in ends],
        rungs=rungs,
        rivals=ladder.rivals,
    )


def _height(point: BreakingPoint) -> float:
    found = point.ladder.curve.breaking_point()
    return found.value if found else -math.inf


def _are_paired(point: BreakingPoint, other: BreakingPoint) -> bool:
    if point is other or not point.interval or not other.row.clean_score:
        return False
    return not varies(
        [point.row, other.row], lambda row: (row.image_set_key, row.seed, row.classes, row.labels, row.attack_version)
    )


def _against(point: BreakingPoint, other: BreakingPoint) -> Against:
    return Against(other.row, point.ladder.is_sturdier_than(other.ladder), other.ladder.is_sturdier_than(point.ladder))
