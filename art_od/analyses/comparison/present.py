"""A comparison of two runs as JSON, tables, Markdown that fits a pull request, and a page."""

from collections.abc import Callable, Sequence
from typing import Any

from art_od.analyses.comparison.measure import Difference
from art_od.report.cells import Cell, between, number, shown, signed, significant
from art_od.report.charts import Bar, Panel, bar_chart
from art_od.report.page import Page, Part, folded
from art_od.report.sentences import Conclusion, counted, short_names
from art_od.report.table import Table, markdown

_MOST_ROWS = 30
_FIGURES = {
    "clean_ap50": "Clean AP50",
    "clean_ap": "Clean AP",
    "attacked_ap50": "AP50",
    "attacked_ap": "AP",
    "breaking_point": "Breaking point",
    "mpc": "Mean AP under corruption",
}


def difference_json(each: Difference) -> dict[str, Any]:
    row = each.row
    content: dict[str, Any] = {
        "victim": each.victim,
        "source": row and row.source,
        "attack": row and row.attack,
        "threat": row and row.threat.label,
        "queries": row and row.limits.queries,
        "images": each.images,
        "resampled": each.units,
        "figure": each.figure,
        "old": each.old,
        "new": each.new,
    }
    if each.classes is not None:
        content["classes"] = [{"class": own.name, "old": own.old, "new": own.new} for own in each.classes]
        content["objects"] = [
            {"image": own.image, "class": own.name, "box": own.box, "old": own.old, "new": own.new}
            for own in each.objects
        ]
    return content | {
        "difference": each.difference,
        "interval": each.interval,
        "real": each.is_real,
        "fails": each.fails,
    }


def as_markdown(differences: Sequence[Difference], notes: Sequence[str], allowed: float | None) -> str:
    first, *details = _tables(differences, allowed, _MOST_ROWS)
    parts = [first.to_markdown()]
    if notes:
        parts.append("".join(f"- {markdown(line)}\n" for line in notes))
    return "\n".join([*parts, *(f"#{table.to_markdown()}" for table in details)])


def page_of(
    differences: Sequence[Difference], notes: list[str], allowed: float | None, subject: str, sources: list[Part]
) -> Page:
    def bars(*, of_ratios: bool) -> list[Bar]:
        own = [each for each in differences if (each.figure == "breaking_point") == of_ratios]
        return [Bar(_name(each, differences), each.difference, each.interval, not each.is_real) for each in own]

    first, *details = _tables(differences, allowed, len(differences))
    panels = [
        Panel("Change in points of AP", bars(of_ratios=False), None, signed),
        Panel("Change in the breaking point %", bars(of_ratios=True), None, signed),
    ]
    return Page(
        title="Comparison",
        subject=subject,
        conclusion=Conclusion(doubts=notes[:2]) + _conclusion(differences, allowed),
        chart=bar_chart("New less old; below zero is worse", panels, "A hatched bar could be chance."),
        results=[first, *folded(*details)],
        remarks=notes,
        sources=sources,
    )


def _conclusion(differences: Sequence[Difference], allowed: float | None) -> Conclusion:
    first = differences[0]
    images = counted(min(each.images for each in differences), "image")
    own = Conclusion(
        found=[f"{_verdict(differences, allowed)}."],
        sure=[f"The runs are paired on {images}, and a difference counts only if its 95 % interval leaves out zero."],
        doubts=["Only the threats that both runs have are compared."],
    )
    if first.is_real and first.difference < 0:
        form = _form(first)
        own.found.append(
            f"The largest loss is {_name(first, differences)}, from {form(first.old)} to {form(first.new)}."
        )
        own.advice.append("Look at the classes and objects that changed most.")
    else:
        own.advice.append("Keep the new run as the baseline.")
    return own


def _tables(differences: Sequence[Difference], allowed: float | None, most: int) -> list[Table]:
    names = short_names({each.victim for each in differences})
    header = ["Victim", "Figure", "Verdict", "Old", "New", "Difference", "Interval"]
    note = (
        "The intervals are paired, and allow for how many figures are compared. "
        "A difference is real if its interval leaves out zero."
    )
    if len(differences) > most:
        note += f" These are the worst {most} of {len(differences)} figures; --json has them all."
    rows: list[list[Cell]] = [[names[each.victim], _figure_name(each), *_cells(each)] for each in differences[:most]]
    tables = [Table(_verdict(differences, allowed), header, rows, text_columns=3, note=note)]
    changed = next((each for each in differences if each.classes or each.objects), None)
    if changed and changed.classes:
        title = f"The classes that changed most: {names[changed.victim]}, {_figure_name(changed)}"
        tables.append(
            Table(title, ["Class", "Old AP50", "New AP50"], [[c.name, c.old, c.new] for c in changed.classes])
        )
    if changed and changed.objects:
        lines: list[list[Cell]] = [
            [
                each.image,
                each.name,
                ", ".join(f"{side:.0f}" for side in each.box),
                number(each.old, "{:.2f}".format),
                number(each.new, "{:.2f}".format),
            ]
            for each in changed.objects
        ]
        tables.append(
            Table("The objects that changed most", ["Image", "Class", "Box", "Old score", "New score"], lines, 3)
        )
    return tables


def _verdict(differences: Sequence[Difference], allowed: float | None) -> str:
    worse = sum(each.is_real and each.difference < 0 for each in differences)
    better = sum(each.is_real and each.difference > 0 for each in differences)
    counts = f"{worse} of {len(differences)} figures got worse, and {better} better"
    if allowed is None:
        return counts
    failed = sum(each.fails for each in differences)
    return f"{'Failed' if failed else 'Passed'}: {counts}; {failed or 'none'} worse by more than {allowed:g}"


def _figure_name(each: Difference) -> str:
    name = _FIGURES[each.figure]
    row = each.row
    if row is None:
        return name
    name += f" under {row.attack}"
    if row.is_transfer:
        name += f" on {row.source}"
    name += f", {row.threat.label}"
    return name if row.limits.queries == 10 else f"{name}, budget {row.limits.queries}"


def _name(each: Difference, differences: Sequence[Difference]) -> str:
    names = short_names({other.victim for other in differences})
    return f"{names[each.victim]}, {_figure_name(each)}" if len(names) > 1 else _figure_name(each)


def _form(each: Difference) -> Callable[[Any], str]:
    return significant if each.figure == "breaking_point" else shown


def _cells(each: Difference) -> list[Cell]:
    def change(value: float) -> str:
        return f"{signed(value)} %" if each.figure == "breaking_point" else signed(value)

    word = "worse" if each.difference < 0 else "better"
    if not each.difference:
        word = "same"
    elif each.fails:
        word = "FAILS"
    elif not each.is_real:
        word = "chance"
    figures = [number(each.old, _form(each)), number(each.new, _form(each)), number(each.difference, change)]
    return [word, *figures, between(each.interval, change)]
