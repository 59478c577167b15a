"""Breaking points as a ranking and a plot."""

from collections.abc import Sequence
from typing import Any

from art_od.report.cells import Cell, Figures
from art_od.report.charts import Line, Picture, line_chart
from art_od.report.table import Table
from art_od.report.tables import labelling, short_names

Point = dict[str, Any]
MEANING = "The breaking point is the RMS change, in 8-bit levels, at which auto takes half of the clean AP50."


def breaking_table(points: Sequence[Point]) -> Table | None:
    rows: list[list[Cell]] = [
        [
            name_of(point, point, points),
            ", ".join(
                name_of(other, point, points) for other in point["against"] if other["real"] and other["ratio"] > 1
            )
            or None,
            Figures.of(figure_of(point), {"": point["rms"]}),
            Figures.of(
                _interval(point) or "-", dict(zip(("low", "high"), point["interval"] or (None, None), strict=True))
            ),
            point["psnr"],
            point["clean_ap50"],
            point["images"],
        ]
        for point in points
    ]
    header = ["Victim", "Really sturdier than", "Breaking point", "95 % interval", "PSNR", "Clean AP50", "Images"]
    title = "Breaking points" + labelling(points)
    note = f"{MEANING} Higher is sturdier. A difference is real where its interval, paired image by image, says so."
    return Table(title, header, rows, text_columns=2, note=note) if rows else None


def breaking_curves(points: Sequence[Point]) -> list[Picture]:
    lines = [
        Line(
            name_of(point, point, points),
            [each["rms"] for each in point["curve"]],
            [each["ap50_drop"] for each in point["curve"]],
            [None] * len(point["curve"]),
        )
        for point in points
        if point["clean_ap50"]
    ]
    if not lines:
        return []
    note, limits = "Each line crosses 50 % at its breaking point.", {"ylim": (0, 100), "yticks": range(0, 101, 25)}
    return [
        line_chart("AP50 drop by RMS", lines, "RMS (8-bit levels)", "AP50 drop %", note=note, log_ticks=True, **limits)
    ]


def name_of(named: Point, point: Point, points: Sequence[Point]) -> str:
    """Of `named`, a victim that was measured as `point` was. Data and classes are added where the points differ."""
    name = " + ".join([short_names({each["victim"] for each in points})[named["victim"]], *named["defences"]])
    varying = [key for key in ("data", "classes", "run") if len({repr(each.get(key)) for each in points}) > 1]
    extras = [
        point[key] if isinstance(point[key], str) else ", ".join(point[key] or ["all classes"]) for key in varying
    ]
    return ", ".join([name, *extras * (named is point)])


def figure_of(point: Point) -> str:
    if point["off_ladder"]:
        return _beyond(point, point["off_ladder"])
    return f"{point['rms']:.3g}" if point["rms"] else "none: it finds nothing"


def _interval(point: Point) -> str | None:
    if not point["interval"] or (point["off_ladder"] and not any(point["interval"])):
        return None
    ends = zip(point["interval"], ("below", "above"), strict=True)
    return " to ".join(f"{rms:.3g}" if rms else _beyond(point, side) for rms, side in ends)


def _beyond(point: Point, side: str) -> str:
    return f"{side} {point['curve'][0 if side == 'below' else -1]['rms']:.3g}"
