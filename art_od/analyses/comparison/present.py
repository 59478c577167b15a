"""A comparison of two runs as JSON, tables, Markdown that fits a pull request, and a page."""

from typing import Any

from typing_extensions import NotRequired, TypedDict

from art_od.analyses.comparison import sentences
from art_od.analyses.comparison.measure import Decision, Difference, Judged
from art_od.analyses.comparison.objects import MOST_NAMED, ObjectChange
from art_od.analyses.comparison.slices import PairRecalls
from art_od.analyses.comparison.where import losses_table, old_and_new
from art_od.analyses.slices.measure import Slice
from art_od.analyses.slices.present import shown_slices, slice_json
from art_od.core.grouping import grouped
from art_od.metrics.estimate import difference, estimate, interval_of, value_of
from art_od.metrics.verdict import Outcome
from art_od.report.cells import Cell, between, change, number, signed
from art_od.report.charts import Bar, Panel, bar_chart
from art_od.report.page import Page, Part, first_open, folded
from art_od.report.table import Table, markdown

_MOST_ROWS = 30
_THREATS_A_TABLE = 6
_HEADER = ["Victim", "Figure", "Change", "Verdict", "Old", "New", "Difference", "95 % interval"]
_METHOD = (
    "The intervals are paired image by image. Worse and better allow for how many figures and classes are compared. "
    "Differences of AP50, recall and precision are in points, and a breaking point is in 8-bit levels."
)


class DifferenceJson(TypedDict):
    victim: str
    source: str | None
    attack: str | None
    threat: str | None
    queries: int | None
    images: int
    resampled: int
    figure: str
    class_name: str | None
    slice: str | None
    old: float | None
    new: float | None
    difference: float | None
    interval: list[float | None] | None
    direction: str
    real: bool
    verdict: Outcome | None
    fails: bool
    images_needed: int | None
    warnings: list[str]
    slices: NotRequired[list[dict[str, Any]]]
    classes: NotRequired[list[dict[str, Any]]]
    objects: NotRequired[list[dict[str, Any]]]


def difference_json(judged: Judged) -> DifferenceJson:
    own = judged.difference
    is_search = own.measure == "breaking_point"
    row = own.pair.new if own.condition == "attacked" and not is_search else None
    family = own.pair.family if own.condition == "corrupted" else None
    verdict = judged.verdict
    content: DifferenceJson = {
        "victim": own.pair.new.victim,
        "source": row.source if row else None,
        "attack": row.attack if row else None,
        "threat": row.threat.label if row else family,
        "queries": row.limits.queries if row else None,
        "images": len(own.pair.images),
        "resampled": len(set(own.pair.units)),
        "figure": own.measure if is_search else f"{own.condition}_{own.measure}",
        "class_name": own.class_name,
        "slice": own.slice.label if own.slice else None,
        "old": own.old,
        "new": own.new,
        "difference": _difference(own),
        "interval": _interval(own),
        "direction": judged.direction,
        "real": judged.direction in ("worse", "better"),
        "verdict": verdict.outcome if verdict else None,
        "fails": verdict is not None and verdict.outcome == "fail",
        "images_needed": verdict.images_needed if verdict else None,
        "warnings": list(map(str, own.doubts)),
    }
    if own.recalls:
        content["slices"] = [_slice_json(recalls, each) for recalls in own.recalls for each in recalls.slices]
    if own.classes:
        content["classes"] = [
            {"class": each.class_name, "objects": _objects(each), "old": each.old, "new": each.new}
            for each in _changed_classes(own)
        ]
        content["objects"] = [
            {"image": each.image, "class": each.name, "box": each.box, "old": each.old, "new": each.new}
            for each in own.objects
        ]
    return content


def _slice_json(recalls: PairRecalls, which: Slice) -> dict[str, Any]:
    old, new = recalls.old[which], recalls.new[which]
    return {
        **slice_json(which, old.objects),
        "threat": None if recalls.is_clean else recalls.pair.new.threat.label,
        "old": old.value,
        "new": new.value,
        "interval": interval_of(estimate(difference(new, old))),
    }


def as_markdown(decision: Decision) -> str:
    first, *details = _tables(decision, _MOST_ROWS)
    details += _recall_tables(decision)[:1]
    heading, _, table = first.to_markdown().partition("\n\n")
    opening = [" ".join(sentences.reason(decision)), *sentences.cautions(decision)]
    parts = [f"{heading}\n", *(f"{markdown(text)}\n" for text in opening if text), table]
    remarks = sentences.remarks(decision.pairing)
    if remarks:
        parts.append("".join(f"- {markdown(line)}\n" for line in remarks))
    return "\n".join([*parts, *(f"#{table.to_markdown()}" for table in details)])


def page_of(decision: Decision, subject: str, sources: list[Part]) -> Page:
    """Ask while the stores are open."""

    def panel(axis: str, *measures: str) -> Panel:
        bars = []
        for each in decision.judged:
            own = each.difference
            change = _difference(own)
            if own.measure in measures and change is not None:
                is_hatched = each.direction not in ("worse", "better")
                bars.append(Bar(_capitalised(sentences.full_name(own, decision)), change, _interval(own), is_hatched))
        return Panel(axis, bars, None, signed)

    first, *details = _tables(decision, len(decision.judged))
    panels = [
        panel("Change in points", "pooled_ap50", "recall", "precision"),
        panel("Change in the breaking point %", "breaking_point"),
    ]
    return Page(
        title="Comparison",
        subject=subject,
        verdict=decision.verdict.outcome if decision.verdict else None,
        conclusion=sentences.conclusion(decision),
        chart=bar_chart("New less old; below zero is worse", panels, "A hatched bar could be chance."),
        results=[
            first,
            *details[:1],
            *folded(*details[1:]),
            *first_open(folded(*_recall_tables(decision)), 3, "tables of recall"),
        ],
        pictures=old_and_new(decision.losses),
        remarks=[*sentences.cautions(decision), *sentences.remarks(decision.pairing)],
        sources=sources,
    )


def _tables(decision: Decision, most: int) -> list[Table]:
    names = sentences.victim_names(decision)
    note = _METHOD
    if len(decision.judged) > most:
        note += f" These are the worst {most} of {len(decision.judged)} figures; --json has them all."
    lines = [[names[each.difference], *_cells(each)] for each in decision.judged[:most]]
    tables = [Table(sentences.headline(decision), _HEADER, lines, text_columns=4, note=note)]
    differences = [each.difference for each in decision.judged if each.difference.measure == "pooled_ap50"]
    changed = next((own for own in differences if _changed_classes(own)), None)
    if decision.losses.classes:
        tables.append(losses_table(decision.losses))
    if changed and changed.objects:
        header = ["Image", "Class", "Box", "Old score", "New score"]
        tables.append(Table("The objects that changed most", header, list(map(_object_cells, changed.objects)), 3))
    return tables


def _recall_tables(decision: Decision) -> list[Table]:
    """For each detector, a line for each slice and a column for each threat. Many threats take several tables."""
    names = sentences.victim_names(decision)
    with_recalls = [each.difference for each in decision.judged if each.difference.recalls]
    tables = []
    for group in grouped(with_recalls, names.get):
        recalls = sorted((own for each in group for own in each.recalls), key=lambda own: not own.is_clean)
        for start in range(0, len(recalls), _THREATS_A_TABLE):
            tables.append(_recall_table(names[group[0]], recalls[start : start + _THREATS_A_TABLE]))
    return tables


def _recall_table(victim: str, recalls: list[PairRecalls]) -> Table:
    def cell(own: PairRecalls, which: Slice) -> Cell:
        return change(value_of(own.old.get(which)), value_of(own.new.get(which)), sides=("old", "new"))

    def heading(own: PairRecalls) -> str:
        row = own.pair.new
        if own.is_clean:
            return "Clean"
        return row.threat.label if row.limits.corruption else f"{row.attack}, {row.threat.label}"

    first = recalls[0]
    lines: list[list[Cell]] = [
        [each.label, first.old[each].objects, *(cell(own, each) for own in recalls)]
        for each in shown_slices(first.slices)
    ]
    note = "Old → new. A slice that has really got worse is among the figures above, and the JSON has every slice."
    title = f"Recall % by slice: {victim}, {heading(first).lower() if first.is_clean else heading(first)}"
    if len(recalls) > 1:
        title += f" and {len(recalls) - 1} more"
    return Table(title, ["Slice", "Objects", *map(heading, recalls)], lines, note=note)


def _cells(judged: Judged) -> list[Cell]:
    own = judged.difference

    def in_unit(value: float) -> str:
        if own.measure == "false_alarms":
            return f"{value:+.2f}"
        return f"{signed(value)} %" if own.measure == "breaking_point" else signed(value)

    form = sentences.form_of(own)
    return [
        _capitalised(sentences.figure_name(own)),
        judged.direction,
        judged.verdict.outcome if judged.verdict else None,
        number(own.old, form),
        number(own.new, form),
        number(_difference(own), in_unit),
        between(_interval(own), in_unit),
    ]


def _object_cells(own: ObjectChange) -> list[Cell]:
    box = ", ".join(f"{side:.0f}" for side in own.box)
    return [own.image, own.name, box, number(own.old, "{:.2f}".format), number(own.new, "{:.2f}".format)]


def _changed_classes(own: Difference) -> list[Difference]:
    """By the change times the number of objects, so that a class of one object does not lead."""
    weights = {each: abs(_difference(each) or 0) * _objects(each) for each in own.classes}
    return sorted((each for each in weights if weights[each] > 1e-3), key=lambda each: -weights[each])[:MOST_NAMED]


def _objects(own: Difference) -> int:
    return own.change.objects if own.change else 0


def _difference(own: Difference) -> float | None:
    return _in_its_unit(own, value_of(own.change))


def _interval(own: Difference) -> list[float | None] | None:
    """Equal predictions leave nothing to chance, and so have none."""
    ends = None if own.change and own.change.is_exact else interval_of(own.change)
    return ends and [_in_its_unit(own, end) for end in ends]


def _in_its_unit(own: Difference, change: float | None) -> float | None:
    return 100 * (change - 1) if own.measure == "breaking_point" and change is not None else change


def _capitalised(text: str) -> str:
    return text[0].upper() + text[1:]
