"""What a table's cell holds, and how it is shown."""

from collections.abc import Callable, Sequence
from typing import Any

from art_od.core.errors import printable

Cell = str | int | float | None
Ends = Sequence[float | None] | None

_SHARES = ("SSIM", "AUC")


class Figures(str):
    """Text that shows one number or several. In CSV each of its `parts` has a column; the unnamed one is the main."""

    parts: dict[str, float | None]

    @classmethod
    def of(cls, text: str, parts: dict[str, Any]) -> "Figures":
        figures = cls(text)
        figures.parts = parts
        return figures


def shown(cell: Cell, column: str = "") -> str:
    if isinstance(cell, float):
        places = _places(column)
        return f"{round(cell, places) + 0:.{places}f}"  # Adding zero drops the sign of -0.0.
    return "-" if cell is None else printable(" ".join(str(cell).split()))


def _places(column: str) -> int:
    if column in _SHARES:
        return 3
    return 2 if column.startswith("Seconds") else 1


def signed(value: float) -> str:
    return f"{round(value, 1) + 0:+.1f}"


def significant(value: float) -> str:
    return f"{value:.3g}"


def number(value: float | None, form: Callable[[Any], str] = shown, missing: str = "-") -> Figures:
    return Figures.of(missing if value is None else form(value), {"": value})


def between(ends: Ends, form: Callable[[Any], str] = shown) -> Figures:
    low, high = ends or (None, None)
    text = " to ".join("?" if end is None else form(end) for end in ends) if ends else "-"
    return Figures.of(text, {"low": low, "high": high})


def change(
    before: float | None,
    after: float | None,
    form: Callable[[Any], str] = shown,
    sides: tuple[str, str] = ("clean", "attacked"),
) -> Figures:
    text = "-" if before is None and after is None else f"{number(before, form)} → {number(after, form)}"
    return Figures.of(text, dict(zip(sides, (before, after), strict=True)))


def with_interval(figures: Figures, ends: Ends, form: Callable[[Any], str] = shown, ending: str = "") -> Figures:
    interval = between(ends, form)
    text = f"{figures} ({interval})" if ends else figures
    return Figures.of(text + ending, figures.parts | interval.parts)
