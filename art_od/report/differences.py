"""A comparison of two runs as Markdown that fits a pull request."""

from collections.abc import Sequence
from typing import Any

from art_od.report.table import Cell, Table, markdown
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
    names = short_names({each["victim"] for each in differences})
    header = ["Victim", "Figure", "Verdict", "Old", "New", "Difference", "Interval"]
    note = (
        "The intervals are paired, and allow for how many figures are compared. A difference is real if its interval "
    )
    note += "leaves out zero."
    if len(differences) > _MOST_ROWS:
        note += f" These are the worst {_MOST_ROWS} of {len(differences)} figures; --json has them all."
    rows: list[list[Cell]] = [
        [names[each["victim"]], _figure(each), *_cells(each)] for each in differences[:_MOST_ROWS]
    ]
    parts = [Table(_conclusion(differences, allowed), header, rows, text_columns=3, note=note).to_markdown()]
    parts += ["".join(f"- {markdown(line)}\n" for line in notes)] * bool(notes)
    if changed := next((each for each in differences if each.get("classes") or each.get("objects")), None):
        subject = f"{names[changed['victim']]}, {_figure(changed)}"
        classes = [[each["class"], each["old"], each["new"]] for each in changed["classes"]]
        objects = [
            [
                each["image"],
                each["class"],
                ", ".join(f"{side:.0f}" for side in each["box"]),
                f"{each['old']:.2f}",
                f"{each['new']:.2f}",
            ]
            for each in changed["objects"]
        ]
        tables = (
            Table(f"The classes that changed most: {subject}", ["Class", "Old AP50", "New AP50"], classes),
            Table("The objects that changed most", ["Image", "Class", "Box", "Old score", "New score"], objects, 3),
        )
        parts += [f"#{table.to_markdown()}" for table in tables if table.rows]
    return "\n".join(parts)


def _conclusion(differences: Sequence[dict[str, Any]], allowed: float | None) -> str:
    worse, better = (sum(each["real"] and sign * each["difference"] > 0 for each in differences) for sign in (-1, 1))
    counts = f"{worse} of {len(differences)} figures got worse, and {better} better"
    if allowed is None:
        return counts
    failed = sum(each["fails"] for each in differences)
    return f"{'Failed' if failed else 'Passed'}: {counts}; {failed or 'none'} worse by more than {allowed:g}"


def _figure(each: dict[str, Any]) -> str:
    name = _FIGURES[each["figure"]]
    if not each["attack"]:
        return name
    made_on = f" on {each['source']}" * (each["source"] != each["victim"])
    return f"{name} under {each['attack']}{made_on}, {each['threat']}" + f", budget {each['queries']}" * (
        each["queries"] != 10
    )


def _cells(each: dict[str, Any]) -> list[Cell]:
    verdict = (
        "FAILS" if each["fails"] else "chance" if not each["real"] else "worse" if each["difference"] < 0 else "better"
    )
    unit, form = (" %", ".3g") if each["figure"] == "breaking_point" else ("", ".1f")
    change, low, high = (f"{round(value, 1) + 0:+.1f}{unit}" for value in (each["difference"], *each["interval"]))
    return [
        verdict if each["difference"] else "same",
        f"{each['old']:{form}}",
        f"{each['new']:{form}}",
        change,
        f"{low} to {high}",
    ]
