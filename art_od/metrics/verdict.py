"""Every decision of the package: `judge` for one estimate, and `gate` for all that changed between two models."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from art_od.metrics.estimate import Estimate

CHANCE = 0.05

Outcome = Literal["pass", "fail", "inconclusive"]
EXIT_STATUS: dict[Outcome, int] = {"pass": 0, "fail": 1, "inconclusive": 3}
Reason = Literal[
    "shown",  # A bound is on the right side of the limit, or for a failure on the wrong side.
    "identical",  # The predictions are the same, so the figure is exact.
    "real_loss",  # The gate's failure: the loss is more than chance, and its figure is beyond the margin.
    "missing",  # There is no estimate.
    "doubted",  # A row has a doubt.
    "no_interval",  # The figure rests on one image or clip.
    "too_few_images",  # The bounds lie on both sides of the limit.
]


@dataclass(frozen=True)
class Limit:
    """The values that pass: `Limit(at_least=60)`, `Limit(at_most=0.5)`, or both for a tie.

    With `strict` the ends do not pass, so `Limit(at_least=0, strict=True)` asks for a gain.
    """

    at_least: float = -math.inf
    at_most: float = math.inf
    strict: bool = False

    def holds(self, low: float, high: float) -> bool:
        """Whether all values from `low` to `high` pass."""
        return not self._is_too_low(low) and not self._is_too_high(high)

    def excludes(self, low: float, high: float) -> bool:
        """Whether no value from `low` to `high` passes."""
        return self._is_too_low(high) or self._is_too_high(low)

    def _is_too_low(self, value: float) -> bool:
        return value < self.at_least or (self.strict and value == self.at_least != -math.inf)

    def _is_too_high(self, value: float) -> bool:
        return value > self.at_most or (self.strict and value == self.at_most != math.inf)


@dataclass(frozen=True)
class Verdict:
    """A decision, the kind of its reason, and the facts on which it rests."""

    outcome: Outcome
    reason: Reason
    estimate: Estimate | None = None
    limit: Limit | None = None
    bounds: tuple[float, float] | None = None
    """The one-sided bounds that were used."""
    doubts: tuple[object, ...] = ()
    images_needed: int | None = None
    """About how many images in all would decide, if the figure stayed as it is. `None` where more would not help."""

    @property
    def passes(self) -> bool:
        return self.outcome == "pass"


@dataclass(frozen=True)
class Change:
    """The new model's figure less the old one's, and the limit that its margin sets. For a ratio, `unchanged` is 1."""

    estimate: Estimate | None
    limit: Limit
    doubts: Sequence[object] = ()
    unchanged: float = 0
    at_stake: float = 0
    """What would be lost if the new model failed in every image."""


@dataclass(frozen=True)
class Gate:
    """The gate's verdict, which is that of the change that decided it, and each change's own, in the order given."""

    verdict: Verdict
    whole: list[Verdict]
    classes: list[Verdict]


def judge(estimate: Estimate | None, limit: Limit, doubts: Sequence[object] = (), chance: float = CHANCE) -> Verdict:
    """Pass or fail only where a one-sided bound shows it. What is missing or doubted never passes, but it may fail.

    Halve `chance` where the direction was chosen after seeing the figure, as in naming the sturdier of two models.
    """
    if estimate is None:
        return Verdict("inconclusive", "missing", limit=limit, doubts=tuple(doubts))
    bounds = estimate.bounds(chance)
    verdict = Verdict("inconclusive", "too_few_images", estimate, limit, bounds, tuple(doubts))
    shown: Reason = "identical" if estimate.is_exact else "shown"
    if limit.excludes(*bounds):
        return replace(verdict, outcome="fail", reason=shown)
    if doubts:
        return replace(verdict, reason="doubted")
    if estimate.interval is None:
        return replace(verdict, reason="no_interval")
    if limit.holds(*bounds):
        return replace(verdict, outcome="pass", reason=shown)
    return replace(verdict, images_needed=_images_needed(estimate, bounds, limit))


def exceeds(
    estimate: Estimate | None, value: float, doubts: Sequence[object] = (), *, among: int = 1, is_reversed: bool = False
) -> Verdict:
    """Whether the 95 % interval lies above `value`, which is what "sturdier", "helps" and "better" mean.

    The interval is widened if this is one `among` several tries. Where less is better, the direction `is_reversed`.
    """
    limit = Limit(at_most=value, strict=True) if is_reversed else Limit(at_least=value, strict=True)
    return judge(estimate, limit, doubts, CHANCE / 2 / among)


def gate(whole: Sequence[Change], classes: Sequence[Change] = ()) -> Gate:
    """Decide whether a new model is worse than an old one, from the figures of the `whole` set and of its `classes`.

    It fails if any loss is real and beyond its margin. The chance of taking noise for a real loss is shared among all
    the changes, by Bonferroni's rule. Otherwise it passes if `judge` passes every figure of the whole set; that needs
    no sharing, since one figure in doubt is enough to stop it. A class can only fail the gate.
    """
    chance = CHANCE / 2 if classes else CHANCE
    of_whole = [_judge_change(each, chance / max(1, _uncertain(whole))) for each in whole]
    class_chance = chance / _testable(classes, chance)
    of_classes = [_judge_change(each, class_chance if _can_show(each, class_chance) else None) for each in classes]
    failed = [each for each in (*of_whole, *of_classes) if each.outcome == "fail"]
    return Gate(failed[0] if failed else _weakest(of_whole), of_whole, of_classes)


def _judge_change(change: Change, chance: float | None) -> Verdict:
    """`chance` is that of calling a loss real when it is not; with `None`, it cannot be called real."""
    estimate = change.estimate
    verdict = judge(estimate, change.limit, change.doubts)
    if verdict.reason == "shown" and verdict.passes:
        return _allowing_for_unseen_failures(verdict, change)
    if estimate is None or estimate.interval is None or change.limit.holds(estimate.value, estimate.value):
        return verdict
    verdict = replace(verdict, outcome="inconclusive", reason="doubted" if change.doubts else "too_few_images")
    if chance is None:
        return replace(verdict, images_needed=None)
    bounds = estimate.bounds(chance)
    no_change = Limit(change.unchanged, change.unchanged)
    if no_change.excludes(*bounds):
        return replace(verdict, outcome="fail", reason="real_loss", bounds=bounds, images_needed=None)
    return replace(verdict, bounds=bounds, images_needed=_images_needed(estimate, bounds, no_change))


def _allowing_for_unseen_failures(passed: Verdict, change: Change) -> Verdict:
    """A near copy has narrow bounds even if it is blind in one image of ten, so long as the sample lacks such an image.

    So a pass also needs enough images to have met one, if they were common enough to use up the margin.
    """
    estimate = passed.estimate
    assert estimate is not None
    room = estimate.value - change.limit.at_least
    if room >= change.at_stake:
        return passed
    units_needed = math.log(CHANCE) / math.log1p(-room / change.at_stake)
    if estimate.units >= units_needed:
        return passed
    images_needed = math.ceil(units_needed * estimate.images / estimate.units)
    return replace(passed, outcome="inconclusive", reason="too_few_images", images_needed=images_needed)


def _uncertain(changes: Sequence[Change]) -> int:
    """How many could show a loss by chance."""
    return sum(each.estimate is not None and not each.estimate.is_exact for each in changes)


def _can_show(change: Change, chance: float) -> bool:
    """Two equally good models differ the same way in all of `n` units with a chance of `2**-n`."""
    return change.estimate is not None and not change.estimate.is_exact and 0.5**change.estimate.units <= chance


def _testable(changes: Sequence[Change], chance: float) -> int:
    """Among how many the chance is shared. By Tarone's rule, those too small to show anything do not count."""
    count = 1
    while sum(_can_show(each, chance / count) for each in changes) > count:
        count += 1
    return count


def _weakest(verdicts: Sequence[Verdict]) -> Verdict:
    """The one that stands for all, of which none failed."""
    if not verdicts:
        return Verdict("inconclusive", "missing")
    undecided = [each for each in verdicts if each.outcome != "pass"]
    if not undecided:
        return next((each for each in verdicts if each.reason == "shown"), verdicts[0])
    for each in undecided:
        if each.reason != "too_few_images":
            return each
    # The first figure to fail decides the gate, whereas a pass waits for the last.
    failing = [each for each in undecided if _is_beyond_limit(each)]
    if failing:
        return min(failing, key=lambda each: each.images_needed or math.inf)
    return max(undecided, key=lambda each: each.images_needed or math.inf)


def _is_beyond_limit(verdict: Verdict) -> bool:
    assert verdict.estimate and verdict.limit
    return verdict.limit.excludes(verdict.estimate.value, verdict.estimate.value)


def _images_needed(estimate: Estimate, bounds: tuple[float, float], limit: Limit) -> int | None:
    """The number at which the bounds clear the limit, if their reach falls with its square root; in two digits."""
    factor = 1.0
    for end in (limit.at_least, limit.at_most):
        if math.isfinite(end) and bounds[0] <= end <= bounds[1]:
            if end == estimate.value:
                return None
            bound = bounds[0] if end < estimate.value else bounds[1]
            factor = max(factor, ((bound - estimate.value) / (end - estimate.value)) ** 2)
    if not math.isfinite(factor) or math.isinf(estimate.value):
        return None
    return roughly(max(estimate.images + 1, math.ceil(estimate.images * factor)))


def roughly(count: int) -> int:
    """Rounded up to two digits."""
    step = 10 ** max(0, len(str(count)) - 2)
    return math.ceil(count / step) * step
