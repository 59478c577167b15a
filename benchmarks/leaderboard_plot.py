"""The leaderboard's plot of clean accuracy against the breaking point."""

from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

_CLOSE = 1  # Points of AP50 within which two names would touch, so that one goes to the left.


def write_plot(entries: list[dict[str, Any]], path: Path) -> None:
    """For entries on the same images. One whose breaking point lies off the ladder is left out."""
    figure = Figure(figsize=(6.4, 4.4), layout="constrained")
    axes = figure.subplots()
    for entry in entries:
        point = entry["breaking_point"]
        if point["figure"] is None:
            continue
        place = point["figure"], entry["clean_pooled_ap50"]
        ends = [end or point["figure"] for end in point["interval"] or ()]
        axes.plot(ends, [place[1]] * len(ends), color="0.45", marker="|")
        axes.plot(*place, color="#0072b2", marker="o")
        neighbours = [each for each in entries if abs(each["clean_pooled_ap50"] - place[1]) < _CLOSE]
        is_crowded = any((each["breaking_point"]["figure"] or 0) > place[0] for each in neighbours)
        end, gap, side = (min, -6, "right") if is_crowded else (max, 6, "left")
        anchor = end([place[0], *ends]), place[1]
        style: dict[str, Any] = {"textcoords": "offset points", "ha": side, "va": "center", "parse_math": False}
        axes.annotate(entry["victim"], anchor, (gap, 0), **style)
    axes.margins(0.18, 0.08)
    axes.set(xlabel="Breaking point, as RMS in 8-bit levels, with its 95 % interval", ylabel="Clean pooled AP50")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="0.92")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "art-od"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
