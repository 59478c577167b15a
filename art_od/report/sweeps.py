"""Plots of AP50 against the bound and against the number of queries."""

import io
from collections.abc import Sequence

from art_od.evaluation.results.combining import Row, grouped
from art_od.report.table import shown
from art_od.report.tables import Names

_AXES = {"epsilon": "L-inf bound (8-bit levels)", "queries": "Queries an image"}


def sweep_plots(rows: Sequence[Row]) -> list[tuple[str, bytes]]:
    """A caption and an SVG for each budget that the rows vary, with the same detector, data and kind of threat."""
    names, plots = Names(rows), []
    scored = [row for row in rows if row["adversarial"]["ap50"] is not None]
    for axis, title in _AXES.items():
        for own in grouped(
            scored, lambda row: [names.victim(row), row["data_digest"], row["constraint"], row.get("run")]
        ):
            lines: dict[str, list[Row]] = {}
            for row in sorted(own, key=lambda row: row[axis]):
                lines.setdefault(names.attack(row, without=[axis]), []).append(row)
            if swept := {name: line for name, line in lines.items() if len({row[axis] for row in line}) > 1}:
                subject = [names.victim(own[0]), *names.setting(own[0], without=(*_AXES, "jpeg_quality"))]
                plots.append((f"{', '.join(subject)}: AP50 by {axis}", _plot(swept, axis, title)))
    return plots


def _plot(lines: dict[str, list[Row]], axis: str, title: str) -> bytes:
    from matplotlib.figure import Figure  # Most runs have no sweep, and need not wait for the import.

    figure = Figure(figsize=(5, 3.2 + 0.19 * len(lines)), layout="constrained")
    axes = figure.subplots()
    handles = [axes.axhline(next(iter(lines.values()))[0]["clean"]["ap50"], color="0.5", linestyle=":")]
    for index, line in enumerate(lines.values()):
        points = [row[axis] for row in line], [row["adversarial"]["ap50"] for row in line]
        handles += axes.plot(*points, marker="os^D"[index // 10 % 4], linestyle="--" if line[0]["control"] else "-")
    axes.set(xlabel=title, ylabel="AP50", xticks=sorted({row[axis] for line in lines.values() for row in line}))
    axes.set_ylim(bottom=0)
    axes.spines[["top", "right"]].set_visible(False)
    legend = figure.legend(
        handles, ["clean", *map(shown, lines)], loc="outside lower left", frameon=False, fontsize="small"
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()
