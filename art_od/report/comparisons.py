"""Tables that set rows against each other: worst cases, transfer and classes."""

from collections.abc import Sequence
from typing import Any

from art_od.evaluation.results.combining import Row, grouped
from art_od.report.cells import Cell, between
from art_od.report.table import Table
from art_od.report.tables import Names, budget, footnotes, interval, labelling, marks

_MOST_CLASS_LINES = 1200
_CLASS_HEADER = ["Class", "Objects", "Clean AP50", "AP50", "Drop %", "95 % interval"]


def answers(cases: Sequence[dict[str, Any]], rows: Sequence[Row]) -> list[dict[str, Any]]:
    """Each worst case with its row and its names, those under the standard L-inf budget first, then the newest."""
    names, found = Names(rows), []
    for case in cases:
        row = next(row for row in rows if (row["id"], row.get("run")) == (case["row"], case.get("run")))
        setting = [budget(row), *names.setting(row, without=("queries", "epsilon"))]
        found.append(
            {
                **case,
                "row": row,
                "victim": names.victim(row),
                "attack": names.attack(row, without=("queries", "epsilon", "jpeg_quality", "data", "run")),
                "setting": ", ".join(setting),
            }
        )
    newest = {case["victim"]: _created(case) for case in sorted(found, key=_created)}
    if len({(case["row"]["victim"], case.get("run")) for case in found}) < len(newest):
        found.sort(key=lambda case: newest[case["victim"]], reverse=True)
    return sorted(found, key=lambda case: (not case["standard"], case["constraint"] != "linf", -case["queries"]))


def _created(case: dict[str, Any]) -> str:
    return case["row"]["created"] or ""


def worst_case_table(found: Sequence[dict[str, Any]]) -> Table:
    header = ["Victim", "Budget", "Worst attack", "Attacks", "Clean AP50", "Worst AP50", "Mean AP50", "Drop %"]
    header += ["95 % interval", "Control AP50"]
    keys, victims = (
        ("attacks", "clean_ap50", "worst_ap50", "mean_ap50", "ap50_drop"),
        [case["victim"] for case in found],
    )

    def place(case: dict[str, Any]) -> tuple[Any, ...]:
        bound = case["epsilon"] or case["rms"] or 0
        return victims.index(case["victim"]), case["constraint"] != "linf", case["constraint"], bound, case["queries"]

    body = [
        [
            case["victim"],
            case["setting"],
            case["attack"] + " (control)" * case["control"] + marks(case["row"]),
            *(case[key] for key in keys),
            interval(case["row"]),
            case["control_ap50"],
        ]
        for case in sorted(found, key=place)
    ]
    title = "Worst cases" + labelling(found)
    note = "A worst case is taken within one detector, set of images, threat and budget. Controls stand apart. "
    note += footnotes([case["row"] for case in found])
    return Table(title, header, body, text_columns=3, note=note.strip())


def transfer_table(rows: Sequence[Row]) -> Table | None:
    """Each detector's drop on each set of images that more than one detector scored."""
    names = Names(rows)
    keys = ("image_set", "attack", "data", "data_digest", "run")
    sets = [group for group in grouped(rows, lambda row: [row.get(key) for key in keys]) if len(group) > 1]
    if not sets:
        return None
    header = [
        f"{names.attack(group[0], without=['source'])} on {names.detectors[group[0]['source']]}" for group in sets
    ]
    drops = [{names.victim(row): row["ap50_drop"] for row in group} for group in sets]
    body: list[list[Cell]] = [
        [name, *(each.get(name) for each in drops)] for name in dict.fromkeys(n for d in drops for n in d)
    ]
    return Table("Transfer", ["Scored on", *header], body, note="AP50 drop in percent.", shaded=len(sets))


def classes_table(rows: Sequence[Row]) -> Table:
    names = Names(rows)
    body = [[*both, *line] for row in rows if (both := names.both(row)) for line in _class_lines(row)]
    title = "AP50 by class" + labelling(rows)
    return Table(title, ["Victim", "Attack", *_CLASS_HEADER], body, text_columns=3)


def class_tables(rows: Sequence[Row], names: Names) -> list[Table]:
    """One for each of the first rows, as many as a page has room for."""
    most = _MOST_CLASS_LINES // max([1, *(len(row["per_class"]) for row in rows)])
    note = "The most harm comes first, which is the AP50 lost times the number of objects."
    return [
        Table("Classes: {}, {}".format(*names.both(row)), _CLASS_HEADER, _class_lines(row), note=note)
        for row in rows[: max(most, 1)]
    ]


def _class_lines(row: Row) -> list[list[Cell]]:
    def line(name: str) -> list[Any]:
        own, support = row["per_class"][name], row["class_support"][name]
        scores = own["clean"]["ap50"], own["adversarial"]["ap50"], own["ap50_drop"]
        return [name, support["objects"], *scores, between(support["interval"])]

    def harm(line: list[Any]) -> float:
        _, objects, clean, attacked, *_ = line
        return objects * ((clean or 0) - (attacked or 0))

    return sorted(map(line, row["per_class"]), key=harm, reverse=True)
