"""The report of one run or of several: its tables, and its page."""

import functools
from collections.abc import Sequence

from art_od.report import sources, tables
from art_od.report.breaking import breaking_curves, breaking_table
from art_od.report.charts import Picture
from art_od.report.clips import each_track_table, tracks_table
from art_od.report.comparisons import class_tables, transfer_table, worst_case_table
from art_od.report.conclusions import runs as conclusions
from art_od.report.corruptions import corruption_tables
from art_od.report.gathered import Gathered
from art_od.report.page import Fold, Page, Part, Section, folded
from art_od.report.runs import Run
from art_od.report.scorecards import scorecard_table
from art_od.report.shots import LEGEND
from art_od.report.sweeps import sweep_charts
from art_od.report.table import Table

_LEADING = ("scorecards", "breaking-points", "study-", "corruptions")
_SHORT, _MOST_SWEEPS, _LISTED_ROWS = 12, 24, 6
_CLIP = "The first frames, clean on the left and attacked on the right"


class Report:
    def __init__(self, runs: Sequence[Run]) -> None:
        self.figures = Gathered(runs)

    @functools.cached_property
    def tables(self) -> dict[str, Table]:
        """By the stem of their files."""
        figures, rows = self.figures, self.figures.attacked
        studies = [table for run in figures.runs for table in run.study_tables]
        made = {
            "scorecards": scorecard_table(figures.cards),
            **{f"study-{number}": table for number, table in enumerate(studies, 1)},
            "breaking-points": breaking_table(figures.points),
            "worst-cases": worst_case_table(figures.answers),
            **corruption_tables(figures.corruptions, figures.rows),
            "scores": tables.scores_table(rows),
            "tracks": tracks_table(rows),
            "each-track": each_track_table(rows),
            "deployed": tables.deployed_table(rows),
            "outcomes": tables.outcomes_table(rows),
            "targeted": tables.targeted_table(rows),
            "costs": tables.costs_table(rows),
            "alarms": tables.alarms_table(rows),
            "nms": tables.nms_table(rows),
            "transfer": transfer_table(rows),
            "sizes": tables.sizes_table(rows),
        }
        return {name: table for name, table in made.items() if table and (table.rows or rows)}

    def html(self) -> str:
        figures = self.figures
        title, conclusion = conclusions.opening(figures)
        names = ([row[key] for row in figures.rows] for key in ("victim", "data", "created"))
        sections = [
            Section("Results", self._results()),
            Section("Curves", self._curves()),
            Section("Pictures", self._pictures()),
            Section("Sizes and classes", [*folded(self.tables.get("sizes")), *self._classes()]),
            Section("Remarks", _first(tables.remarks(figures.rows, figures.points), _SHORT, "remarks")),
            Section("What was measured", sources.of_runs(figures)),
        ]
        chart = conclusions.chart(figures)
        return Page(
            title=title, subject=sources.subject(*names), conclusion=conclusion, chart=chart, sections=sections
        ).html()

    def _results(self) -> list[Part]:
        """The tables that answer the run's question are open, and the others folded."""
        own = {name: each for name, each in self.tables.items() if each.rows and name != "sizes"}
        leading = [name for name in own if name.startswith(_LEADING)][: 1 if self.figures.cards else 4]
        if not leading:
            leading = [
                name for name in ("scores", "tracks", "deployed") if name in own and len(own[name].rows) <= _SHORT
            ]
        leading = leading or [*{"worst-cases"} & own.keys()]
        parts: list[Part] = [
            own[name] if len(own[name].rows) <= 4 * _SHORT else Fold(own[name].title, [own[name]]) for name in leading
        ]
        return parts + [fold for name, table in own.items() if name not in leading for fold in folded(table)]

    def _curves(self) -> list[Part]:
        charts: list[Part] = [*breaking_curves(self.figures.points), *sweep_charts(self.figures.chosen, _MOST_SWEEPS)]
        return _first(charts, 4, "charts")

    def _pictures(self) -> list[Part]:
        rows = {(row["id"], row["run"]): row for row in self.figures.rows}
        folds: list[Part] = []
        for run in self.figures.runs:
            for slot, shots in run.shots.items():
                name = ", ".join(map(str, self.figures.names.both(rows[slot, run.name])))
                clips = (
                    [Picture(_CLIP, "image/webp", run.clips[slot], note="It is compressed, and only for looking at.")]
                    if slot in run.clips
                    else []
                )
                if shots:
                    folds.append(
                        Fold(
                            f"{name}: {shots[0].summary}",
                            [shots[0], *clips, *_first(shots[1:], 0, "images")],
                            is_open=not folds,
                        )
                    )
        intro = f"These are the images that each row hurt most, with the counts of the worst. {LEGEND}"
        return [intro, *_first(folds, _LISTED_ROWS, "rows")] if folds else []

    def _classes(self) -> list[Part]:
        order = {(slot, run.name): place for run in self.figures.runs for place, slot in enumerate(run.shots)}
        rows = sorted(
            (row for row in self.figures.attacked if row["per_class"]), key=lambda row: order[row["id"], row["run"]]
        )
        shown = class_tables(rows, self.figures.names)
        rest = f"`art-od report` writes the classes of all {len(rows)} rows to tables/classes.csv."
        folds = [fold for table in shown for fold in folded(table)]
        return [*_first(folds, 2, "lists of classes"), *[rest] * (len(shown) < len(rows))]


def _first(parts: Sequence[Part], count: int, noun: str) -> list[Part]:
    """So many, and the others in a fold."""
    return [*parts[:count], *[Fold(f"More {noun} ({len(parts) - count})", parts[count:])] * (len(parts) > count)]
