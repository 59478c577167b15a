"""Whether an attack does more towards its own goal than chance does."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from art_od.core.identity import digest
from art_od.metrics.bootstrap import draw_resamples
from art_od.metrics.estimate import Estimate, from_resamples
from art_od.metrics.outcomes import harm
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
    lead: Estimate
    """The difference, paired image by image."""

    @property
    def beats_control(self) -> bool | None:
        return None if self.lead.interval is None else self.lead.interval[0] > 0


def own_goals(rows: Sequence[Row]) -> dict[Row, OwnGoal]:
    """Of each attack that has a control among `rows` to be set against."""
    scored = [row for row in rows if row.is_scored]
    controls = defaultdict(list)
    for row in scored:
        if row.control:
            controls[_conditions(row)].append(row)
    goals = {}
    for row in scored:
        rivals = [] if row.control or row.limits.corruption else controls[_conditions(row)]
        if rivals:
            key = ("own goal", [(each.content_key, each.attack) for each in (row, *rivals)])
            goals[row] = row.store.cached(key, OwnGoal, partial(_against, row, rivals))
    return goals


def _conditions(row: Row) -> str:
    """What an attack shares with its controls. One with a budget of its own has those of the standard bound."""
    protocol = row.protocol
    epsilon = Protocol.epsilon if isinstance(protocol, PaperProtocol) else protocol.epsilon
    bound = (epsilon, protocol.rms, protocol.l2, protocol.jpeg_quality)
    return digest(row.scorer, row.image_set_key, row.source, row.confidence, bound)


def _against(row: Row, controls: list[Row]) -> OwnGoal:
    outcomes = RowDetections(row).outcomes

    def harms(seen: list[Outcome]) -> list[tuple[str, int]]:
        """What `seen` does towards the attack's goals."""
        return [harm(row.outcome, own.before, own.after, aim.goal) for own, aim in zip(seen, outcomes, strict=True)]

    measures, counts = zip(*harms(outcomes), strict=True)
    by_control = {
        each.attack: np.array([count for _, count in harms(RowDetections(each).outcomes)]) for each in controls
    }
    control = max(by_control, key=lambda name: by_control[name].sum())
    leads = counts - by_control[control]
    resamples = draw_resamples(row.images.units, row.seed)
    return OwnGoal(
        measure="targets met" if "targets met" in measures else measures[0],
        attack=float(np.mean(counts)),
        control=control,
        chance=float(by_control[control].mean()),
        lead=from_resamples(np.array([leads.mean(), *resamples @ leads / resamples.sum(1)]), row.images.unit_count),
    )
