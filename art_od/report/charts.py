"""Charts, each as SVG for the page and as PDF to take away."""

import io
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from art_od.report.cells import Ends, shown

MOST_BARS = 12
_WIDTH = 5.4  # Inches. At this width the text can still be read on a phone.
_TOP = 0.12
_RIGHT = 0.25
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#b8860b", "#56b4e9", "#444444")
_MARKERS = "os^DvPX*"
_DASHES = ("-", "--", "-.")


@dataclass(frozen=True)
class Picture:
    caption: str
    media_type: str
    data: bytes
    pdf: bytes | None = None
    """A chart has one."""
    note: str = ""


@dataclass(frozen=True)
class Bar:
    label: str
    value: float
    interval: Ends = None
    is_baseline: bool = False


@dataclass(frozen=True)
class Panel:
    axis: str
    bars: Sequence[Bar]
    top: float | None = 100
    form: Callable[[Any], str] = shown


@dataclass(frozen=True)
class Line:
    label: str
    x: Sequence[float]
    y: Sequence[float]
    intervals: Sequence[Ends] = ()
    style: int | None = None
    """Lines of one style have the same colour and marker in every chart."""
    is_control: bool = False


@dataclass(frozen=True)
class Plot:
    axis: str
    lines: Sequence[Line]
    limits: Mapping[str, Any] = field(default_factory=dict)
    """Matplotlib's, such as `ylim`."""


def bar_chart(caption: str, panels: Sequence[Panel], note: str = "") -> Picture | None:
    panels = [panel for panel in panels if panel.bars]
    if not panels:
        return None
    counts = [min(len(panel.bars), MOST_BARS) for panel in panels]
    figure, stack = _stacked([0.42 * count + 0.15 for count in counts], left=0.2, gap=0.6, bottom=0.5)
    for panel, axes in zip(panels, stack, strict=True):
        _draw_bars(axes, panel)
    notes = [note]
    if any(bar.interval for panel in panels for bar in panel.bars):
        notes.append("The lines are 95 % intervals.")
    if any(len(panel.bars) > MOST_BARS for panel in panels):
        notes.append(f"Only the first {MOST_BARS} are drawn.")
    return _saved(figure, caption, " ".join(notes).strip())


def _draw_bars(axes: Any, panel: Panel) -> None:
    bars = panel.bars[:MOST_BARS]
    values = [each for bar in bars for each in (bar.value, *(bar.interval or ())) if each is not None]
    left = min(0, *values)
    right = max(panel.top or 0, *values) or 1
    if panel.top is None and any(bar.interval and bar.interval[1] is None for bar in bars):
        right *= 1.25  # Or an open interval would seem to end with its bar.
    for place, bar in enumerate(bars):
        look = {"color": "0.7", "hatch": "///"} if bar.is_baseline else {"color": "#56b4e9", "hatch": ""}
        axes.barh(place, bar.value, 0.34, **look)
        if bar.interval:
            ends = [edge if end is None else end for end, edge in zip(bar.interval, (left, right), strict=True)]
            axes.plot(ends, [place] * 2, color="0.1")
            for at, end, arrow in zip(ends, bar.interval, "<>", strict=True):
                axes.plot(at, place, color="0.1", marker=arrow if end is None else "|", clip_on=False)
        text = f"{_fitted(bar.label, 58)}: {panel.form(bar.value)}"
        axes.text(left, place - 0.24, text, va="bottom", fontsize=9.5, parse_math=False)
    axes.set(xlim=(left, right), ylim=(len(bars) - 0.6, -0.75), yticks=[], xlabel=panel.axis, axisbelow=True)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.grid(axis="x", color="0.9")


def line_chart(caption: str, plots: Sequence[Plot], x: str, *, note: str = "", log_ticks: bool = False) -> Picture:
    """The plots stand above each other, and have the same lines. One with `intervals` has a marker at each point."""
    labels = [_fitted(line.label, 60) for line in plots[0].lines]
    heights = [2.6] if len(plots) == 1 else [1.9] * len(plots)
    figure, stack = _stacked(heights, left=0.75, gap=0.4, bottom=0.65 + 0.21 * len(labels))
    for plot, axes in zip(plots, stack, strict=True):
        drawn = [_draw_line(axes, line, index) for index, line in enumerate(plot.lines)]
        if log_ticks:
            ticks = sorted({each for line in plot.lines for each in line.x})
            axes.set_xscale("log", base=2)
            axes.set_xticks(ticks, [f"{each:g}" if each >= 1 else f"1/{1 / each:g}" for each in ticks])
        axes.set(ylabel=plot.axis, **plot.limits)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="0.9")
    stack[-1].set_xlabel(x)
    for text in figure.legend(drawn, labels, loc="lower left", frameon=False, fontsize=9).get_texts():
        text.set(parse_math=False)
    return _saved(figure, caption, note)


def _draw_line(axes: Any, line: Line, index: int) -> Any:
    style = index if line.style is None else line.style
    colour = _COLOURS[style % len(_COLOURS)]
    marker = _MARKERS[style % len(_MARKERS)] if line.intervals else None
    dashes = "-" if marker else _DASHES[style % len(_DASHES)]
    if line.is_control:
        dashes = ":"
    if any(line.intervals):
        low, high = zip(*(ends or (math.nan, math.nan) for ends in line.intervals), strict=True)
        axes.fill_between(line.x, low, high, color=colour, alpha=0.15, linewidth=0)
    return axes.plot(line.x, line.y, color=colour, marker=marker, linestyle=dashes, clip_on=False)[0]


def curves_chart(caption: str, curves: Mapping[str, Any], x: str, y: str) -> Picture:
    lines = [Line(name, curve.x, curve.y) for name, curve in curves.items()]
    return line_chart(caption, [Plot(y, lines, {"xlim": (-0.02, 1.02), "ylim": (-0.02, 1.02)})], x)


def _fitted(label: str, width: int) -> str:
    """A long label without its middle, since labels differ at their ends as often as at their starts."""
    label = shown(label)
    return label if len(label) <= width else f"{label[: width // 2]}…{label[1 - width // 2 :]}"


def _stacked(heights: Sequence[float], *, left: float, gap: float, bottom: float) -> tuple[Any, list[Any]]:
    """A figure with axes of these heights, in inches. Matplotlib's own layout would take longer than the drawing."""
    from matplotlib.figure import Figure  # A run without a folder draws nothing, and need not wait for the import.

    whole = _TOP + sum(heights) + gap * (len(heights) - 1) + bottom
    figure = Figure(figsize=(_WIDTH, whole))
    stack = []
    top = whole - _TOP
    for height in heights:
        width = _WIDTH - left - _RIGHT
        stack.append(figure.add_axes((left / _WIDTH, (top - height) / whole, width / _WIDTH, height / whole)))
        top -= height + gap
    return figure, stack


def _saved(figure: Any, caption: str, note: str) -> Picture:
    from matplotlib import rc_context

    svg = io.BytesIO()
    pdf = io.BytesIO()
    # The browser sets the SVG's text, and has glyphs that matplotlib's font lacks.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "art-od"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(svg, format="svg", metadata={"Date": None})
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Picture(caption, "image/svg+xml", svg.getvalue(), pdf.getvalue(), note)
