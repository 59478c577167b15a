"""Tables in the terminal."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import rich.box
import rich.table
from rich.console import Console

from art_od.report.table import Table
from art_od.report.tables import UPPER_BOUND, costs_table, remarks, scores_table, sizes_table

if TYPE_CHECKING:
    from art_od.api.running import Result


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


def print_result(result: Result, tables: list[Table] | None = None) -> None:
    for table in tables or [make(result.requested) for make in (scores_table, sizes_table, costs_table)]:
        print_table(table)
    for line in (*remarks(result.requested), UPPER_BOUND, f"results.json and report.html are in {result.out}"):
        _console().print(line, soft_wrap=True)
    for row in result.failed:
        print(f"art-od: {row['attack']} on {row['victim']} failed: {row['error']}", file=sys.stderr)
