"""From the matches of a slice to a requirement's verdict."""

from collections.abc import Sequence

from art_od.analyses.verification.requirements import Requirement
from art_od.metrics import pooled
from art_od.metrics.estimate import Figure, Units, cautious, estimate, kept
from art_od.metrics.verdict import Verdict, judge

_AT_THE_CONFIDENCE = {"recall": pooled.recall, "precision": pooled.precision, "false_alarms": pooled.false_alarms}


def figure_of(measure: str, matches: pooled.Matches, units: Units, confidence: float) -> Figure:
    if measure == "pooled_ap50":
        return pooled.pooled_ap50(matches, units)
    return _AT_THE_CONFIDENCE[measure](matches.above(confidence), units)


def decide(
    requirement: Requirement,
    clean: pooled.Matches,
    changed: pooled.Matches,
    units: Units,
    confidence: float,
    doubts: Sequence[object] = (),
) -> Verdict:
    """`changed` are the matches under the threat, or the clean ones again. Both are of the same images."""
    figure = figure_of(requirement.measure, changed, units, confidence)
    if requirement.keeps is None:
        figure = cautious(figure)
    else:
        figure = cautious(kept(figure, figure_of(requirement.measure, clean, units, confidence)), seldom_above=100)
    return judge(estimate(figure), requirement.limit, doubts)
