"""Breaking points as a ranking and a plot."""

from collections.abc import Sequence
from typing import Any

from art_od.report.sweeps import as_svg, new_plot
from art_od.report.table import Cell, Table
from art_od.report.tables import short_names

Point = dict[str, Any]
MEANING = "The breaking point is the RMS change, in 8-bit levels, at which auto takes half of the clean AP50."


def breaking_table(points: Sequence[Point]) -> Table | None:
    rows: list[list[Cell]] = [
        [
            _name(point, point, points),
            ", ".join(_name(other, point, points) for other in point["against"] if other["real"] and other["ratio"] > 1)
            or None,
            _figure(point),
            _interval(point),
            point["psnr"],
            point["clean_ap50"],
            point["images"],
        ]
        for point in points
    ]
    header = ["Victim", "Really sturdier than", "Breaking point", "95 % interval", "PSNR", "Clean AP50", "Images"]
    title = "Breaking points" + " (model-labelled references)" * any(each["labels"] != "annotations" for each in points)
    note = f"{MEANING} Higher is sturdier. A difference is real where its interval, paired image by image, says so."
    return Table(title, header, rows, text_columns=2, note=note) if rows else None


def breaking_plots(points: Sequence[Point]) -> list[tuple[str, bytes]]:
    if not (drawn := [point for point in points if point["clean_ap50"]]):
        return []
    axes = new_plot(len(drawn))
    lines = {"half": axes.axhline(50, color="0.5", linestyle=":")}
    for point in drawn:
        curve = ([each[key] for each in point["curve"]] for key in ("rms", "ap50_drop"))
        (line,) = axes.plot(*curve, marker="o")
        lines[_name(point, point, points)] = line
        if all(point["interval"] or [None]):
            axes.plot(point["interval"], [50, 50], color=line.get_color(), linewidth=6, alpha=0.4)
    rungs = sorted({each["rms"] for point in drawn for each in point["curve"]})
    axes.set_xscale("log", base=2)
    axes.set_xticks(rungs, [f"{rms:g}" if rms >= 1 else f"1/{1 / rms:g}" for rms in rungs])
    axes.set(xlabel="RMS (8-bit levels)", ylabel="AP50 drop %", ylim=(0, 102))
    return [("AP50 drop by RMS, with each breaking point's interval", as_svg(axes, lines))]


def _name(named: Point, point: Point, points: Sequence[Point]) -> str:
    """Of `named`, a victim that was measured as `point` was. Data and classes are added where the points differ."""
    name = " + ".join([short_names({each["victim"] for each in points})[named["victim"]], *named["defences"]])
    varying = [key for key in ("data", "classes", "run") if len({repr(each.get(key)) for each in points}) > 1]
    extras = [
        point[key] if isinstance(point[key], str) else ", ".join(point[key] or ["all classes"]) for key in varying
    ]
    return ", ".join([name, *extras * (named is point)])


def _figure(point: Point) -> str:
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
