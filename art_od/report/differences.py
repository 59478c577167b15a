"""The tables of a comparison of two runs, and their Markdown, which fits a pull request."""

from collections.abc import Sequence
from typing import Any

from art_od.report.cells import Cell, between, number, shown, signed, significant
from art_od.report.table import Table, markdown
from art_od.report.tables import short_names

_MOST_ROWS = 30
_FIGURES = {
    "clean_ap50": "Clean AP50",
    "clean_ap": "Clean AP",
    "attacked_ap50": "AP50",
    "attacked_ap": "AP",
    "breaking_point": "Breaking point",
    "mpc": "Mean AP under corruption",
}


def as_markdown(differences: Sequence[dict[str, Any]], notes: Sequence[str], allowed: float | None) -> str:
    first, *details = difference_tables(differences, allowed, _MOST_ROWS)
    remarks = ["".join(f"- {markdown(line)}\n" for line in notes)] * bool(notes)
    return "\n".join([first.to_markdown(), *remarks, *(f"#{table.to_markdown()}" for table in details)])


def difference_tables(differences: Sequence[dict[str, Any]], allowed: float | None, most: int) -> list[Table]:
    names = short_names({each["victim"] for each in differences})
    header = ["Victim", "Figure", "Verdict", "Old", "New", "Difference", "Interval"]
    note = (
        "The intervals are paired, and allow for how many figures are compared. A difference is real if its interval "
    )
    note += "leaves out zero."
    if len(differences) > most:
        note += f" These are the worst {most} of {len(differences)} figures; --json has them all."
    rows: list[list[Cell]] = [[names[each["victim"]], figure_name(each), *_cells(each)] for each in differences[:most]]
    parts = [Table(verdict(differences, allowed), header, rows, text_columns=3, note=note)]
    if changed := next((each for each in differences if each.get("classes") or each.get("objects")), None):
        subject = f"{names[changed['victim']]}, {figure_name(changed)}"
        classes = [[each["class"], each["old"], each["new"]] for each in changed["classes"]]
        objects = [
            [
                each["image"],
                each["class"],
                ", ".join(f"{side:.0f}" for side in each["box"]),
                *(number(each[side], "{:.2f}".format) for side in ("old", "new")),
            ]
            for each in changed["objects"]
        ]
        tables = (
            Table(f"The classes that changed most: {subject}", ["Class", "Old AP50", "New AP50"], classes),
            Table("The objects that changed most", ["Image", "Class", "Box", "Old score", "New score"], objects, 3),
        )
        parts += [table for table in tables if table.rows]
    return parts


def verdict(differences: Sequence[dict[str, Any]], allowed: float | None) -> str:
    worse, better = (sum(each["real"] and sign * each["difference"] > 0 for each in differences) for sign in (-1, 1))
    counts = f"{worse} of {len(differences)} figures got worse, and {better} better"
    if allowed is None:
        return counts
    failed = sum(each["fails"] for each in differences)
    return f"{'Failed' if failed else 'Passed'}: {counts}; {failed or 'none'} worse by more than {allowed:g}"


def figure_name(each: dict[str, Any]) -> str:
    name = _FIGURES[each["figure"]]
    if not each["attack"]:
        return name
    made_on = f" on {each['source']}" * (each["source"] != each["victim"])
    return f"{name} under {each['attack']}{made_on}, {each['threat']}" + f", budget {each['queries']}" * (
        each["queries"] != 10
    )


def _cells(each: dict[str, Any]) -> list[Cell]:
    word = (
        "FAILS" if each["fails"] else "chance" if not each["real"] else "worse" if each["difference"] < 0 else "better"
    )
    unit, form = (" %", significant) if each["figure"] == "breaking_point" else ("", shown)

    def change(value: float) -> str:
        return signed(value) + unit

    figures = [number(each["old"], form), number(each["new"], form), number(each["difference"], change)]
    return [word if each["difference"] else "same", *figures, between(each["interval"], change)]
