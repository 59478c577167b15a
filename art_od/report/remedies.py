"""The tables of what helps."""

from collections.abc import Sequence
from typing import Any

from art_od.report.cells import Cell, change, shown, signed, significant, with_interval
from art_od.report.table import Table
from art_od.report.tables import labelling

Finding = dict[str, Any]
_SIDES = ("before", "after")
_PAIRED = "In brackets is the 95 % interval of the change, paired image by image."
_CHECKED = (
    "An apparent gain is checked with the adaptive protocol and with images made against the plain detector; "
    "Checked has the lowest AP50 of each side. Time is that of one prediction, as a multiple of the plain detector's."
)


def name_of(finding: Finding, findings: Sequence[Finding]) -> str:
    return f"{finding['victim']}: " * (len({each["victim"] for each in findings}) > 1) + finding["remedy"]


def remedy_tables(findings: Sequence[Finding]) -> list[Table]:
    def name(finding: Finding) -> str:
        return name_of(finding, findings)

    def costs(finding: Finding) -> list[Cell]:
        return [finding["verdict"], _change(finding["clean_ap50"]), finding["time_ratio"]]

    noise: list[list[Cell]] = [
        [
            name(each),
            *costs(each),
            _ratio(each["breaking_point"]),
            *_checks(each),
            each.get("checked", {}).get("threat"),
        ]
        for each in findings
        if "breaking_point" in each
    ]
    patches: list[list[Cell]] = [
        [name(each), each["attack"], *costs(each), _change(each["unaware"]), _change(each["aware"]), *_checks(each)]
        for each in findings
        if "aware" in each
    ]
    shared, checks = ["Verdict", "Clean AP50", "Time"], ["Adaptive", "Transfer", "Checked"]
    labels = labelling(findings)
    tables = [
        Table(
            f"What helps against faint changes{labels}",
            ["Remedy", *shared, "Breaking point", *checks, "Checked at"],
            noise,
            2,
            f"The breaking point is the RMS at which auto takes half of the clean AP50. {_PAIRED} {_CHECKED}",
        ),
        Table(
            f"What helps against patches{labels}",
            ["Remedy", "Attack", *shared, "AP50, attacker unaware", "AP50, attacker aware", *checks],
            patches,
            3,
            f"An attacker who is aware takes the stronger of the two attacks. {_PAIRED} {_CHECKED}",
        ),
        Table(
            "Remedies left out",
            ["Remedy", "Reason"],
            [[name(each), each["error"]] for each in findings if each["error"]],
            2,
        ),
    ]
    return [table for table in tables if table.rows]


def _checks(finding: Finding) -> list[Cell]:
    checked = finding.get("checked")
    return [checked["adaptive"], checked["transfer"], _change(checked)] if checked else [None] * 3


def _change(own: dict[str, Any]) -> Cell:
    return with_interval(change(own["before"], own["after"], shown, _SIDES), own["interval"], signed)


def _ratio(own: dict[str, Any]) -> Cell:
    return with_interval(change(own["before"], own["after"], significant, _SIDES), own["interval"], "{:.2f}x".format)
