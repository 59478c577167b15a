"""The report of one run or of several: one HTML page that needs no network, and its tables as files."""

import base64
import functools
from collections.abc import Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from art_od.evaluation.results.combining import Row, grouped
from art_od.report import tables
from art_od.report.breaking import breaking_plots, breaking_table
from art_od.report.clips import each_track_table, tracks_table
from art_od.report.comparisons import answers, classes_table, transfer_table, worst_case_table
from art_od.report.corruptions import corruption_tables
from art_od.report.runs import Run
from art_od.report.scorecards import scorecard_table
from art_od.report.sweeps import sweep_plots
from art_od.report.table import Table, shown


def render(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("art_od.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters.update(shown=shown, base64=lambda data: base64.b64encode(data).decode())
    return environment.get_template(template).render(**values)


class Report:
    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = runs
        self.rows: list[Row] = [{**row, "run": run.name} for run in runs for row in run.results["rows"]]
        cases = [{**case, "run": run.name} for run in runs for case in run.results["worst_cases"]]
        self.points = [{**point, "run": run.name} for run in runs for point in run.results["breaking_points"]]
        self.corruptions = [{**each, "run": run.name} for run in runs for each in run.results["corruptions"]]
        self.cards = [{**card, "run": run.name} for run in runs for card in run.results["scorecards"]]
        self.attacked = [row for row in self.rows if not row["corruption"]]
        """Corruptions have tables of their own, since they give 75 rows for each detector."""
        self.answers = answers(cases, self.rows)

    @functools.cached_property
    def tables(self) -> dict[str, Table]:
        """By the stem of their files."""
        studies = [table for run in self.runs for table in run.study_tables]
        made = {
            "scorecards": scorecard_table(self.cards),
            "breaking-points": breaking_table(self.points),
            "worst-cases": worst_case_table(self.answers),
            **{f"study-{number}": table for number, table in enumerate(studies, 1)},
            **corruption_tables(self.corruptions, self.rows),
            "scores": tables.scores_table(self.attacked),
            "tracks": tracks_table(self.attacked),
            "each-track": each_track_table(self.attacked),
            "deployed": tables.deployed_table(self.attacked),
            "outcomes": tables.outcomes_table(self.attacked),
            "targeted": tables.targeted_table(self.attacked),
            "costs": tables.costs_table(self.attacked),
            "alarms": tables.alarms_table(self.attacked),
            "nms": tables.nms_table(self.attacked),
            "transfer": transfer_table(self.attacked),
            "sizes": tables.sizes_table(self.attacked),
            "classes": classes_table(self.attacked),
        }
        return {name: table for name, table in made.items() if table and (table.rows or self.attacked)}

    def html(self) -> str:
        rungs = {(each["row"], point["run"]) for point in self.points for each in point["curve"]}
        answers = [case for case in self.answers if (case["row"]["id"], case["run"]) not in rungs]
        subjects = grouped(answers, lambda case: [case["victim"], case["run"], case["data_digest"]])
        return render(
            "report.html.j2",
            runs=self.runs,
            rows=self.attacked,
            names=tables.Names(self.rows),
            headlines=[min(cases, key=lambda case: case["control"]) for cases in subjects if not self.cards],
            tables=self.tables,
            remarks=tables.remarks(self.rows),
            upper_bound=tables.UPPER_BOUND,
            breaking_plots=breaking_plots(self.points),
            sweeps=sweep_plots([row for row in self.attacked if (row["id"], row["run"]) not in rungs]),
        )
