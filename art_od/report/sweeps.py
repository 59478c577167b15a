"""Charts of the drop against the bound and against the number of queries."""

from collections.abc import Sequence

from art_od.evaluation.results.combining import Row, grouped
from art_od.report.charts import Line, Picture, line_chart
from art_od.report.tables import Names

_AXES = {
    "epsilon": ("L-inf bound", " (8-bit levels)"),
    "rms": ("RMS", " (8-bit levels)"),
    "queries": ("Queries", " an image"),
}


def sweep_charts(rows: Sequence[Row], most: int) -> list[Picture]:
    """One for each budget that the rows vary, with the same detector, data and kind of threat.

    All have one scale, and an attack has the same line in each.
    """
    names, sweeps = Names(rows), []
    scored = [row for row in rows if row["ap50_drop"] is not None]
    subjects = grouped(scored, lambda row: [names.victim(row), row["data_digest"], row["constraint"], row.get("run")])
    for axis in _AXES:
        for own in subjects:
            lines: dict[str, list[Row]] = {}
            for row in sorted((row for row in own if row[axis] is not None), key=lambda row: row[axis]):
                lines.setdefault(names.attack(row, without=["epsilon" if axis == "rms" else axis]), []).append(row)
            if swept := {name: line for name, line in lines.items() if len({row[axis] for row in line}) > 1}:
                subject = [names.victim(own[0]), *names.setting(own[0], without=(*_AXES, "jpeg_quality"))]
                sweeps.append((", ".join(subject), axis, swept))
    styles = list(dict.fromkeys(name for *_, swept in sweeps for name in swept))
    bottom = min([0, *(min(row["intervals"]["ap50_drop"] or [row["ap50_drop"]]) for row in scored)])
    return [_chart(*sweep, styles, bottom) for sweep in sweeps[:most]]


def _chart(subject: str, axis: str, swept: dict[str, list[Row]], styles: list[str], bottom: float) -> Picture:
    lines = [
        Line(
            name,
            [row[axis] for row in rows],
            [row["ap50_drop"] for row in rows],
            [row["intervals"]["ap50_drop"] for row in rows],
            styles.index(name),
            rows[0]["control"],
        )
        for name, rows in swept.items()
    ]
    (name, unit), ticks = _AXES[axis], sorted({each for line in lines for each in line.x})
    caption, note = f"{subject}: AP50 drop by {name.replace('Queries', 'queries')}", "The bands are 95 % intervals."
    return line_chart(caption, lines, name + unit, "AP50 drop %", note=note, xticks=ticks, ylim=(bottom, 100))
