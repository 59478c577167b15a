"""The figures of each row, from the store alone. Scores and rates are percentages, and `None` is undefined."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace

from art_od.analyses.evaluation.controls import OwnGoal
from art_od.analyses.evaluation.tracks import Track, track_figures
from art_od.core.classes import is_placeholder
from art_od.core.detections import Detections
from art_od.core.errors import UsageError, one_line
from art_od.metrics import pooled
from art_od.metrics.estimate import Estimate, Figure, estimate, interval_of, rate, value_of
from art_od.metrics.estimate import drop as drop_figure
from art_od.metrics.outcomes import error_rates, fates, fooled
from art_od.metrics.precision import SCORES, Precision, average_precision
from art_od.metrics.robustness import drop
from art_od.results.detections import Outcome, RowDetections
from art_od.results.notices import LITTLE_AP50, Kind, Notice
from art_od.results.row import Row
from art_od.results.store import CLEAN


@dataclass(frozen=True, kw_only=True)
class Scores:
    """Of the clean images, or of the attacked ones."""

    ap50: float | None = None
    ap: float | None = None
    ap_small: float | None = None
    ap_medium: float | None = None
    ap_large: float | None = None
    false_negative_rate: float | None = None
    false_positive_rate: float | None = None
    false_positives_per_image: float | None = None
    image_blind_degree: float | None = None
    instance_blind_degree: float | None = None


@dataclass(frozen=True, kw_only=True)
class PooledScores:
    """Those figures of the clean or the attacked images that have intervals. The last three are at the confidence."""

    ap50: Figure
    recall: Figure
    precision: Figure
    false_alarms: Figure


@dataclass(frozen=True)
class ObjectCounts:
    all: int | None = None
    small: int | None = None
    medium: int | None = None
    large: int | None = None


@dataclass(frozen=True)
class ClassScores:
    ap50: float | None
    ap: float | None


@dataclass(frozen=True, kw_only=True)
class ClassFigures:
    name: str
    objects: int
    clean: ClassScores
    adversarial: ClassScores

    @property
    def ap50_drop(self) -> float | None:
        return drop(self.clean.ap50, self.adversarial.ap50)


@dataclass(frozen=True, kw_only=True)
class Fates:
    """Shares of the objects that were found in the clean images, and the inventions."""

    kept: float | None = None
    vanished: float | None = None
    mislabelled: float | None = None
    displaced: float | None = None
    invented_per_image: float | None = None


@dataclass(frozen=True, kw_only=True)
class RowFigures:
    """The defaults are those of a row without scores."""

    clean: Scores = field(default_factory=Scores)
    adversarial: Scores = field(default_factory=Scores)
    clean_pooled: PooledScores | None = None
    adversarial_pooled: PooledScores | None = None
    objects: ObjectCounts = field(default_factory=ObjectCounts)
    classes: list[ClassFigures] = field(default_factory=list)
    fates: Fates = field(default_factory=Fates)
    fooling: Figure | None = None
    is_targeted: bool = False
    targeted_success_iou30: float | None = None
    targeted_success_iou90: float | None = None
    tracks: list[Track] = field(default_factory=list)
    crowded: int = 0
    """How many images the cap on detections cuts short."""
    lowest_score: float | None = None
    """Of a detector that applies its own threshold."""

    @property
    def drops(self) -> dict[str, float | None]:
        """Of the means over classes, by the names in `SCORES`."""
        return {name: drop(getattr(self.clean, name), getattr(self.adversarial, name)) for name in SCORES}

    @property
    def fooling_ratio(self) -> float | None:
        return value_of(self.fooling)

    @property
    def targeted_success_rate(self) -> float | None:
        return self.fooling_ratio if self.is_targeted else None


@dataclass(frozen=True, kw_only=True, eq=False)
class ScoredRow(Row):
    """A row with its figures. The fields with defaults come from setting it beside other rows."""

    figures: RowFigures
    is_of_earlier_version: bool = False
    beaten_by: Row | None = None
    """A row that does more harm without the victim's gradient than this, the best with it."""
    own_goal: OwnGoal | None = None
    effective_robustness: float | None = None
    relative_robustness: dict[str, float] = field(default_factory=dict)

    def pooled_ap50(self, *, clean: bool = False) -> Figure:
        """The figure by which rows are ranked and judged. The row must have scores."""
        scores = self.figures.clean_pooled if clean else self.figures.adversarial_pooled
        assert scores is not None
        return scores.ap50

    def recall(self, *, clean: bool = False) -> float | None:
        """At the row's confidence, in percent."""
        scores = self.figures.clean_pooled if clean else self.figures.adversarial_pooled
        return value_of(scores.recall) if scores else None

    @property
    def clean_score(self) -> float | None:
        """Its pooled AP50 without the attack."""
        return value_of(self.pooled_ap50(clean=True)) if self.is_scored else None

    @property
    def score(self) -> float | None:
        """The same under the attack."""
        return value_of(self.pooled_ap50()) if self.is_scored else None

    @property
    def drop(self) -> float | None:
        """The percentage of `clean_score` that the attack took."""
        return value_of(self._drop)

    @property
    def drop_interval(self) -> list[float | None] | None:
        return interval_of(self._drop)

    @functools.cached_property
    def _drop(self) -> Estimate | None:
        return estimate(drop_figure(self.pooled_ap50(), self.pooled_ap50(clean=True))) if self.is_scored else None

    @functools.cached_property
    def notices(self) -> list[Notice]:
        found = self.notices_of_facts()
        figures = self.figures
        if self.is_scored and self.clean_score is None and self.images.annotated:
            found.append(Kind.NO_OBJECTS.notice())
        elif self.is_scored and (self.clean_score or 0) < LITTLE_AP50:
            found.append(Kind.FINDS_LITTLE.notice())
        if self.is_of_earlier_version:
            found.append(Kind.EARLIER_VERSION.notice())
        if self.beaten_by:
            rival = self.beaten_by
            found.append(Kind.BEATEN_WITHOUT_GRADIENTS.notice(attack=rival.attack, knowledge=rival.knowledge))
        if figures.crowded:
            cap = self.protocol.max_detections
            found.append(Kind.CAP_CUTS.notice(cap=cap, crowded=figures.crowded, images=len(self.images)))
        if figures.lowest_score is not None:
            found.append(Kind.OWN_THRESHOLD.notice(victim=self.victim, lowest=figures.lowest_score))
        return found

    @property
    def unscored_classes(self) -> list[str]:
        """The detector's classes that the data lacks."""
        if self.classes:
            return []
        pairs = zip(self.class_names, self.class_table, strict=True)
        return [name for name, label in pairs if label < 0 and not is_placeholder(name)]

    @property
    def unknown_classes(self) -> list[str]:
        """The data's classes that the detector lacks."""
        known = set(self.class_table)
        lacking = [name for label, name in enumerate(self.scored_names) if label not in known]
        if self.classes:
            return [name for name in self.classes if name in lacking]
        return [name for name in lacking if not is_placeholder(name)]


def scored_rows(rows: Sequence[Row]) -> list[ScoredRow]:
    """Each row with its figures. One whose detections cannot be scored fails."""
    scorer = _Scorer()
    # Detector by detector, so that each one's clean figures are worked out once.
    scored = {row: scorer.scored(row) for row in sorted(rows, key=lambda row: row.scorer_key)}
    return [scored[row] for row in rows]


class _Scorer:
    """It remembers the last clean scores."""

    def __init__(self) -> None:
        self._clean: dict[str, Precision] = {}

    def scored(self, row: Row) -> ScoredRow:
        figures = RowFigures()
        if row.is_scored:
            try:
                figures = row.store.cached(("figures", row.content_key), RowFigures, lambda: self._figures(row))
            except UsageError as error:
                row = row.failing(one_line(error))
        return ScoredRow(**{each.name: getattr(row, each.name) for each in fields(Row)}, figures=figures)

    def _figures(self, row: Row) -> RowFigures:
        found = RowDetections(row)
        cap = row.protocol.max_detections
        if row.clean_key not in self._clean:
            self._clean = {row.clean_key: average_precision(found.truths, found.clean, cap)}
        clean = self._clean[row.clean_key]
        attacked = average_precision(found.attacked_truths, found.attacked, cap)
        sure_before = [each.above(row.confidence) for each in found.clean]
        sure_after = [each.above(row.confidence) for each in found.attacked]
        is_targeted = any(each.goal for each in found.outcomes)
        return RowFigures(
            clean=_scores(row, clean, sure_before, found.truths),
            adversarial=_scores(row, attacked, sure_after, found.attacked_truths),
            clean_pooled=_pooled_scores(row, found.matches(clean=True)),
            adversarial_pooled=_pooled_scores(row, found.matches(clean=False)),
            objects=ObjectCounts(*(sum(own[size] for own in clean.objects.values()) for size in range(4))),
            classes=_class_figures(row, clean, attacked),
            fates=Fates(**fates(found.as_attacked(sure_before), sure_after, found.attacked_truths)),
            fooling=_success(row, found.outcomes),
            is_targeted=is_targeted,
            targeted_success_iou30=value_of(_success(row, found.outcomes, iou=0.3)) if is_targeted else None,
            targeted_success_iou90=value_of(_success(row, found.outcomes, iou=0.9)) if is_targeted else None,
            tracks=track_figures(found),
            crowded=_crowded(found),
            lowest_score=_lowest_score([*found.clean, *found.attacked]) if row.has_own_threshold else None,
        )


def _scores(row: Row, precision: Precision, confident: list[Detections], truths: list[Detections]) -> Scores:
    classes = sum(not is_placeholder(name) for name in row.classes or row.scored_names)
    return Scores(**precision.scores, **error_rates(confident, truths, classes))


def _pooled_scores(row: Row, matches: pooled.Matches) -> PooledScores:
    units = row.images.units
    confident = matches.above(row.confidence)
    return PooledScores(
        ap50=pooled.pooled_ap50(matches, units),
        recall=pooled.recall(confident, units),
        precision=pooled.precision(confident, units),
        false_alarms=pooled.false_alarms(confident, units),
    )


def _class_figures(row: Row, clean: Precision, attacked: Precision) -> list[ClassFigures]:
    return [
        ClassFigures(
            name=row.scored_names[label],
            objects=clean.objects[label][0],
            clean=ClassScores(**scores),
            adversarial=ClassScores(**attacked.per_class[label]),
        )
        for label, scores in clean.per_class.items()
        if label in attacked.per_class
    ]


def _success(row: Row, outcomes: list[Outcome], iou: float | None = None) -> Figure:
    """The share of the images with something to attack in which the attack met its own goal, at its own IoU or this."""
    results = []
    for before, after, goal in outcomes:
        aim = replace(goal, iou=iou) if goal and iou else goal
        results.append(fooled(row.outcome, before, after, aim))
    return rate([bool(each) for each in results], [each is not None for each in results], row.images.units)


def _crowded(found: RowDetections) -> int:
    row = found.row
    cap = row.protocol.max_detections
    count = 0
    for image, truth in zip(row.images.keys, found.truths, strict=True):
        confident = row.store.score(CLEAN, row.scorer_key, image).above(row.confidence)
        if len(truth.without_crowds()) > cap or len(confident) >= cap:
            count += 1
    return count


def _lowest_score(found: list[Detections]) -> float | None:
    return min((float(each.scores.min()) for each in found if len(each)), default=None)
