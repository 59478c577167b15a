"""What helps, as JSON, tables, a chart and a conclusion."""

from collections.abc import Callable, Sequence

from typing_extensions import NotRequired, TypedDict

from art_od.analyses.remedies.measure import Change, Finding, Outcome
from art_od.core.grouping import varies
from art_od.report.cells import Cell, change, shown, signed, significant, with_interval
from art_od.report.charts import Bar, Panel, Picture, bar_chart
from art_od.report.sentences import Conclusion, counted, labelled, listed
from art_od.report.table import Table

_MOST_TOLD = 3
_SIDES = ("before", "after")
_PAIRED = "AP50 is the pooled one. In brackets is the 95 % interval of the change, paired image by image."
_CHECKED = (
    "An apparent gain is checked with the adaptive protocol and with images made against the plain detector; "
    "Checked has the lowest AP50 of each side. Time is that of one prediction, as a multiple of the plain detector's."
)

_Columns = dict[str, Callable[[Finding], Cell]]


class ChangeJson(TypedDict):
    before: float | None
    after: float | None
    interval: list[float | None] | None


class ChecksJson(ChangeJson):
    adaptive: float | None
    transfer: float | None
    threat: str


class RemedyJson(TypedDict):
    """One with an `error` has no further keys."""

    victim: str
    remedy: str
    error: str | None
    attack: NotRequired[str | None]
    images: NotRequired[int]
    labels: NotRequired[str]
    verdict: NotRequired[str]
    time_ratio: NotRequired[float | None]
    warnings: NotRequired[list[str]]
    clean_pooled_ap50: NotRequired[ChangeJson]
    clean_ap50: NotRequired[dict[str, float | None]]
    breaking_point: NotRequired[ChangeJson]
    aware: NotRequired[ChangeJson]
    unaware: NotRequired[ChangeJson]
    checked: NotRequired[ChecksJson]


def remedy_json(finding: Finding) -> RemedyJson:
    test = finding.test
    content: RemedyJson = {"victim": test.victim, "remedy": test.remedy, "error": finding.error}
    if finding.row is None or finding.remedied_row is None or finding.clean_score is None:
        return content
    content |= {
        "attack": test.attack,
        "images": len(finding.row.images),
        "labels": finding.row.labels,
        "verdict": finding.outcome.value,
        "time_ratio": test.time_ratio,
        "warnings": list(map(str, finding.doubts)),
        "clean_pooled_ap50": _change_json(finding.clean_score),
        "clean_ap50": {"before": finding.row.figures.clean.ap50, "after": finding.remedied_row.figures.clean.ap50},
    }
    if finding.breaking_point:
        content["breaking_point"] = _change_json(finding.breaking_point)
    if finding.aware and finding.unaware:
        content["aware"] = _change_json(finding.aware)
        content["unaware"] = _change_json(finding.unaware)
    if finding.checks:
        checks = finding.checks
        scores = _change_json(checks.change)
        content["checked"] = {
            **scores,
            "adaptive": checks.adaptive,
            "transfer": checks.transfer,
            "threat": checks.threat,
        }
    return content


def _change_json(own: Change) -> ChangeJson:
    return {"before": own.before, "after": own.after, "interval": own.interval}


def remedy_tables(findings: Sequence[Finding]) -> list[Table]:
    name = _namer(findings)
    references = [each.row.labels for each in findings if each.row]
    costs: _Columns = {
        "Verdict": lambda each: each.outcome.value,
        "Clean AP50": lambda each: _difference(each.clean_score),
        "Time": lambda each: each.test.time_ratio,
    }
    checks: _Columns = {
        "Adaptive": lambda each: each.checks.adaptive if each.checks else None,
        "Transfer": lambda each: each.checks.transfer if each.checks else None,
        "Checked": lambda each: _difference(each.checks.change) if each.checks else None,
    }
    faint = Table.of(
        labelled("What helps against faint changes", references),
        [each for each in findings if each.breaking_point],
        {
            "Remedy": name,
            **costs,
            "Breaking point": lambda each: _ratio(each.breaking_point),
            **checks,
            "Checked at": lambda each: each.checks.threat if each.checks else None,
        },
        text_columns=2,
        note=f"The breaking point is the RMS at which auto takes half of the clean AP50. {_PAIRED} {_CHECKED}",
    )
    patches = Table.of(
        labelled("What helps against patches", references),
        [each for each in findings if each.aware],
        {
            "Remedy": name,
            "Attack": lambda each: each.test.attack,
            **costs,
            "AP50, attacker unaware": lambda each: _difference(each.unaware),
            "AP50, attacker aware": lambda each: _difference(each.aware),
            **checks,
        },
        text_columns=3,
        note=f"An attacker who is aware takes the stronger of the two attacks. {_PAIRED} {_CHECKED}",
    )
    failed = [each for each in findings if each.error]
    left_out = Table.of(
        "Remedies left out", failed, {"Remedy": name, "Reason": lambda each: each.error}, text_columns=2
    )
    return [table for table in (faint, patches, left_out) if table.rows]


def remedy_chart(findings: Sequence[Finding]) -> Picture | None:
    name = _namer(findings)
    ratios = []
    gains = []
    for each in findings:
        is_hatched = each.outcome is not Outcome.HELPS
        point = each.breaking_point
        aware = each.aware
        if point and point.before and point.after:
            ratios.append(Bar(name(each), point.after / point.before, point.interval, is_hatched))
        elif aware and aware.before is not None and aware.after is not None:
            gains.append(
                Bar(f"{name(each)}, {each.test.attack}", aware.after - aware.before, aware.interval, is_hatched)
            )
    ratios.sort(key=lambda bar: -bar.value)
    gains.sort(key=lambda bar: -bar.value)
    panels = [
        Panel("Breaking point, as a multiple of the plain detector's", ratios, 1, "{:.2f}".format),
        Panel("Change in AP50 under a patch", gains, None, signed),
    ]
    return bar_chart("What each remedy gains", panels, "A hatched bar is a remedy that was not shown to help.")


def remedy_conclusion(findings: Sequence[Finding]) -> Conclusion:
    name = _namer(findings)
    tried = [each for each in findings if not each.error]
    helping = [each for each in tried if each.outcome is Outcome.HELPS]
    helpers = set(map(name, helping))
    count = f"{len(helpers) or 'none'} {'help' if len(helpers) > 1 else 'helps'}"
    own = Conclusion(
        found=[f"Of the {len(set(map(name, tried)))} remedies tried, {count} against an attack that knows the remedy."],
        sure=[
            "A gain counts only if its paired 95 % interval leaves out zero, under a longer attack and a transfer too."
        ],
        doubts=["A small gain can hide in the intervals, and among many remedies one can seem to help by chance."],
    )
    own.found += [_gain(each, name(each)) for each in helping[:_MOST_TOLD]]
    if len(helping) > _MOST_TOLD:
        own.found.append(f"The tables have {counted(len(helping) - _MOST_TOLD, 'more gain')}.")
    lost = (Outcome.GAIN_IS_LOST, Outcome.HELPS_UNAWARE)
    seeming = [name(each) for each in tried if each.outcome in lost and name(each) not in helpers]
    if seeming:
        own.found.append(f"The gain of {listed(seeming)} is gone under an attacker who adapts.")
    for each in [each for each in tried if each.outcome is Outcome.GAIN_IN_DOUBT][:_MOST_TOLD]:
        why = each.doubts[0] if each.doubts else "it was not checked; run the study again"
        own.doubts.append(f"The gain of {name(each)} shows nothing, since {why}.")
    left_out = [name(each) for each in findings if each.error]
    if left_out:
        own.doubts.append(f"{listed(left_out)} could not be tried.")
    if helping:
        own.advice.append("Weigh each gain against its cost in clean AP50 and time.")
    else:
        own.advice.append("Try a hardening on more images.")
    return own


def _gain(finding: Finding, name: str) -> str:
    assert finding.clean_score and finding.checks
    clean = finding.clean_score
    cost = f"while the clean pooled AP50 goes from {shown(clean.before)} to {shown(clean.after)}"
    point = finding.breaking_point
    if point:
        rise = f"from {significant(point.before or 0)} to {significant(point.after or 0)}"
        return f"With {name} the breaking point rises {rise}, {cost}."
    rise = f"from {shown(finding.checks.change.before)} to {shown(finding.checks.change.after)}"
    return f"With {name} the pooled AP50 under {finding.test.attack} rises {rise}, {cost}."


def _namer(findings: Sequence[Finding]) -> Callable[[Finding], str]:
    """A finding is called by its remedy, and by its detector too where there are several."""
    if varies(findings, lambda each: each.test.victim):
        return lambda each: f"{each.test.victim}: {each.test.remedy}"
    return lambda each: each.test.remedy


def _difference(own: Change | None) -> Cell:
    if own is None:
        return None
    return with_interval(change(own.before, own.after, shown, _SIDES), own.interval, signed)


def _ratio(own: Change | None) -> Cell:
    if own is None:
        return None
    return with_interval(change(own.before, own.after, significant, _SIDES), own.interval, "{:.2f}x".format)
