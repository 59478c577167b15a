"""The figures of one run or of several, gathered for their conclusions, charts and tables."""

from collections.abc import Sequence
from typing import Any

from art_od.evaluation.results.breaking import rungs_of
from art_od.evaluation.results.combining import grouped
from art_od.report.comparisons import answers
from art_od.report.runs import Run
from art_od.report.tables import Names


class Gathered:
    """Each entry of `results.json` gets the name of its `run`."""

    def __init__(self, runs: Sequence[Run]) -> None:
        def of(key: str) -> list[dict[str, Any]]:
            return [{**each, "run": run.name} for run in runs for each in run.results[key]]

        self.runs, self.rows, self.points = runs, of("rows"), of("breaking_points")
        self.corruptions, self.cards, self.remedies = of("corruptions"), of("scorecards"), of("remedies")
        self.names = Names(self.rows)
        self.attacked = [row for row in self.rows if not row["corruption"]]
        """Corruptions have tables of their own, since they give 75 rows for each detector."""
        self.answers = answers(of("worst_cases"), self.rows)
        rungs = {(slot, run.name) for run in runs for slot in rungs_of(run.results["breaking_points"])}
        self.chosen = [row for row in self.attacked if (row["id"], row["run"]) not in rungs]
        """The rows that are not just a step of a search."""
        cases = [case for case in self.answers if (case["row"]["id"], case["run"]) not in rungs]
        subjects = grouped(cases, lambda case: [case["victim"], case["run"], case["data_digest"]])
        self.headlines = [min(own, key=lambda case: case["control"]) for own in subjects]
        """The worst case that stands for each detector on each set of images."""
