"""Tables and conclusions in the terminal."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from art_od.report.clips import tracks_table
from art_od.report.corruptions import corruption_tables
from art_od.report.table import Table
from art_od.report.tables import alarms_table, deployed_table, nms_table, remarks, scores_table, targeted_table

if TYPE_CHECKING:
    from art_od.api.running import Result
    from art_od.report.findings import Findings
    from art_od.report.page import Conclusion


def _console() -> Console:
    # Names are the user's text, not markup. A pipe has no width to fold the rows into.
    return Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 200)


def print_table(table: Table) -> None:
    drawn = rich.table.Table(
        title=table.title, title_justify="left", title_style="bold", box=rich.box.SIMPLE_HEAD, collapse_padding=True
    )
    for index, name in enumerate(table.header):
        drawn.add_column(name, justify="left" if index < table.text_columns else "right", overflow="fold")
    for row in table.texts():
        drawn.add_row(*row)
    _console().print(drawn)
    if table.note:
        _console().print(table.note, end="\n\n", soft_wrap=True)


def print_ending(remarks: list[str], conclusion: Conclusion, folder: Path) -> None:
    console = _console()
    for line in remarks:
        console.print(line, soft_wrap=True)
    console.line(bool(remarks))
    for heading, text in conclusion.paragraphs().items():
        console.print(Text.assemble((f"{heading}: ", "bold"), text), soft_wrap=not console.is_terminal)
    console.print(f"\nThe report is {folder / 'report.html'}", soft_wrap=True)


def print_findings(findings: Findings, out: Path) -> None:
    from art_od.report.findings import conclusion_and_rest

    for table in findings.tables[:1]:
        print_table(table)
    conclusion, rest = conclusion_and_rest(findings)
    print_ending(rest, conclusion, out)


def print_result(result: Result, tables: list[Table] | None = None) -> None:
    from art_od.api.reporting import conclusion_of

    assert result.out
    attacked = [row for row in result.requested if not row["corruption"]]
    tables = tables or [scores_table(attacked)] * bool(attacked)
    extras = [make(attacked) for make in (tracks_table, deployed_table, targeted_table, alarms_table, nms_table)]
    corrupted = {} if result.scorecards else corruption_tables(result.corruptions, result.requested)
    for table in filter(None, [*tables, *extras, *corrupted.values()]):
        print_table(table)
    for row in result.failed:
        print(f"art-od: {row['attack']} on {row['victim']} failed: {row['error']}", file=sys.stderr)
    if result.failed and (log := result.out / "run.log").exists():
        print(f"art-od: the tracebacks are in {log}", file=sys.stderr)
    print_ending(remarks(result.requested, result.breaking_points), conclusion_of(result.out, vars(result)), result.out)
