"""Which remedies help."""

from collections.abc import Sequence

from art_od.report.cells import shown, signed, significant
from art_od.report.charts import Bar, Panel, Picture, bar_chart
from art_od.report.conclusions.words import counted, listed
from art_od.report.page import Conclusion
from art_od.report.remedies import Finding, name_of


def conclusion(findings: Sequence[Finding]) -> Conclusion:
    tried = [each for each in findings if not each["error"]]
    helping = [each for each in tried if each["verdict"] == "helps"]
    names, helpers = ({name_of(each, findings) for each in own} for own in (tried, helping))
    verb = "helps" if len(helpers) <= 1 else "help"
    found = [
        f"Of the {len(names)} remedies tried, {len(helpers) or 'none'} {verb} against an attack that knows the remedy."
    ]
    found += [_gain(each, name_of(each, findings)) for each in helping[:3]]
    found += [f"The tables have {counted(len(helping) - 3, 'more gain')}."] * (len(helping) > 3)
    seeming = [name_of(each, findings) for each in tried if each["verdict"] not in ("helps", "no gain shown")]
    if seeming := [name for name in seeming if name not in helpers]:
        found.append(f"The gain of {listed(seeming)} is gone under an attacker who adapts.")
    sure = ["A gain counts only if its paired 95 % interval leaves out zero, under a longer attack and a transfer too."]
    doubts = ["A small gain can hide in the intervals, and among many remedies one can seem to help by chance."]
    if left_out := [name_of(each, findings) for each in findings if each["error"]]:
        doubts.append(f"{listed(left_out)} could not be tried.")
    advice = (
        "Weigh each gain against its cost in clean AP50 and time." if helping else "Try a hardening on more images."
    )
    return Conclusion(found, sure, doubts, [advice])


def _gain(finding: Finding, name: str) -> str:
    clean = "while the clean AP50 goes from {} to {}".format(
        *(shown(finding["clean_ap50"][side]) for side in ("before", "after"))
    )
    if point := finding.get("breaking_point"):
        before, after = (significant(point[side]) for side in ("before", "after"))
        return f"With {name} the breaking point rises from {before} to {after}, {clean}."
    before, after = (shown(finding["checked"][side]) for side in ("before", "after"))
    return f"With {name} the AP50 under {finding['attack']} rises from {before} to {after}, {clean}."


def chart(findings: Sequence[Finding]) -> Picture | None:
    ratios, gains = [], []
    for each in findings:
        name = name_of(each, findings)
        if (point := each.get("breaking_point")) and point["before"] and point["after"]:
            ratios.append(Bar(name, point["after"] / point["before"], point["interval"], each["verdict"] != "helps"))
        elif (aware := each.get("aware")) and None not in (aware["before"], aware["after"]):
            gain = aware["after"] - aware["before"]
            gains.append(Bar(f"{name}, {each['attack']}", gain, aware["interval"], each["verdict"] != "helps"))
    panels = [
        Panel(
            "Breaking point, as a multiple of the plain detector's", sorted(ratios, key=_falling), 1, "{:.2f}".format
        ),
        Panel("Change in AP50 under a patch", sorted(gains, key=_falling), None, signed),
    ]
    return bar_chart("What each remedy gains", panels, "A hatched bar is a remedy that was not shown to help.")


def _falling(bar: Bar) -> float:
    return -bar.value
