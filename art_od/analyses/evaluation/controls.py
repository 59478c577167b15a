"""Whether an attack does more towards its own goal than chance does."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from art_od.core.identity import digest
from art_od.metrics.estimate import Estimate, difference, estimate, mean_count
from art_od.metrics.outcomes import harm
from art_od.metrics.verdict import exceeds
from art_od.results.detections import Outcome, RowDetections
from art_od.results.protocol import PaperProtocol, Protocol
from art_od.results.row import Row


@dataclass(frozen=True, kw_only=True)
class OwnGoal:
    measure: str
    """What the attack aims at, such as objects lost."""
    attack: float
    """Its mean for an image."""
    control: str
    """The stronger one."""
    chance: float
    """The same mean under that."""
    lead: Estimate | None
    """The difference, paired image by image."""

    @property
    def beats_control(self) -> bool | None:
        """A doubt only makes an attack look weaker, so none stands in the way of this."""
        if self.lead is None or self.lead.interval is None:
            return None
        return exceeds(self.lead, 0).passes


@dataclass(frozen=True, kw_only=True)
class _Harms:
    """In each image, under an attack and under the stronger of its controls."""

    measure: str
    by_attack: list[int]
    control: str
    by_control: list[int]


def own_goals(rows: Sequence[Row]) -> dict[Row, OwnGoal]:
    """Of each attack that has a control among `rows` to be set against."""
    scored = [row for row in rows if row.is_scored]
    controls = defaultdict(list)
    for row in scored:
        if row.control and not row.is_clean:
            controls[_conditions(row)].append(row)
    goals = {}
    for row in scored:
        rivals = [] if row.control or row.limits.corruption else controls[_conditions(row)]
        if rivals:
            key = ("own goal", [(each.content_key, each.attack) for each in (row, *rivals)])
            goals[row] = _own_goal(row, row.store.cached(key, _Harms, partial(_harms, row, rivals)))
    return goals


def _conditions(row: Row) -> str:
    """What an attack shares with its controls. One with a budget of its own has those of the standard bound."""
    protocol = row.protocol
    epsilon = Protocol.epsilon if isinstance(protocol, PaperProtocol) else protocol.epsilon
    bound = (epsilon, protocol.rms, protocol.l2, protocol.jpeg_quality)
    return digest(row.scorer, row.image_set_key, row.source, row.confidence, bound)


def _own_goal(row: Row, harms: _Harms) -> OwnGoal:
    units = row.images.units
    return OwnGoal(
        measure=harms.measure,
        attack=statistics.fmean(harms.by_attack),
        control=harms.control,
        chance=statistics.fmean(harms.by_control),
        lead=estimate(difference(mean_count(harms.by_attack, units), mean_count(harms.by_control, units))),
    )


def _harms(row: Row, controls: list[Row]) -> _Harms:
    outcomes = RowDetections(row).outcomes

    def harms(seen: list[Outcome]) -> list[tuple[str, int]]:
        """What `seen` does towards the attack's goals."""
        return [harm(row.outcome, own.before, own.after, aim.goal) for own, aim in zip(seen, outcomes, strict=True)]

    measures, counts = zip(*harms(outcomes), strict=True)
    by_control = {each.attack: [count for _, count in harms(RowDetections(each).outcomes)] for each in controls}
    control = max(by_control, key=lambda name: sum(by_control[name]))
    return _Harms(
        measure="targets met" if "targets met" in measures else measures[0],
        by_attack=list(counts),
        control=control,
        by_control=by_control[control],
    )
