"""Tables in the terminal."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import rich.box
import rich.table
from rich.console import Console

from art_od.report.clips import tracks_table
from art_od.report.corruptions import corruption_tables
from art_od.report.table import Table
from art_od.report.tables import (
    UPPER_BOUND,
    alarms_table,
    costs_table,
    deployed_table,
    nms_table,
    remarks,
    scores_table,
    sizes_table,
    targeted_table,
)

if TYPE_CHECKING:
    from art_od.api.running import Result
    from art_od.report.findings import Findings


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


def print_findings(findings: Findings, out: Path) -> None:
    for table in findings.tables:
        print_table(table)
    for line in (*findings.remarks, *findings.notes, f"results.json and report.html are in {out}"):
        _console().print(line, soft_wrap=True)


def print_result(result: Result, tables: list[Table] | None = None) -> None:
    attacked = [row for row in result.requested if not row["corruption"]]
    tables = tables or [make(attacked) for make in (scores_table, sizes_table, costs_table) if attacked]
    extras = [make(attacked) for make in (tracks_table, deployed_table, targeted_table, alarms_table, nms_table)]
    for table in filter(None, [*tables, *extras, *corruption_tables(result.corruptions, result.requested).values()]):
        print_table(table)
    for line in (*remarks(result.requested), UPPER_BOUND, f"results.json and report.html are in {result.out}"):
        _console().print(line, soft_wrap=True)
    for row in result.failed:
        print(f"art-od: {row['attack']} on {row['victim']} failed: {row['error']}", file=sys.stderr)
    if result.failed and result.out and (log := result.out / "run.log").exists():
        print(f"art-od: the tracebacks are in {log}", file=sys.stderr)
