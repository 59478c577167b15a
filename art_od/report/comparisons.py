"""Tables that set rows against each other: worst cases, transfer and classes."""

from collections.abc import Sequence
from typing import Any

from art_od.evaluation.results.combining import Row, grouped
from art_od.report.table import Cell, Table
from art_od.report.tables import Names, footnotes, interval, marks


def answers(cases: Sequence[dict[str, Any]], rows: Sequence[Row]) -> list[dict[str, Any]]:
    """Each worst case with its row and its names, those under the standard L-inf budget first, then the newest."""
    names, found = Names(rows), []
    for case in cases:
        row = next(row for row in rows if (row["id"], row.get("run")) == (case["row"], case.get("run")))
        budget = [f"{row['queries']} {'query' if row['queries'] == 1 else 'queries'}", row["threat"]]
        setting = [*budget, *names.setting(row, without=("queries", "epsilon"))]
        found.append(
            {
                **case,
                "row": row,
                "victim": names.victim(row),
                "attack": names.attack(row, without=("queries", "epsilon", "jpeg_quality", "data", "run")),
                "setting": ", ".join(setting),
                "interval": interval(row),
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
    header.append("Control AP50")
    keys = ("attacks", "clean_ap50", "worst_ap50", "mean_ap50", "ap50_drop", "control_ap50")
    body = [
        [
            case["victim"],
            case["setting"],
            case["attack"] + " (control)" * case["control"] + marks(case["row"]),
            *(case[k] for k in keys),
        ]
        for case in found
    ]
    title = "Worst cases" + " (model-labelled references)" * any(case["labels"] != "annotations" for case in found)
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
    body: list[list[Cell]] = [
        [*names.both(row), name, figures["clean"]["ap50"], figures["adversarial"]["ap50"], figures["ap50_drop"]]
        for row in rows
        for name, figures in row["per_class"].items()
    ]
    title = "AP50 by class" + " (model-labelled references)" * any(row["labels"] != "annotations" for row in rows)
    return Table(title, ["Victim", "Attack", "Class", "Clean AP50", "AP50", "Drop %"], body, text_columns=3)
