"""The figures of one run folder or of several, sorted for their conclusion, charts and tables."""

from collections.abc import Sequence

from art_od.analyses.evaluation.names import Names
from art_od.analyses.evaluation.overviews import most_telling_first
from art_od.analyses.evaluation.ranking import Ranking
from art_od.analyses.folder.measure import FolderFigures
from art_od.core.grouping import grouped


class ReportData:
    def __init__(self, folders: Sequence[FolderFigures]) -> None:
        self.folders = folders
        self.rows = [row for folder in folders for row in folder.rows]
        self.points = [point for folder in folders for point in folder.breaking_points]
        self.corruptions = [means for folder in folders for means in folder.corruptions]
        self.half_sizes = [size for folder in folders for size in folder.half_sizes]
        self.recalls = [own for folder in folders for own in folder.recalls]
        self.searches = [own for folder in folders for own in folder.searches]
        self.scorecards = [card for folder in folders for card in folder.scorecards]
        self.remedies = [finding for folder in folders for finding in folder.remedies]
        self.rungs = {row for folder in folders for row in folder.rungs}
        self.names = Names(self.rows)
        self.attacked = [row for row in self.rows if not row.limits.corruption]
        """Corruptions have tables of their own, since they give 75 rows for each detector."""
        self.chosen = [row for row in self.attacked if row not in self.rungs]
        """The attacked rows that are not just a step of a search."""
        self.worst_cases = most_telling_first([case for folder in folders for case in folder.worst_cases], self.names)
        subjects = grouped(
            (case for case in self.worst_cases if case.row not in self.rungs),
            lambda case: (self.names.victim(case.row), case.row.run, case.row.images.digest),
        )
        self.headlines = [min(cases, key=lambda case: (case.row.control, case.row.is_clean)) for cases in subjects]
        """The worst case that stands for each detector on each set of images."""

    @property
    def rankings(self) -> list[Ranking]:
        """Ask while the stores are open."""
        return [ranking for folder in self.folders for ranking in folder.rankings]
