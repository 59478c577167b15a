"""A table of plain text, and the formats that it is written in. Users' text stays text in each."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from art_od.core.files import write_atomically
from art_od.report import latex
from art_od.report.cells import Cell, Figures, shown

T = TypeVar("T")


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[Cell]]
    text_columns: int = 1
    """How many columns on the left hold names. The rest hold figures."""
    note: str = ""
    shaded: int = 0
    """How many columns after the names form a heat map."""
    further: Mapping[str, Sequence[Cell]] = field(default_factory=dict)
    """Columns that only the CSV has, since it has no note."""

    @classmethod
    def of(
        cls,
        title: str,
        items: Iterable[T],
        columns: Mapping[str, Callable[[T], Cell]],
        *,
        text_columns: int = 1,
        note: str = "",
    ) -> "Table":
        """A line for each of `items`. `columns` has, by heading, the function that gives an item's cell."""
        rows = [[cell(item) for cell in columns.values()] for item in items]
        return cls(title, list(columns), rows, text_columns, note)

    def texts(self) -> list[list[str]]:
        return [[shown(cell, name) for cell, name in zip(row, self.header, strict=True)] for row in self.rows]

    def to_csv(self) -> str:
        """Each number has a column of its own, and its full precision."""
        columns: list[list[Cell]] = []
        for name, *cells in zip(self.header, *self.rows, strict=True):
            parts = [cell.parts if isinstance(cell, Figures) else {"": cell} for cell in cells]
            for part in dict.fromkeys(part for own in parts if own != {"": None} for part in own) or [""]:
                columns.append([f"{name}, {part}" if part else name, *(own.get(part) for own in parts)])
        columns += [[name, *cells] for name, cells in self.further.items()]
        buffer = io.StringIO()
        csv.writer(buffer).writerows(map(_not_a_formula, line) for line in zip(*columns, strict=True))
        return buffer.getvalue()

    def to_spreadsheet(self) -> bytes:
        return self.to_csv().encode("utf-8-sig", "backslashreplace")  # The mark makes Excel read it as UTF-8.

    def to_markdown(self) -> str:
        rule = ["---" if index < self.text_columns else "--:" for index in range(len(self.header))]
        header, *rows = ([markdown(text) for text in row] for row in (self.header, *self.texts()))
        lines = "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
        return "\n\n".join(filter(None, [f"## {markdown(self.title)}", lines, markdown(self.note)])) + "\n"

    def to_latex(self, *, standalone: bool = False) -> str:
        write = latex.document if standalone else latex.fragment
        return write(f"{self.title}. {self.note}".strip(), [self.header, *self.texts()], self.text_columns)

    def write(self, folder: Path, stem: str) -> None:
        """As CSV, Markdown and LaTeX."""
        write_atomically(folder / f"{stem}.csv", self.to_spreadsheet())
        write_atomically(folder / f"{stem}.md", self.to_markdown())
        write_atomically(folder / f"{stem}.tex", self.to_latex())


def _not_a_formula(cell: Cell) -> Cell:
    """Spreadsheets run text that starts like a formula, unless an apostrophe comes first."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", shown(text))
