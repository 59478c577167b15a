"""Tables and conclusions in the terminal."""

import sys
from collections.abc import Sequence
from pathlib import Path

import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from art_od.report.sentences import Conclusion
from art_od.report.table import Table


def print_table(table: Table) -> None:
    drawn = rich.table.Table(
        title=table.title, title_justify="left", title_style="bold", box=rich.box.SIMPLE_HEAD, collapse_padding=True
    )
    for index, name in enumerate(table.header):
        drawn.add_column(name, justify="left" if index < table.text_columns else "right", overflow="fold")
    for row in table.texts():
        drawn.add_row(*row)
    console = _console()
    console.print(drawn)
    if table.note:
        console.print(table.note, end="\n\n", soft_wrap=True)


def print_ending(remarks: Sequence[str], conclusion: Conclusion, folder: Path) -> None:
    """The remarks, the page's conclusion, and where the page is."""
    console = _console()
    for line in remarks:
        console.print(line, soft_wrap=True)
    if remarks:
        console.line()
    for heading, text in conclusion.paragraphs().items():
        console.print(Text.assemble((f"{heading}: ", "bold"), text), soft_wrap=not console.is_terminal)
    console.print(f"\nThe report is {folder / 'report.html'}", soft_wrap=True)


def _console() -> Console:
    # Names are the user's text, not markup. A pipe has no width to fold the rows into.
    return Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 200)
