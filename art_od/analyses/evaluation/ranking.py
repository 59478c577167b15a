"""Which of several detectors is sturdier under a threat."""

import functools
import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from art_od.analyses.evaluation.combining import conditions, drop_of
from art_od.analyses.evaluation.measure import ScoredRow
from art_od.core.grouping import grouped
from art_od.metrics.estimate import Figure, difference, estimate, kept, mean
from art_od.metrics.verdict import Verdict, exceeds
from art_od.results.notices import Notice
from art_od.results.row import doubts_of

BROKEN = 90
"""The drop, in percent, beyond which too little is left to rank by."""


@dataclass(frozen=True, eq=False)
class Entrant:
    """One detector. Its figures are means over `rows`."""

    rows: Sequence[ScoredRow]
    doubts: Sequence[Notice]

    @functools.cached_property
    def score(self) -> Figure:
        return mean([row.pooled_ap50() for row in self.rows])

    @functools.cached_property
    def kept(self) -> Figure:
        return kept(self.score, self.rows[0].pooled_ap50(clean=True))


@dataclass(frozen=True, eq=False)
class Ranking:
    """Detectors that faced one threat on the same images."""

    threat: str
    """As a sentence names it after "under"."""
    entrants: list[Entrant]
    """The one that keeps the largest share first."""
    lead: Verdict
    """Whether the first is sturdier than the second, paired image by image."""

    @classmethod
    def of(cls, threat: str, entrants: Iterable[Entrant]) -> "Ranking":
        ordered = sorted(entrants, key=lambda each: -each.kept.value)
        first, second, *_ = ordered
        lead = estimate(difference(first.kept, second.kept))
        pairs = math.comb(len(ordered), 2)  # Any two could have come out on top.
        return cls(threat, ordered, exceeds(lead, 0, [*first.doubts, *second.doubts], among=pairs))

    @property
    def rows(self) -> list[ScoredRow]:
        """One for each detector."""
        return [each.rows[0] for each in self.entrants]

    @property
    def are_all_broken(self) -> bool:
        return self.entrants[0].kept.value <= 100 - BROKEN

    @property
    def winner(self) -> Entrant | None:
        return self.entrants[0] if self.lead.passes and not self.are_all_broken else None


def rankings_among(threat: str, candidates: Iterable[Sequence[ScoredRow]]) -> list[Ranking]:
    """Each candidate is the rows of one detector. Only those that faced the same threats and images are ranked."""

    def faced(rows: Sequence[ScoredRow]) -> object:
        return sorted(str([row.attack_version, row.seed, row.labels, conditions(row)]) for row in rows)

    groups = grouped((rows for rows in candidates if rows and rows[0].clean_score), faced)
    return [Ranking.of(threat, (Entrant(own, doubts_of(own)) for own in group)) for group in groups if len(group) > 1]


def attack_rankings(rows: Iterable[ScoredRow]) -> list[Ranking]:
    """One for each budget at which several detectors faced the same attacks, by each detector's worst."""
    direct = [row for row in rows if row.drop is not None and not row.is_transfer and not row.control]
    direct = [row for row in direct if not row.limits.corruption and not row.is_clean]
    faced = {max(own, key=drop_of): own for own in grouped(direct, lambda row: (row.setting, row.seed))}

    def attacks(worst: ScoredRow) -> object:
        return sorted((row.attack, row.attack_version, row.surrogates) for row in faced[worst])

    rankings = []
    for group in grouped(faced, lambda row: (attacks(row), row.seed, row.labels, conditions(row))):
        if len(group) > 1:
            limits = group[0].limits
            threat = limits.threat if limits.queries == 10 else f"{limits.threat} and a budget of {limits.queries}"
            rankings.append(Ranking.of(threat, (Entrant([row], doubts_of(faced[row])) for row in group)))
    return rankings


def most_telling(rankings: Iterable[Ranking]) -> list[Ranking]:
    """For each kind of threat, the one whose drops are nearest to a half."""

    def from_a_half(ranking: Ranking) -> float:
        return abs(statistics.fmean(each.kept.value for each in ranking.entrants) - 50)

    def kind(ranking: Ranking) -> object:
        row = ranking.rows[0]
        return row.run, ranking.threat if row.limits.corruption else row.threat.kind

    return [min(own, key=from_a_half) for own in grouped(rankings, kind)]
