"""Charts: a bar for the drop under each attack, and a line for each sweep of the bound or of the queries."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from art_od.analyses.evaluation.combining import WorstCase, drop_of, score_of
from art_od.analyses.evaluation.measure import ScoredRow
from art_od.analyses.evaluation.names import Names
from art_od.analyses.evaluation.ranking import Ranking
from art_od.core.grouping import distinct, grouped, varies
from art_od.metrics.estimate import estimate, interval_of
from art_od.report.charts import MOST_BARS, Bar, Line, Panel, Picture, Plot, line_chart


class _Axis(NamedTuple):
    limit: str
    """The field of a row's `limits`."""
    term: str
    """What `Names` calls it."""
    name: str
    label: str

    def of(self, row: ScoredRow) -> float:
        return getattr(row.limits, self.limit)


class _Sweep(NamedTuple):
    subject: str
    axis: _Axis
    lines: dict[str, list[ScoredRow]]


_LOWEST_DRAWN = -100  # The interval of a drop on a few images can reach much further.
_AXES = (
    _Axis("epsilon", "epsilon", "L-inf bound", "L-inf bound (8-bit levels)"),
    _Axis("rms", "epsilon", "RMS", "RMS (8-bit levels)"),
    _Axis("queries", "queries", "queries", "Queries an image"),
)


def drop_panel(headlines: Sequence[WorstCase], rows: Sequence[ScoredRow], rankings: Sequence[Ranking]) -> Panel:
    """The rows at the budgets that the conclusion speaks of."""
    told = [case.row for case in headlines]
    told += [row for ranking in rankings if not ranking.are_all_broken for row in ranking.rows]
    settings = {(row.setting, row.run) for row in told}
    shown = [row for row in rows if (row.setting, row.run) in settings and row.drop is not None]
    if len(shown) > MOST_BARS and len(settings) > 1:
        shown = [row for row in shown if row in told] or shown
    names = Names(shown)
    shown.sort(key=drop_of, reverse=True)
    has_several_victims = varies(shown, lambda row: (row.scorer, row.run))
    if has_several_victims:
        shown.sort(key=lambda row: row.limits.epsilon or 0, reverse=True)
    bars = []
    for row in shown:
        label = f"{names.victim(row)}, {names.attack(row)}" if has_several_victims else names.attack(row)
        bars.append(Bar(label, drop_of(row), row.drop_interval, row.control))
    return Panel("Pooled AP50 drop %", bars)


def sweep_charts(rows: Sequence[ScoredRow], most: int) -> list[Picture]:
    """One for each budget that the rows vary, with the same detector, data and kind of threat.

    All have one scale, and an attack has the same line in each.
    """
    names = Names(rows)
    scored = [row for row in rows if row.drop is not None]
    subjects = grouped(scored, lambda row: (names.victim(row), row.images.digest, row.threat.kind, row.run))
    sweeps = [_sweep(own, axis, names) for axis in _AXES for own in subjects]
    sweeps = [sweep for sweep in sweeps if sweep.lines]
    styles = distinct(name for sweep in sweeps for name in sweep.lines)
    lowest = [end for row in scored for end in row.drop_interval or [drop_of(row)] if end is not None]
    bottom = max(_LOWEST_DRAWN, min([0, *lowest]))
    return [_chart(sweep, styles, bottom) for sweep in sweeps[:most]]


def _sweep(rows: list[ScoredRow], axis: _Axis, names: Names) -> _Sweep:
    lines = defaultdict(list)
    for row in sorted((row for row in rows if axis.of(row) is not None), key=axis.of):
        lines[names.attack(row, without=[axis.term])].append(row)
    setting = names.setting(rows[0], without=("epsilon", "queries", "jpeg_quality"))
    swept = {name: line for name, line in lines.items() if varies(line, axis.of)}
    return _Sweep(", ".join([names.victim(rows[0]), *setting]), axis, swept)


def _chart(sweep: _Sweep, styles: list[str], bottom: float) -> Picture:
    lines = [
        Line(
            label=name,
            x=[sweep.axis.of(row) for row in rows],
            y=[drop_of(row) for row in rows],
            intervals=[row.drop_interval for row in rows],
            style=styles.index(name),
            is_control=rows[0].control,
        )
        for name, rows in sweep.lines.items()
    ]
    scores = [
        replace(
            line,
            y=[score_of(row) for row in rows],
            intervals=[interval_of(estimate(row.pooled_ap50())) for row in rows],
        )
        for line, rows in zip(lines, sweep.lines.values(), strict=True)
    ]
    ticks = sorted({each for line in lines for each in line.x})
    plots = [
        Plot("Pooled AP50 drop %", lines, {"xticks": ticks, "ylim": (bottom, 100)}),
        Plot("Pooled AP50", scores, {"xticks": ticks, "ylim": (0, None)}),
    ]
    caption = f"{sweep.subject}: AP50 and its drop by {sweep.axis.name}"
    return line_chart(caption, plots, sweep.axis.label, note="The bands are 95 % intervals.")
