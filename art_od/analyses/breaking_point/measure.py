"""The search for a detector's breaking point, and the breaking points of a run folder."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from art_od.core.grouping import varies
from art_od.core.identity import digest
from art_od.metrics.bootstrap import draw_resamples
from art_od.metrics.breaking import FIRST, Curve
from art_od.metrics.estimate import Estimate, from_resamples
from art_od.metrics.outcomes import match
from art_od.metrics.robustness import drop
from art_od.results.detections import RowDetections
from art_od.results.protocol import Protocol
from art_od.results.row import Row
from art_od.results.store import RunStore
from art_od.run.inputs import DEFAULT_ATTACK
from art_od.run.run import Run
from art_od.run.trials import Named, Trial
from art_od.threats.rms import psnr_of

_SEARCH = "search"
"""The kind of the store's documents that list the rows of a finished search."""


@dataclass(frozen=True, eq=False)
class Ladder:
    """One detector's rows under RMS bounds. Rung `n` is an RMS of `2 ** n`."""

    rows: dict[int, Row]
    """By rung, the lowest first."""

    @classmethod
    def of(cls, rows: Sequence[Row]) -> "Ladder | None":
        """`None` unless all of `rows` have scores, and are about one detector and one set of images."""
        if not rows or not all(row.is_scored for row in rows):
            return None
        if varies(rows, lambda row: (row.scorer, row.image_set_key)):
            return None
        by_rung = {round(math.log2(row.protocol.rms or 1)): row for row in rows}
        return cls({rung: by_rung[rung] for rung in sorted(by_rung)})

    @property
    def first(self) -> Row:
        """It stands for all in what they share."""
        return next(iter(self.rows.values()))

    @functools.cached_property
    def curve(self) -> Curve:
        first = self.first

        def compute() -> list[list[float]]:
            clean = RowDetections(first)
            attacked = {rung: RowDetections(row).attacked for rung, row in self.rows.items()}
            resamples = draw_resamples(first.images.units, first.seed)
            curve = Curve.measured(clean.truths, clean.clean, attacked, resamples, first.protocol.max_detections)
            return [curve.clean.tolist(), *curve.attacked.tolist()]

        key = ("curve", [row.content_key for row in self.rows.values()])
        clean, *attacked = first.store.cached(key, list[list[float]], compute)
        return Curve(list(self.rows), np.array(clean), np.array(attacked))


@dataclass(frozen=True)
class Rung:
    rms: float
    ap50: float | None
    ap50_drop: float | None
    row: Row


@dataclass(frozen=True)
class Against:
    """A breaking point beside that of another detector on the same images."""

    other: Row
    ratio: Estimate

    @property
    def is_real(self) -> bool:
        return self.ratio.interval is not None and not self.ratio.interval[0] <= 1 <= self.ratio.interval[1]

    @property
    def is_sturdier(self) -> bool:
        return self.is_real and (self.ratio.value or 0) > 1


@dataclass(frozen=True, kw_only=True, eq=False)
class BreakingPoint:
    """The RMS at which the attack takes half of the clean AP50."""

    ladder: Ladder
    rms: float | None
    """`None` off the ladder, or if the detector finds nothing."""
    off_ladder: Literal["below", "above"] | None
    interval: list[float | None] | None
    """An end that lies off the ladder is `None`."""
    clean_ap50: float | None
    rungs: list[Rung]
    against: Sequence[Against] = ()

    @property
    def row(self) -> Row:
        return self.ladder.first

    @property
    def psnr(self) -> float | None:
        return self.rms and psnr_of(self.rms)


def trial_at(victim: Named, rung: int, protocol: Protocol) -> Trial:
    return Trial(victim=victim, attack=Named.of(DEFAULT_ATTACK), protocol=replace(protocol, rms=2.0**rung))


def search(run: Run, victims: Sequence[Named]) -> dict[Named, list[Row]]:
    """Measure the rungs that enclose each victim's breaking point, and return them. A failure ends its search."""
    rows: dict[Named, list[Row]] = {victim: [] for victim in victims}
    wanted = dict.fromkeys(victims, FIRST)
    while True:
        measured = run.rows([trial_at(victim, rung, run.protocol) for victim, rung in wanted.items()])
        for victim, row in zip(list(wanted), measured, strict=True):
            rows[victim].append(row)
            del wanted[victim]
            ladder = Ladder.of(rows[victim])
            if ladder is None:
                continue
            rung = ladder.curve.next_rung()
            if rung is None:
                _record(ladder)
            else:
                wanted[victim] = rung
        if not wanted:
            return rows


def finished_ladders(store: RunStore, rows: Mapping[str, Row]) -> list[Ladder]:
    """Those of the store's searches that still hold. `rows` are the store's, by their ids."""
    ladders = [Ladder.of([rows[row_id] for row_id in ids]) for ids in store.documents(_SEARCH, list[str]).values()]
    return [ladder for ladder in ladders if ladder and ladder.curve.next_rung() is None]


def breaking_points(ladders: Iterable[Ladder]) -> list[BreakingPoint]:
    """The sturdiest first."""
    points = [_point(ladder) for ladder in ladders]
    points = [
        replace(point, against=[_against(point, other) for other in points if _are_paired(point, other)])
        for point in points
    ]
    return sorted(points, key=lambda point: -[*point.ladder.curve.estimate(), -np.inf][0])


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


def _record(ladder: Ladder) -> None:
    first = ladder.first
    name = digest([first.victim, first.data, first.defences, first.classes])
    with first.store.transaction():
        first.store.put_document(_SEARCH, name, [row.id for row in ladder.rows.values()])


def _point(ladder: Ladder) -> BreakingPoint:
    curve = ladder.curve
    place, *ends = curve.estimate() or [np.nan] * 3
    clean = _number(curve.clean[0])
    rungs = [
        Rung(2.0**rung, _number(ap50), drop(clean, ap50), row)
        for (rung, row), ap50 in zip(ladder.rows.items(), curve.attacked[:, 0].tolist(), strict=True)
    ]
    has_interval = ladder.first.images.unit_count > 1 and clean
    return BreakingPoint(
        ladder=ladder,
        rms=_rms(place),
        off_ladder=None if not np.isinf(place) else "below" if place < 0 else "above",
        interval=[_rms(end) for end in ends] if has_interval else None,
        clean_ap50=clean,
        rungs=rungs,
    )


def _rms(place: float) -> float | None:
    return float(2**place) if np.isfinite(place) else None


def _number(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def _are_paired(point: BreakingPoint, other: BreakingPoint) -> bool:
    if point is other or not point.interval or not other.clean_ap50:
        return False
    return not varies([point.row, other.row], lambda row: (row.image_set_key, row.seed, row.classes, row.labels))


def _against(point: BreakingPoint, other: BreakingPoint) -> Against:
    ratios = 2 ** (point.ladder.curve.on_the_ladder() - other.ladder.curve.on_the_ladder())
    return Against(other.row, from_resamples(ratios, point.row.images.unit_count))
