"""Measuring the rows that requirements need, and judging each requirement."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from art_od.analyses.breaking_point.measure import Ladder, search
from art_od.analyses.evaluation.combining import with_figures
from art_od.analyses.evaluation.measure import ScoredRow, scored_rows
from art_od.analyses.verification.figures import decide, figure_of
from art_od.analyses.verification.planning import Planned, clean_trial
from art_od.core.grouping import distinct
from art_od.metrics.estimate import value_of
from art_od.metrics.ladder import Curve
from art_od.metrics.pooled import Matches
from art_od.metrics.verdict import Outcome, Verdict, judge, roughly
from art_od.results.detections import RowDetections
from art_od.results.row import doubts_of
from art_od.run.run import Run
from art_od.run.trials import Named, Trial

_WORST_FIRST = ("fail", "inconclusive", "pass")
_PHOTOGRAPHS = 120
"""On a page, shared among the requirements."""
_MOST_PHOTOGRAPHS_EACH = 2


@dataclass(frozen=True, kw_only=True, eq=False)
class Finding:
    """A requirement under one of its threats."""

    verdict: Verdict
    row: ScoredRow | None = None
    """That which was judged; for a breaking point, the rung just above it. `None` if the slice has no objects."""
    clean: float | None = None
    """The same measure without the threat."""
    worst_images: Sequence[str] = ()
    """The keys of those in which the most goes wrong."""
    run: Run | None = None
    trial: Trial | None = None
    """With `run`, what made the row's images, unless they are the clean ones."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Checked:
    planned: Planned
    labels: list[int]
    objects: int
    images: int
    """Those that its figure rests on."""
    findings: list[Finding]

    @property
    def worst(self) -> Finding:
        """It decides, since the requirement must hold under each threat."""

        def room(verdict: Verdict) -> float:
            if verdict.estimate is None or verdict.limit is None:
                return -math.inf
            value = min(verdict.estimate.value, 1e9)
            return min(value - verdict.limit.at_least, verdict.limit.at_most - value)

        return min(self.findings, key=lambda each: (_WORST_FIRST.index(each.verdict.outcome), room(each.verdict)))


@dataclass(frozen=True, kw_only=True, eq=False)
class Evidence:
    clean_row: ScoredRow
    rows: list[ScoredRow]
    """All that were used, the clean one first."""
    checked: list[Checked]

    @property
    def outcome(self) -> Outcome:
        return min((each.worst.verdict.outcome for each in self.checked), key=_WORST_FIRST.index)


def gather(run: Run, victim: Named, plans: Sequence[Planned]) -> Evidence:
    (clean_row,) = scored_rows(run.rows([clean_trial(run, victim)]))
    if not clean_row.is_scored:
        failed = [Finding(verdict=judge(None, each.requirement.limit), row=clean_row) for each in plans]
        checked = [
            Checked(planned=each, labels=[], objects=0, images=0, findings=[own])
            for each, own in zip(plans, failed, strict=True)
        ]
        return Evidence(clean_row=clean_row, rows=[clean_row], checked=checked)
    gatherer = _Gatherer(run, victim, clean_row, plans)
    checked = [gatherer.checked(each) for each in plans]
    for finding in (each.worst for each in checked):
        (finding.run or run).keep_pictures(finding.worst_images, finding.trial)
    return Evidence(clean_row=clean_row, rows=distinct(gatherer.rows), checked=checked)


class _Gatherer:
    """Requirements with the same threat share its row, which has the images and the classes that any of them needs."""

    def __init__(self, run: Run, victim: Named, clean_row: ScoredRow, plans: Sequence[Planned]) -> None:
        self._run = run
        self._victim = victim
        self._clean_row = clean_row
        self._photographs = min(_MOST_PHOTOGRAPHS_EACH, math.ceil(_PHOTOGRAPHS / len(plans)))
        self._part = functools.cache(run.part)
        self._all_matches = functools.lru_cache(16)(_all_matches)
        self._places = {each: self._needed(each) for each in plans}
        askers: dict[Trial, list[Planned]] = {}
        for each in plans:
            for trial in each.trials if self._places[each] else ():
                askers.setdefault(trial, []).append(each)
        self._runs = {trial: self._run_for(own, is_aimed=not trial.is_shared) for trial, own in askers.items()}
        measured = with_figures([row for trial, own in self._runs.items() for row in own.rows([trial])])
        self._row_of = dict(zip(self._runs, measured, strict=True))
        self.rows = [clean_row, *measured]

    def checked(self, planned: Planned) -> Checked:
        places = self._places[planned]
        if not places:
            findings = [Finding(verdict=judge(None, planned.requirement.limit))]
        elif planned.requirement.measure == "breaking_point":
            findings = [self._breaking_point(planned)]
        else:
            findings = [self._finding(planned, trial) for trial in planned.trials] or [self._finding(planned, None)]
        objects = len(self._matches(planned, self._clean_row, places).object_label)
        return Checked(
            planned=planned, labels=self._labels(planned), objects=objects, images=len(places), findings=findings
        )

    def _needed(self, planned: Planned) -> list[int]:
        """The places of the images that its figure rests on. There are none if its slice has no objects."""
        objects = self._matches(planned, self._clean_row, planned.places).objects_per_image()
        if not objects.any():
            return []
        if planned.requirement.measure == "recall":  # The other measures count false detections in every image.
            return np.array(planned.places)[objects > 0].tolist()
        return planned.places

    def _run_for(self, plans: Sequence[Planned], *, is_aimed: bool) -> Run:
        """An attack is stronger if it need not spend its budget on other classes."""
        keys = frozenset(self._clean_row.images.keys[place] for each in plans for place in self._places[each])
        classes = {name for each in plans for name in each.classes}
        is_narrowed = is_aimed and all(each.classes for each in plans)
        return self._part(keys, tuple(sorted(classes)) if is_narrowed else ())

    def _finding(self, planned: Planned, trial: Trial | None) -> Finding:
        own = planned.requirement
        row = self._row_of[trial] if trial else self._clean_row
        if not row.is_scored:
            return Finding(verdict=judge(None, own.limit), row=row)
        places = self._places[planned]
        units = [self._clean_row.images.units[place] for place in places]
        clean = self._matches(planned, self._clean_row, places)
        changed = self._matches(planned, row, places)
        verdict = decide(own, clean, changed, units, row.confidence, doubts_of([self._clean_row, row]))
        return Finding(
            verdict=self._for_all_images(verdict, places),
            row=row,
            clean=value_of(figure_of(own.measure, clean, units, row.confidence)) if trial else None,
            worst_images=self._worst_images(planned, clean, changed, is_clean=trial is None),
            run=self._runs[trial] if trial else None,
            trial=trial,
        )

    def _breaking_point(self, planned: Planned) -> Finding:
        """The search is for all sizes, so a slice of some may need further rungs."""
        places = self._places[planned]
        units = [self._clean_row.images.units[place] for place in places]
        clean = self._matches(planned, self._clean_row, places)
        run = self._run_for([planned], is_aimed=True)
        rows = search(run, [self._victim])[self._victim]
        first = rows[0]

        def trial_at(rung: int) -> Trial:
            protocol = replace(first.protocol, rms=2.0**rung)
            return Trial(victim=self._victim, attack=Named.of(first.attack), protocol=protocol)

        while ladder := Ladder.of(rows):
            attacked = {rung: self._matches(planned, row, places) for rung, row in ladder.rows.items()}
            curve = Curve.measured(clean, attacked, units)
            if (rung := curve.next_rung()) is None:
                break
            rows += scored_rows(run.rows([trial_at(rung)]))
        self.rows += rows
        if ladder is None:
            return Finding(verdict=judge(None, planned.requirement.limit), row=rows[-1])
        verdict = judge(curve.breaking_point(), planned.requirement.limit, doubts_of([self._clean_row, *rows]))
        rms = curve.nearest_measured_rms() or 0
        above = min(rung for rung in ladder.rows if 2.0**rung >= rms)
        return Finding(
            verdict=self._for_all_images(verdict, places),
            row=ladder.rows[above],
            worst_images=self._worst_images(planned, clean, attacked[above], is_clean=False),
            run=run,
            trial=trial_at(above),
        )

    def _matches(self, planned: Planned, row: ScoredRow, places: Sequence[int]) -> Matches:
        """Of the slice, in the run's images at these places."""
        matches, place_of = self._all_matches(row, tuple(sorted(planned.requirement.sizes)))
        matches = matches.of_images([place_of[self._clean_row.images.keys[place]] for place in places])
        return matches.of_classes(self._labels(planned)) if planned.classes else matches

    def _labels(self, planned: Planned) -> list[int]:
        return [self._clean_row.scored_names.index(name) for name in planned.classes]

    def _for_all_images(self, verdict: Verdict, places: Sequence[int]) -> Verdict:
        """Its number of images is that of the slice, and only a share of any further ones would fall into that."""
        if verdict.images_needed is None:
            return verdict
        images = len(self._clean_row.images)
        more = math.ceil(verdict.images_needed * images / len(places)) - images
        return replace(verdict, images_needed=images + roughly(more))

    def _worst_images(self, planned: Planned, clean: Matches, changed: Matches, *, is_clean: bool) -> list[str]:
        before, after = (each.above(self._clean_row.confidence) for each in (clean, changed))
        if planned.requirement.measure in ("precision", "false_alarms"):
            harm = after.false_alarms_per_image().astype(float)
        else:
            missed = after.objects_per_image() - after.hits_per_image()
            # What the threat has cost comes before what is always missed, and a share before a crowd's count.
            lost = missed if is_clean else before.hits_per_image() - after.hits_per_image()
            harm = (missed > 0) * np.maximum(lost, 0.01) / np.sqrt(1 + after.objects_per_image())
        worst = np.argsort(-harm, kind="stable")[: self._photographs]
        places = self._places[planned]
        return [self._clean_row.images.keys[places[each]] for each in worst if harm[each] > 0]


def _all_matches(row: ScoredRow, sizes: tuple[str, ...]) -> tuple[Matches, dict[str, int]]:
    """With the place of each image in them, by its key."""
    matches = RowDetections(row).matches(clean=row.is_clean, sizes=sizes)
    return matches, {key: place for place, key in enumerate(row.images.keys)}
