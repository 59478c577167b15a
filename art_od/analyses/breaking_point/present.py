"""Breaking points as JSON, a ranking, charts and a conclusion."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from typing_extensions import TypedDict

from art_od.analyses.breaking_point.convergence import strongest
from art_od.analyses.breaking_point.measure import BreakingPoint
from art_od.analyses.evaluation.names import DOUBTED, standing_alone
from art_od.analyses.evaluation.present import SubjectJson, subject_json
from art_od.core.grouping import varies
from art_od.metrics.estimate import interval_of, value_of
from art_od.report.cells import Figures, shown, significant
from art_od.report.charts import Bar, Line, Panel, Picture, Plot, bar_chart, line_chart
from art_od.report.sentences import Conclusion, how_sure, labelled, listed, short_names
from art_od.report.table import Table
from art_od.results.notices import Notice
from art_od.results.row import Row, doubts_of

_MEANING = "The breaking point is the RMS change, in 8-bit levels, at which auto takes half of the pooled AP50."


class RungJson(TypedDict):
    rms: float
    pooled_ap50: float | None
    pooled_ap50_drop: float | None
    ap50: float | None
    ap50_drop: float | None
    row: str


class AgainstJson(TypedDict):
    victim: str
    defences: list[str]
    ratio: float | None
    interval: list[float | None] | None
    real: bool
    sturdier: bool


class BreakingPointJson(SubjectJson):
    seed: int
    attack_version: str
    queries: int
    rivals: list[dict[str, object]]
    rms: float | None
    off_ladder: str | None
    interval: list[float | None] | None
    psnr: float | None
    clean_pooled_ap50: float | None
    clean_ap50: float | None
    warnings: list[str]
    curve: list[RungJson]
    against: list[AgainstJson]


def breaking_point_json(point: BreakingPoint) -> BreakingPointJson:
    return {
        **subject_json(point.row),
        "seed": point.row.seed,
        "attack_version": point.row.attack_version,
        "queries": point.ladder.queries,
        "rivals": [asdict(each) for each in point.rivals],
        "rms": point.rms,
        "off_ladder": point.off_ladder,
        "interval": point.interval,
        "psnr": point.psnr,
        "clean_pooled_ap50": point.row.clean_score,
        "clean_ap50": point.row.figures.clean.ap50,
        "warnings": list(map(str, _doubts(point))),
        "curve": [
            {
                "rms": rung.rms,
                "pooled_ap50": rung.score,
                "pooled_ap50_drop": rung.drop,
                "ap50": rung.row.figures.adversarial.ap50,
                "ap50_drop": rung.row.figures.drops["ap50"],
                "row": rung.row.id,
            }
            for rung in point.rungs
        ],
        "against": [
            {
                "victim": each.other.victim,
                "defences": each.other.defences,
                "ratio": value_of(each.ratio),
                "interval": interval_of(each.ratio),
                "real": each.is_real,
                "sturdier": each.sturdier.passes,
            }
            for each in point.against
        ],
    }


class _Names:
    def __init__(self, points: Sequence[BreakingPoint]) -> None:
        self._rows = [point.row for point in points]
        self._short = short_names({row.victim for row in self._rows})

    def detector(self, row: Row) -> str:
        return " + ".join([self._short[row.victim], *row.defences])

    def point(self, point: BreakingPoint) -> str:
        """Its detector, with the data, classes and run where the points differ in those."""
        row = point.row
        parts = [self.detector(row)]
        if varies(self._rows, lambda each: each.data):
            parts.append(row.data)
        if varies(self._rows, lambda each: each.classes):
            parts += row.classes or ["all classes"]
        if varies(self._rows, lambda each: each.run):
            parts.append(row.run)
        return ", ".join(parts)


def breaking_table(points: Sequence[BreakingPoint]) -> Table | None:
    if not points:
        return None
    names = _Names(points)

    def beaten(point: BreakingPoint) -> str | None:
        return ", ".join(names.detector(each.other) for each in point.against if each.sturdier.passes) or None

    note = f"{_MEANING} Higher is sturdier. A difference is real where its interval, paired image by image, says so."
    if any(map(_doubts, points)):
        note += f" {DOUBTED}"
    table = Table.of(
        labelled("Breaking points", (point.row.labels for point in points)),
        points,
        {
            "Victim": names.point,
            "Really sturdier than": beaten,
            "Breaking point": lambda point: Figures.of(
                _figure(point) + (" ‡" if _doubts(point) else ""), {"": point.rms}
            ),
            "95 % interval": _interval,
            "PSNR": lambda point: point.psnr,
            "Clean pooled AP50": lambda point: point.row.clean_score,
            "Images": lambda point: len(point.row.images),
        },
        text_columns=2,
        note=note,
    )
    return standing_alone(table, [point.row for point in points], has_budget=False)


def breaking_curves(points: Sequence[BreakingPoint]) -> list[Picture]:
    names = _Names(points)
    measured = [point for point in points if point.row.clean_score]
    if not measured:
        return []

    def plot(axis: str, value: Callable[[Any], float | None], **limits: Any) -> Plot:
        lines = [
            Line(
                label=names.point(point),
                x=[rung.rms for rung in point.rungs],
                y=[value(rung) or 0 for rung in point.rungs],
                intervals=[None] * len(point.rungs),
            )
            for point in measured
        ]
        return Plot(axis, lines, limits)

    plots = [
        plot("Pooled AP50 drop %", lambda rung: rung.drop, ylim=(0, 100), yticks=range(0, 101, 25)),
        plot("Pooled AP50", lambda rung: rung.score, ylim=(0, None)),
    ]
    note = "Each drop crosses 50 % at its breaking point."
    return [line_chart("AP50 and its drop by RMS", plots, "RMS (8-bit levels)", note=note, log_ticks=True)]


def breaking_chart(points: Sequence[BreakingPoint]) -> Picture | None:
    names = _Names(points)
    bars = [Bar(names.point(point), point.rms, point.interval) for point in points if point.rms]
    return bar_chart("Breaking points; higher is sturdier", [Panel("RMS (8-bit levels)", bars, None, significant)])


def breaking_conclusion(points: Sequence[BreakingPoint]) -> Conclusion:
    names = _Names(points)
    own = Conclusion()
    blind = [names.point(point) for point in points if not point.row.clean_score]
    if blind:
        own.found.append(f"There is no breaking point for {listed(blind)}: nothing is found in the clean images.")
    measured = [point for point in points if point.row.clean_score]
    if not measured:
        return own
    best, *others = measured
    name = names.point(best)
    beaten = [names.detector(each.other) for each in best.against if each.sturdier.passes]
    doubted = [names.detector(each.other) for each in best.against if each.sturdier.doubts]
    level = [
        names.detector(each.other) for each in best.against if not each.sturdier.passes and not each.sturdier.doubts
    ]
    own.found.append(
        f"{name} loses half of its pooled AP50 to a change with an RMS of {_figure(best)}, which is its breaking point."
    )
    if others:
        figures = listed(f"{names.point(point)} at {_figure(point)}" for point in others)
        if len(beaten) == len(others):
            own.found.append(f"That makes it the sturdiest, ahead of {figures}.")
        else:
            own.found.append(f"Beside it {'stands' if len(others) == 1 else 'stand'} {figures}.")
    if beaten:
        own.sure.append(f"Paired image by image, {name} is really sturdier than {listed(beaten)}.")
    if doubted:
        own.sure.append(f"The lead of {name} over {listed(doubted)} shows nothing, since their figures are in doubt.")
        if any(map(_doubts, measured)):
            own.advice.append("Read in the remarks why these figures are doubted.")
    if level:
        lead = "Its lead" if beaten else f"The lead of {name}"
        own.sure.append(f"{lead} over {listed(level)} could be chance.")
        own.advice.append("Test on more images to tell close detectors apart.")
    else:
        own.advice.append("Keep this folder, and check later models against it with `art-od compare`.")
    if not own.sure:
        own.sure += how_sure("the breaking point", best.interval, significant, "")
    own.sure += _convergence(measured, names)
    if varies(measured, lambda point: point.ladder.queries):
        own.doubts.append("Fewer queries flatter a detector, so only a wide lead over one that met more is real.")
        own.advice.append("Give all the same attack with `art-od breaking-point --queries 50`.")
    if best.interval and len(best.against) < len(others):
        own.doubts.append("Breaking points compare only on the same images, and not all of these were paired.")
    return own


def _convergence(points: Sequence[BreakingPoint], names: _Names) -> list[str]:
    sentences = []
    converged = []
    for point in points:
        if rival := strongest(point.rivals):
            sentences.append(
                f"On {rival.images} images, {rival.queries} queries of {rival.attack} left {names.point(point)} a "
                f"pooled AP50 of {shown(rival.rival)}, and the usual attack {shown(rival.usual)}. "
                "The stronger was used."
            )
        elif point.rivals:
            converged.append(names.point(point))
    if converged:
        sentences.append(f"On a few images, a longer attack did not do clearly better against {listed(converged)}.")
    return sentences


def _doubts(point: BreakingPoint) -> list[Notice]:
    return doubts_of(point.ladder.rows.values())


def _figure(point: BreakingPoint) -> str:
    if point.off_ladder:
        return _beyond(point, point.off_ladder)
    return significant(point.rms) if point.rms else "none: it finds nothing"


def _interval(point: BreakingPoint) -> Figures:
    low, high = point.interval or (None, None)
    text = "-"
    if point.interval and (low or high or not point.off_ladder):
        start = significant(low) if low else _beyond(point, "below")
        end = significant(high) if high else _beyond(point, "above")
        text = f"{start} to {end}"
    return Figures.of(text, {"low": low, "high": high})


def _beyond(point: BreakingPoint, side: str) -> str:
    last = point.rungs[0] if side == "below" else point.rungs[-1]
    return f"{side} {significant(last.rms)}"
