"""Charts, each as SVG for the page and as PDF to take away."""

import io
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from art_od.report.cells import Ends, shown

MOST_BARS = 12
_WIDTH = 5.4  # Inches. At this width the text can still be read on a phone.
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


def bar_chart(caption: str, panels: Sequence[Panel], note: str = "") -> Picture | None:
    panels = [panel for panel in panels if panel.bars]
    if not panels:
        return None
    counts = [min(len(panel.bars), MOST_BARS) for panel in panels]
    figure = _figure(sum(0.42 * count + 0.75 for count in counts))
    figure.get_layout_engine().set(h_pad=0.12)
    for panel, axes in zip(panels, figure.subplots(len(panels), squeeze=False, height_ratios=counts).flat, strict=True):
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
    for place, bar in enumerate(bars):
        look = {"color": "0.7", "hatch": "///"} if bar.is_baseline else {"color": "#56b4e9", "hatch": ""}
        axes.barh(place, bar.value, 0.34, **look)
        if bar.interval:
            ends = [edge if end is None else end for end, edge in zip(bar.interval, (left, right), strict=True)]
            axes.plot(ends, [place] * 2, color="0.1", marker="|", clip_on=False)
        text = f"{_fitted(bar.label, 58)}: {panel.form(bar.value)}"
        axes.text(left, place - 0.24, text, va="bottom", fontsize=9.5, parse_math=False, in_layout=False)
    axes.set(xlim=(left, right), ylim=(len(bars) - 0.6, -0.75), yticks=[], xlabel=panel.axis, axisbelow=True)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.grid(axis="x", color="0.9")


def line_chart(
    caption: str, lines: Sequence[Line], x: str, y: str, *, note: str = "", log_ticks: bool = False, **limits: Any
) -> Picture:
    """A line with `intervals` has a marker at each point. `limits` are matplotlib's, such as `ylim`."""
    figure = _figure(3.2 + 0.2 * len(lines))
    axes = figure.subplots()
    drawn = []
    for index, line in enumerate(lines):
        style = index if line.style is None else line.style
        colour = _COLOURS[style % len(_COLOURS)]
        marker = _MARKERS[style % len(_MARKERS)] if line.intervals else None
        dashes = "-" if marker else _DASHES[style % len(_DASHES)]
        if line.is_control:
            dashes = ":"
        drawn += axes.plot(line.x, line.y, color=colour, marker=marker, linestyle=dashes, clip_on=False)
        if line.intervals:
            low, high = zip(*(ends or (math.nan, math.nan) for ends in line.intervals), strict=True)
            axes.fill_between(line.x, low, high, color=colour, alpha=0.15, linewidth=0)
    if log_ticks:
        ticks = sorted({each for line in lines for each in line.x})
        axes.set_xscale("log", base=2)
        axes.set_xticks(ticks, [f"{each:g}" if each >= 1 else f"1/{1 / each:g}" for each in ticks])
    axes.set(xlabel=x, ylabel=y, **limits)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="0.9")
    legend = figure.legend(drawn, [_fitted(line.label, 60) for line in lines], loc="outside lower left", frameon=False)
    for text in legend.get_texts():
        text.set(parse_math=False, fontsize=9)
    return _saved(figure, caption, note)


def curves_chart(caption: str, curves: Mapping[str, Any], x: str, y: str) -> Picture:
    lines = [Line(name, curve.x, curve.y) for name, curve in curves.items()]
    return line_chart(caption, lines, x, y, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))


def _fitted(label: str, width: int) -> str:
    """A long label without its middle, since labels differ at their ends as often as at their starts."""
    label = shown(label)
    return label if len(label) <= width else f"{label[: width // 2]}…{label[1 - width // 2 :]}"


def _figure(height: float) -> Any:
    from matplotlib.figure import Figure  # A run without a folder draws nothing, and need not wait for the import.

    return Figure(figsize=(_WIDTH, height), layout="constrained")


def _saved(figure: Any, caption: str, note: str) -> Picture:
    from matplotlib import rc_context

    svg = io.BytesIO()
    pdf = io.BytesIO()
    # The browser sets the SVG's text, and has glyphs that matplotlib's font lacks.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "art-od"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(svg, format="svg", metadata={"Date": None})
        figure.set_layout_engine("none")
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Picture(caption, "image/svg+xml", svg.getvalue(), pdf.getvalue(), note)
