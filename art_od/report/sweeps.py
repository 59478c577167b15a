"""Plots of AP50 against the bound and against the number of queries."""

import io
from collections.abc import Sequence
from typing import Any

from art_od.evaluation.results.combining import Row, grouped
from art_od.report.table import shown
from art_od.report.tables import Names

_AXES = {"epsilon": "L-inf bound (8-bit levels)", "rms": "RMS (8-bit levels)", "queries": "Queries an image"}


def sweep_plots(rows: Sequence[Row]) -> list[tuple[str, bytes]]:
    """A caption and an SVG for each budget that the rows vary, with the same detector, data and kind of threat."""
    names, plots = Names(rows), []
    scored = [row for row in rows if row["adversarial"]["ap50"] is not None]
    for axis, title in _AXES.items():
        for own in grouped(
            scored, lambda row: [names.victim(row), row["data_digest"], row["constraint"], row.get("run")]
        ):
            lines: dict[str, list[Row]] = {}
            for row in sorted((row for row in own if row[axis] is not None), key=lambda row: row[axis]):
                lines.setdefault(names.attack(row, without=["epsilon" if axis == "rms" else axis]), []).append(row)
            if swept := {name: line for name, line in lines.items() if len({row[axis] for row in line}) > 1}:
                subject = [names.victim(own[0]), *names.setting(own[0], without=(*_AXES, "jpeg_quality"))]
                plots.append((f"{', '.join(subject)}: AP50 by {axis}", _plot(swept, axis, title)))
    return plots


def _plot(lines: dict[str, list[Row]], axis: str, title: str) -> bytes:
    axes = new_plot(len(lines))
    drawn = {"clean": axes.axhline(next(iter(lines.values()))[0]["clean"]["ap50"], color="0.5", linestyle=":")}
    for index, (name, line) in enumerate(lines.items()):
        points = [row[axis] for row in line], [row["adversarial"]["ap50"] for row in line]
        (drawn[name],) = axes.plot(
            *points, marker="os^D"[index // 10 % 4], linestyle="--" if line[0]["control"] else "-"
        )
    axes.set(xlabel=title, ylabel="AP50", xticks=sorted({row[axis] for line in lines.values() for row in line}))
    axes.set_ylim(bottom=0)
    return as_svg(axes, drawn)


def new_plot(lines: int) -> Any:
    """Axes, with room for a legend of so many lines."""
    from matplotlib.figure import Figure  # Most runs have no plot, and need not wait for the import.

    axes = Figure(figsize=(5, 3.2 + 0.19 * lines), layout="constrained").subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def as_svg(axes: Any, lines: dict[str, Any]) -> bytes:
    figure = axes.figure
    legend = figure.legend(
        lines.values(), [*map(shown, lines)], loc="outside lower left", frameon=False, fontsize="small"
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()
