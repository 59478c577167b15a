"""Breaking points as JSON, a ranking, charts and a conclusion."""

from collections.abc import Sequence

from typing_extensions import TypedDict

from art_od.analyses.breaking_point.measure import BreakingPoint
from art_od.analyses.evaluation.present import SubjectJson, subject_json
from art_od.core.grouping import varies
from art_od.report.cells import Figures, significant
from art_od.report.charts import Bar, Line, Panel, Picture, bar_chart, line_chart
from art_od.report.sentences import Conclusion, how_sure, labelled, listed, short_names
from art_od.report.table import Table
from art_od.results.row import Row

_MEANING = "The breaking point is the RMS change, in 8-bit levels, at which auto takes half of the clean AP50."


class RungJson(TypedDict):
    rms: float
    ap50: float | None
    ap50_drop: float | None
    row: str


class AgainstJson(TypedDict):
    victim: str
    defences: list[str]
    ratio: float | None
    interval: list[float] | None
    real: bool


class BreakingPointJson(SubjectJson):
    seed: int
    attack_version: str
    rms: float | None
    off_ladder: str | None
    interval: list[float | None] | None
    psnr: float | None
    clean_ap50: float | None
    curve: list[RungJson]
    against: list[AgainstJson]


def breaking_point_json(point: BreakingPoint) -> BreakingPointJson:
    return {
        **subject_json(point.row),
        "seed": point.row.seed,
        "attack_version": point.row.attack_version,
        "rms": point.rms,
        "off_ladder": point.off_ladder,
        "interval": point.interval,
        "psnr": point.psnr,
        "clean_ap50": point.clean_ap50,
        "curve": [
            {"rms": rung.rms, "ap50": rung.ap50, "ap50_drop": rung.ap50_drop, "row": rung.row.id}
            for rung in point.rungs
        ],
        "against": [
            {
                "victim": each.other.victim,
                "defences": each.other.defences,
                "ratio": each.ratio.value,
                "interval": each.ratio.interval,
                "real": each.is_real,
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
        return ", ".join(names.detector(each.other) for each in point.against if each.is_sturdier) or None

    return Table.of(
        labelled("Breaking points", (point.row.labels for point in points)),
        points,
        {
            "Victim": names.point,
            "Really sturdier than": beaten,
            "Breaking point": lambda point: Figures.of(_figure(point), {"": point.rms}),
            "95 % interval": _interval,
            "PSNR": lambda point: point.psnr,
            "Clean AP50": lambda point: point.clean_ap50,
            "Images": lambda point: len(point.row.images),
        },
        text_columns=2,
        note=f"{_MEANING} Higher is sturdier. A difference is real where its interval, paired image by image, says so.",
    )


def breaking_curves(points: Sequence[BreakingPoint]) -> list[Picture]:
    names = _Names(points)
    lines = [
        Line(
            label=names.point(point),
            x=[rung.rms for rung in point.rungs],
            y=[rung.ap50_drop or 0 for rung in point.rungs],
            intervals=[None] * len(point.rungs),
        )
        for point in points
        if point.clean_ap50
    ]
    if not lines:
        return []
    chart = line_chart(
        "AP50 drop by RMS",
        lines,
        "RMS (8-bit levels)",
        "AP50 drop %",
        note="Each line crosses 50 % at its breaking point.",
        log_ticks=True,
        ylim=(0, 100),
        yticks=range(0, 101, 25),
    )
    return [chart]


def breaking_chart(points: Sequence[BreakingPoint]) -> Picture | None:
    names = _Names(points)
    bars = [Bar(names.point(point), point.rms, point.interval) for point in points if point.rms]
    return bar_chart("Breaking points; higher is sturdier", [Panel("RMS (8-bit levels)", bars, None, significant)])


def breaking_conclusion(points: Sequence[BreakingPoint]) -> Conclusion:
    names = _Names(points)
    own = Conclusion()
    blind = [names.point(point) for point in points if not point.clean_ap50]
    if blind:
        own.found.append(f"There is no breaking point for {listed(blind)}: nothing is found in the clean images.")
    measured = [point for point in points if point.clean_ap50]
    if not measured:
        return own
    best, *others = measured
    name = names.point(best)
    beaten = [names.detector(each.other) for each in best.against if each.is_sturdier]
    level = [names.detector(each.other) for each in best.against if not each.is_sturdier]
    own.found.append(
        f"{name} loses half of its AP50 to a change with an RMS of {_figure(best)}, which is its breaking point."
    )
    if others:
        figures = listed(f"{names.point(point)} at {_figure(point)}" for point in others)
        if len(beaten) == len(others):
            own.found.append(f"That makes it the sturdiest, ahead of {figures}.")
        else:
            own.found.append(f"Beside it {'stands' if len(others) == 1 else 'stand'} {figures}.")
    if beaten:
        own.sure.append(f"Paired image by image, {name} is really sturdier than {listed(beaten)}.")
    if level:
        lead = "Its lead" if beaten else f"The lead of {name}"
        own.sure.append(f"{lead} over {listed(level)} could be chance.")
        own.advice.append("Add images with a larger `--limit` to tell close detectors apart.")
    else:
        own.advice.append("Keep this folder, and check later models against it with `art-od compare`.")
    if not own.sure:
        own.sure += how_sure("the breaking point", best.interval, significant, "")
    if best.interval and len(best.against) < len(others):
        own.doubts.append("Breaking points compare only on the same images, and not all of these were paired.")
    return own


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
