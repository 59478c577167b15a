"""All figures of a run folder, and of several side by side."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from art_od.analyses.audit.measure import THREATS, Scorecard, scorecards
from art_od.analyses.breaking_point.measure import BreakingPoint, breaking_points, finished_ladders
from art_od.analyses.corruptions.distance import RowsHalfSize, half_sizes
from art_od.analyses.corruptions.measure import CorruptionMeans, corruption_means
from art_od.analyses.evaluation.combining import WorstCase, with_figures, worst_cases
from art_od.analyses.evaluation.measure import ScoredRow
from art_od.analyses.evaluation.ranking import Ranking, attack_rankings, rankings_among
from art_od.analyses.remedies.measure import Finding, findings_by_study
from art_od.analyses.slices.measure import RowRecalls, row_recalls
from art_od.analyses.slices.search import RowSearch, row_searches
from art_od.analyses.studies.measure import StudyRows, stored_studies
from art_od.core.grouping import distinct, grouped
from art_od.results.provenance import Environment
from art_od.results.row import Row, read_rows
from art_od.results.store import RunStore


@dataclass(frozen=True, kw_only=True, eq=False)
class FolderFigures:
    name: str
    """Empty unless it is set beside others."""
    environment: Environment | None
    rows: list[ScoredRow]
    worst_cases: list[WorstCase]
    breaking_points: list[BreakingPoint]
    corruptions: list[CorruptionMeans]
    half_sizes: list[RowsHalfSize]
    recalls: list[RowRecalls]
    searches: list[RowSearch]
    scorecards: list[Scorecard]
    studies: list[StudyRows]
    findings: dict[str, list[Finding]]
    """Of its studies of remedies, by their titles."""

    @classmethod
    def read(cls, store: RunStore, name: str = "") -> "FolderFigures":
        rows = with_figures(read_rows(store, run=name))
        by_id = {row.id: row for row in rows}
        points = breaking_points(finished_ladders(store, by_id))
        corruptions = corruption_means(rows)
        rungs = {row for point in points for row in point.ladder.rows.values()}
        current = [row for row in rows if not row.is_of_earlier_version]
        return cls(
            name=name,
            environment=store.document("environment", "", Environment),
            rows=rows,
            worst_cases=worst_cases(rows),
            breaking_points=points,
            corruptions=corruptions,
            half_sizes=half_sizes(current),
            recalls=row_recalls([row for row in rows if row not in rungs] or rows),
            searches=row_searches(current),
            scorecards=scorecards(store, by_id, points, corruptions, name),
            studies=stored_studies(store, by_id),
            findings=findings_by_study(store, by_id),
        )

    @property
    def remedies(self) -> list[Finding]:
        return [finding for own in self.findings.values() for finding in own]

    @functools.cached_property
    def rungs(self) -> set[Row]:
        """The rows that are steps of a search."""
        return {row for point in self.breaking_points for row in point.ladder.rows.values()}

    @functools.cached_property
    def rankings(self) -> list[Ranking]:
        """A study of remedies ranks in its own way. Ask while the store is open."""
        if self.remedies:
            return []
        found = []
        if self.scorecards:
            for part, threat in THREATS.items():
                parts = [card.parts[part] for card in self.scorecards]
                found += rankings_among(threat, (own.rows for own in parts if own.figure is not None))
            return found
        for family in grouped(self.corruptions, lambda means: means.family):
            kinds = distinct(row.limits.corruption for means in family for row in means.rows)
            threat = str(kinds[0]) if len(kinds) == 1 else f"the {family[0].family} corruptions"
            found += rankings_among(threat, (means.rows for means in family))
        return attack_rankings(row for row in self.rows if row not in self.rungs) + found

    def with_ids(self, row_ids: Iterable[str]) -> list[ScoredRow]:
        by_id = {row.id: row for row in self.rows}
        return [by_id[each] for each in row_ids]


def common_terms(rows: Sequence[Row]) -> dict[str, object]:
    """The terms of the rows' protocols. One in which they differ is `None`."""
    common = {}
    for name in dict.fromkeys(name for row in rows for name in row.terms):
        values = {row.terms.get(name) for row in rows}
        common[name] = values.pop() if len(values) == 1 else None
    return common
