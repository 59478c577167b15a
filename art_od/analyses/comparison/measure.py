"""What changed between two runs, figure by figure, and whether the new model passes the gate."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from art_od.analyses.breaking_point.measure import Ladder
from art_od.analyses.comparison.losses import Losses, losses_of
from art_od.analyses.comparison.objects import ObjectChange, changed_objects
from art_od.analyses.comparison.pairing import Pair, Pairing
from art_od.analyses.comparison.slices import PairRecalls, pair_recalls
from art_od.analyses.slices.measure import Slice
from art_od.core.errors import UsageError
from art_od.core.grouping import distinct, grouped
from art_od.metrics import pooled
from art_od.metrics.estimate import Estimate, Figure, difference, estimate, mean, value_of
from art_od.metrics.ladder import Curve
from art_od.metrics.verdict import Change, Limit, Verdict, exceeds, gate
from art_od.results.notices import Notice

Measure = Literal["pooled_ap50", "recall", "precision", "false_alarms", "breaking_point"]
Condition = Literal["clean", "attacked", "corrupted"]
Direction = Literal["worse", "better", "same", "chance", "doubted"]
_Figures = dict[tuple[Measure, int | None], Figure]
"""By measure and label; `None` stands for all classes."""


@dataclass(frozen=True)
class Margins:
    """How much may be lost."""

    points: float = 0
    """Of pooled AP50, recall and precision; and as many false alarms for each 100 objects."""
    breaking_point: float = 0
    """In percent of the old one."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Difference:
    measure: Measure
    condition: Condition
    pair: Pair
    """The first of those that it rests on."""
    old: float | None
    new: float | None
    change: Estimate | None
    """New less old, or for a breaking point new over old."""
    doubts: Sequence[Notice]
    class_name: str | None = None
    classes: Sequence["Difference"] = ()
    """The same figure for each class."""
    slice: Slice | None = None
    slices: Sequence["Difference"] = ()
    """The same recall for each size and tag."""
    recalls: Sequence[PairRecalls] = field(default=(), repr=False)
    """Of every slice, under each threat that a recall rests on."""
    objects: Sequence[ObjectChange] = field(default=(), repr=False)

    @property
    def is_whole(self) -> bool:
        return self.class_name is None and self.slice is None

    @property
    def can_only_fail(self) -> bool:
        """Such a figure may rest on a few objects however many images there are, so a pass does not wait for it."""
        return not self.is_whole or (self.measure == "precision" and self.condition != "clean")

    def within(self, margins: Margins) -> Change:
        if self.measure == "breaking_point":
            return Change(self.change, Limit(at_least=1 - margins.breaking_point / 100), self.doubts, unchanged=1)
        if self.measure == "false_alarms":
            objects_an_image = self.change.objects / self.change.images if self.change else 0
            return Change(self.change, Limit(at_most=margins.points / 100 * max(1, objects_an_image)), self.doubts)
        return Change(self.change, Limit(at_least=-margins.points), self.doubts, at_stake=self.old or 0)


@dataclass(frozen=True, eq=False)
class Judged:
    difference: Difference
    direction: Direction
    verdict: Verdict | None
    """`None` without a gate, and for a figure that can only fail and has not."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Decision:
    pairing: Pairing
    margins: Margins | None
    verdict: Verdict | None
    judged: list[Judged]
    """The worst first. A class, size or tag is listed only if it really fell."""
    losses: Losses
    """Under the condition of the worst figure."""


def decide(pairing: Pairing, margins: Margins | None, confidence: float | None, tags: Path | None = None) -> Decision:
    """Without `margins` there is no gate. `confidence` takes the place of the runs' own, and `tags` add to theirs."""
    whole = _differences(pairing, confidence, tags)
    if not any(each.change for each in whole):
        raise UsageError("the runs cannot be compared: their images have no objects to find")
    everything = [*whole, *(own for each in whole for own in (*each.classes, *each.slices))]
    _, at_no_margin = _gated(everything, Margins(), gaps=0)
    verdict, verdicts = _gated(everything, margins, gaps=len(pairing.gaps)) if margins else (None, {})
    judged = []
    for each in everything:
        is_worse = at_no_margin[each].outcome == "fail"
        own = verdicts.get(each)
        if own and each.can_only_fail and own.outcome != "fail":
            own = None
        if each.is_whole or is_worse:
            judged.append(Judged(each, "worse" if is_worse else _direction(each, len(whole)), own))
    judged.sort(key=_worst_first)
    worst = next(each.difference for each in judged if each.difference.measure != "breaking_point")
    pair = worst.pair
    thresholds = _thresholds([pair], confidence) or (pair.old.confidence, pair.new.confidence)
    losses = losses_of(pair, thresholds, clean=worst.condition == "clean")
    return Decision(pairing=pairing, margins=margins, verdict=verdict, judged=judged, losses=losses)


def _gated(differences: list[Difference], margins: Margins, *, gaps: int) -> tuple[Verdict, dict[Difference, Verdict]]:
    deciding = [each for each in differences if not each.can_only_fail]
    others = [each for each in differences if each.can_only_fail]
    missing = [Change(None, Limit())] * gaps
    found = gate([*missing, *(each.within(margins) for each in deciding)], [each.within(margins) for each in others])
    return found.verdict, dict(zip([*deciding, *others], [*found.whole[gaps:], *found.classes], strict=True))


def _direction(own: Difference, among: int) -> Direction:
    """Of a figure that is not really worse."""
    if own.doubts:
        return "doubted"
    if own.change and own.change.is_exact:
        return "same"
    unchanged = own.within(Margins()).unchanged
    gain = exceeds(own.change, unchanged, among=among, is_reversed=own.measure == "false_alarms")
    return "better" if gain.passes else "chance"


def _worst_first(each: Judged) -> tuple[int, bool, bool, float]:
    own = each.difference
    outcome = each.verdict.outcome if each.verdict else "pass"
    gain = (own.new or 0) - (own.old or 0)
    if own.measure == "false_alarms":
        gain = -gain
    return ["fail", "inconclusive", "pass"].index(outcome), each.direction != "worse", not own.is_whole, gain


def _differences(pairing: Pairing, confidence: float | None, tags: Path | None) -> list[Difference]:
    def subject(pair: Pair) -> list[object]:
        return [(row.victim, row.defences, row.classes, row.data, row.scorer) for row in (pair.old, pair.new)]

    found = []
    for pairs in grouped(pairing.all_pairs, subject):
        thresholds = _thresholds(pairs, confidence)
        if tags and not thresholds:
            raise UsageError("--tags breaks recall down, which needs --confidence")
        clean = _compared([max(pairs, key=lambda pair: len(pair.images))], "clean", thresholds, tags)
        # Equal predictions under a threat may be chance, as when nothing is left. With equal clean ones they are not.
        is_same = all(each.change.is_exact for each in clean if each.change)
        found += clean
        rows = [pair for pair in pairs if pair in pairing.pairs]
        for pair in rows:
            if not pair.family:
                found += _compared([pair], "attacked", thresholds, tags, may_be_same=is_same)
        # Each family has its own mean, or COCO-C's fifteen kinds would hide a loss under the camera's five.
        corrupted = (pair for pair in rows if pair.family)
        for family in grouped(corrupted, lambda pair: (pair.family, pair.images)):
            found += _compared(family, "corrupted", thresholds, tags, may_be_same=is_same)
    return found + [_of_searches(*search) for search in pairing.searches]


def _thresholds(pairs: Sequence[Pair], confidence: float | None) -> tuple[float, float] | None:
    """The old and the new deployed threshold. One that only one run was given holds for both."""
    if confidence is not None:
        return confidence, confidence
    given = []
    for rows in ([pair.old for pair in pairs], [pair.new for pair in pairs]):
        latest = max((row for row in rows if row.confidence_given), key=lambda row: row.last_asked or "", default=None)
        if latest:
            given.append(latest.confidence)
    return (given[0], given[-1]) if given else None


def _compared(
    pairs: list[Pair],
    condition: Condition,
    thresholds: tuple[float, float] | None,
    tags: Path | None,
    *,
    may_be_same: bool = True,
) -> list[Difference]:
    """Each figure of the whole, as a mean over `pairs`, which have the same images."""
    first = pairs[0]
    old_threshold, new_threshold = thresholds or (None, None)
    is_same = may_be_same
    old_figures = []
    new_figures = []
    for pair in pairs:
        old = pair.matches(pair.old, clean=condition == "clean")
        new = pair.matches(pair.new, clean=condition == "clean")
        is_same = is_same and old.has_same_predictions(new)
        old_figures.append(_figures(old, first.units, old_threshold))
        new_figures.append(_figures(new, first.units, new_threshold))
    doubts = distinct(doubt for pair in pairs for doubt in pair.doubts)

    def compared(measure: Measure, label: int | None) -> Difference:
        own = between(measure, *([each[measure, label] for each in side] for side in (old_figures, new_figures)))
        return replace(own, class_name=None if label is None else first.old.scored_names[label])

    def between(measure: Measure, old: list[Figure], new: list[Figure]) -> Difference:
        before = mean(old)
        after = mean(new)
        is_exact = is_same and (measure == "pooled_ap50" or old_threshold == new_threshold)
        return Difference(
            measure=measure,
            condition=condition,
            pair=first,
            old=value_of(before),
            new=value_of(after),
            change=estimate(difference(after, before), identical=is_exact and value_of(before) is not None),
            doubts=doubts,
        )

    keys = [key for key in old_figures[0] if all(key in each for each in (*old_figures, *new_figures))]
    found = []
    for measure in distinct(measure for measure, _ in keys):
        classes = [compared(measure, label) for own, label in keys if own == measure and label is not None]
        whole = replace(compared(measure, None), classes=classes)
        if measure == "pooled_ap50" and condition != "corrupted" and first.old.images.annotated:
            whole = replace(whole, objects=changed_objects(first, old, new, clean=condition == "clean"))
        if measure == "recall" and thresholds:
            recalls = [pair_recalls(pair, thresholds, tags, clean=condition == "clean") for pair in pairs]
            slices = [
                replace(
                    between(measure, [own.old[each] for own in recalls], [own.new[each] for own in recalls]), slice=each
                )
                for each in _gated_slices(recalls, old_figures[0][measure, None].objects)
            ]
            whole = replace(whole, slices=slices, recalls=recalls)
        # Without detections there is no precision. Recall and false alarms then tell what changed.
        if whole.change or measure != "precision":
            found.append(whole)
    return found


def _gated_slices(recalls: Sequence[PairRecalls], objects: int) -> list[Slice]:
    """The sizes and tags that all have, unless one holds all the `objects`."""
    first = recalls[0]
    shared = [each for each in first.slices if all(each in own.old and each in own.new for own in recalls)]
    return [each for each in shared if each.kind != "class" and first.old[each].objects < objects]


def _figures(matches: pooled.Matches, units: list[int], threshold: float | None) -> _Figures:
    found: _Figures = {}
    for label in (None, *matches.labels()):
        own = matches if label is None else matches.of_classes([label])
        found["pooled_ap50", label] = pooled.pooled_ap50(own, units)
        if threshold is not None:
            found["recall", label] = pooled.recall(own.above(threshold), units)
    if threshold is not None:
        found["precision", None] = pooled.precision(matches.above(threshold), units)
        found["false_alarms", None] = pooled.false_alarms(matches.above(threshold), units)
    return found


def _of_searches(pair: Pair, old: Ladder, new: Ladder) -> Difference:
    clean = [pair.matches(ladder.first, clean=True) for ladder in (old, new)]
    attacked = [{rung: pair.matches(row, clean=False) for rung, row in each.rows.items()} for each in (old, new)]
    before, after = (Curve.measured(*own, pair.units) for own in zip(clean, attacked, strict=True))
    shared = [(matches, attacked[1][rung]) for rung, matches in attacked[0].items() if rung in attacked[1]]
    is_same = bool(shared) and all(first.has_same_predictions(second) for first, second in (clean, *shared))
    ratio = after.ratio_to(before, identical=is_same)
    return Difference(
        measure="breaking_point",
        condition="attacked",
        pair=pair,
        old=before.nearest_measured_rms(),
        new=after.nearest_measured_rms(),
        change=ratio,
        doubts=distinct([*pair.doubts, *new.doubts_beside(old, ratio)]),
    )
