"""A table of plain text, and the formats that it is written in. Users' text stays text in each."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass

from art_od.core.errors import printable

Cell = str | int | float | None

_SHARES = ("SSIM", "AUC", "Patch AP", "Patch AP50", "Patch AR", "Patch AR50")
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "→": r"$\rightarrow$",
    "‡": r"\ddag{}",
    **{character: f"{{{character}}}" for character in "[]*"},  # These would be read as options of the `\\` before them.
    **{character: f"\\{character}" for character in "&%$#_{}"},
}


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

    def texts(self) -> list[list[str]]:
        return [[shown(cell, name) for cell, name in zip(row, self.header, strict=True)] for row in self.rows]

    def to_csv(self) -> str:
        """Figures keep their full precision."""
        buffer = io.StringIO()
        lines: list[Sequence[Cell]] = [self.header, *self.rows]
        csv.writer(buffer).writerows(map(_not_a_formula, line) for line in lines)
        return buffer.getvalue()

    def to_markdown(self) -> str:
        rule = ["---" if index < self.text_columns else "--:" for index in range(len(self.header))]
        header, *rows = ([markdown(text) for text in row] for row in (self.header, *self.texts()))
        lines = "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
        return "\n\n".join(filter(None, [f"## {markdown(self.title)}", lines, markdown(self.note)])) + "\n"

    def to_latex(self) -> str:
        columns = ("l" * self.text_columns).ljust(len(self.header), "r")
        header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in (self.header, *self.texts()))
        caption = _latex(f"{self.title}. {self.note}".strip())
        lines = [r"\begin{table}", rf"\caption{{{caption}}}", rf"\begin{{tabular}}{{{columns}}}", r"\hline", header]
        return "\n".join([*lines, r"\hline", *rows, r"\hline", r"\end{tabular}", r"\end{table}", ""])


def shown(cell: Cell, column: str = "") -> str:
    if isinstance(cell, float):
        places = 3 if column in _SHARES else 2 if column.startswith("Seconds") else 1
        return f"{round(cell, places) + 0:.{places}f}"  # Adding zero drops the sign of -0.0.
    return "-" if cell is None else printable(" ".join(str(cell).split()))


def _not_a_formula(cell: Cell) -> Cell:
    """Spreadsheets run text that starts like a formula, unless an apostrophe comes first."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", shown(text))


def _latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in shown(text))
