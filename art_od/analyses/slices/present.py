"""Recall by slice, and the weak slices, as JSON, tables, sentences and photographs."""

from collections.abc import Iterable, Mapping, Sequence

from typing_extensions import TypedDict

from art_od.analyses.evaluation.names import Names, footnotes, marks
from art_od.analyses.slices.measure import Recall, RowRecalls, Slice
from art_od.analyses.slices.photographs import PHOTOGRAPHED_SEARCHES, weak_photographs
from art_od.analyses.slices.search import RowSearch, WeakSlice
from art_od.core.grouping import grouped
from art_od.report.cells import Cell, between, number, with_interval
from art_od.report.page import Heading, Part
from art_od.report.photographs import OBJECTS_LEGEND, Allowance
from art_od.report.sentences import Conclusion, counted, labelled, listed, percent
from art_od.report.table import Table

_THREATS_A_TABLE = 5
_PICTURE_BYTES = 2_000_000
_MOST_SHOWN = {"tag": 40, "size": 3, "class": 12}
_MOST_TOLD = 3
_SIZES = "Small is under 32x32 pixels, and large over 96x96."


class SliceJson(TypedDict):
    kind: str
    name: str
    value: str
    objects: int


class RecallJson(SliceJson):
    clean_recall: float | None
    recall: float
    interval: list[float | None] | None


class RowRecallsJson(TypedDict):
    row: str
    confidence: float
    slices: list[RecallJson]


class WeakSliceJson(SliceJson):
    victim: str
    data: str
    confidence: float
    recall: float
    interval: list[float | None] | None
    recall_of_rest: float
    searched: int
    worst_images: list[str]


def slice_json(which: Slice, objects: int) -> SliceJson:
    return {"kind": which.kind, "name": which.name, "value": which.value, "objects": objects}


def recalls_json(own: RowRecalls) -> RowRecallsJson:
    def entry(recall: Recall) -> RecallJson:
        clean = own.clean.get(recall.slice)
        return {
            **slice_json(recall.slice, recall.objects),
            "clean_recall": clean.value if clean else None,
            "recall": recall.value,
            "interval": recall.interval,
        }

    return {"row": own.row.id, "confidence": own.row.confidence, "slices": list(map(entry, own.attacked.values()))}


def weak_json(searches: Sequence[RowSearch]) -> list[WeakSliceJson]:
    return [
        {
            **slice_json(weak.slice, weak.objects),
            "victim": own.row.victim,
            "data": own.row.data,
            "confidence": own.row.confidence,
            "recall": weak.recall,
            "interval": weak.interval,
            "recall_of_rest": weak.rest,
            "searched": own.search.searched,
            "worst_images": [own.row.store.image(own.row.images.keys[place]).file for place in weak.worst_images],
        }
        for own in searches
        for weak in own.search.weak
    ]


def shown_slices(slices: Iterable[Slice]) -> list[Slice]:
    """As many of each kind as a table has room for."""
    return [each for own in grouped(slices, lambda each: each.kind) for each in own[: _MOST_SHOWN[own[0].kind]]]


def recall_tables(recalls: Sequence[RowRecalls], names: Names) -> list[Table]:
    """For each detector, a line for each slice and a column for each threat. Many threats take several tables."""
    tables = []
    for group in grouped(recalls, lambda own: (names.victim(own.row), own.row.clean_key, own.row.confidence)):
        threats = [own for own in group if not own.row.is_clean]
        for start in range(0, max(len(threats), 1), _THREATS_A_TABLE):
            tables.append(_recall_table(group[0], threats[start : start + _THREATS_A_TABLE], names))
    return tables


def _recall_table(first: RowRecalls, threats: Sequence[RowRecalls], names: Names) -> Table:
    row = first.row
    slices = shown_slices(first.clean)
    header = [names.attack(own.row) + marks(own.row) for own in threats]
    lines: list[list[Cell]] = [
        [
            each.label,
            first.clean[each].objects,
            _cell(first.clean, each),
            *(_cell(own.attacked, each) for own in threats),
        ]
        for each in slices
    ]
    title = f"Recall % at {row.confidence:g} by slice: {names.victim(row)}"
    if threats:
        title += f", {names.attack(threats[0].row)}" + (f" and {len(threats) - 1} more" if len(threats) > 1 else "")
    notes = ["In brackets are 95 % intervals.", _SIZES, footnotes([own.row for own in threats])]
    if len(slices) < len(first.clean):
        notes.append(f"tables/slices.csv has all {len(first.clean)} slices.")
    return Table(
        labelled(title, [row.labels]), ["Slice", "Objects", "Clean", *header], lines, note=" ".join(notes).strip()
    )


def _cell(recalls: Mapping[Slice, Recall], which: Slice) -> Cell:
    own = recalls.get(which)
    return with_interval(number(own.value), own.interval) if own else None


def slices_table(recalls: Sequence[RowRecalls]) -> Table:
    """Every slice of every row."""
    header = [
        "row",
        "victim",
        "attack",
        "threat",
        "confidence",
        "kind",
        "name",
        "value",
        "objects",
        "clean recall",
        "recall",
    ]
    lines: list[list[Cell]] = []
    for own in recalls:
        row = own.row
        start: list[Cell] = [row.id, row.victim, row.attack, row.threat.label, row.confidence]
        for each, recall in own.attacked.items():
            cells = [_cell(own.clean, each), _cell(own.attacked, each)]
            lines.append([*start, each.kind, each.name, each.value, recall.objects, *cells])
    return Table("Slices", header, lines)


def weak_conclusion(searches: Sequence[RowSearch], names: Names) -> Conclusion:
    found = []
    for own in [each for each in searches if each.search.weak][:_MOST_TOLD]:
        first, *others = own.search.weak
        sentence = (
            f"In the clean images, {names.victim(own.row)} finds {percent(first.recall)} of the objects "
            f"with {_quoted(first)}, and {percent(first.rest)} of the others."
        )
        if others:
            sentence += f" It is also weaker with {listed(map(_quoted, others))}."
        found.append(sentence)
    return Conclusion(found)


def weak_table(own: RowSearch, names: Names) -> Table:
    note = (
        f"Of {counted(own.search.searched, 'slice')} that were searched, these are really worse than the rest, "
        "allowing for that number and for the sizes of their objects. Brightness, contrast and sharpness are of the "
        f"grey picture, and crowding is its number of objects. {_SIZES}"
    )
    return Table.of(
        f"Weak slices of {names.victim(own.row)}, at a confidence of {own.row.confidence:g}",
        own.search.weak,
        {
            "Slice": lambda weak: weak.slice.label,
            "Objects": lambda weak: weak.objects,
            "Recall %": lambda weak: weak.recall,
            "95 % interval": lambda weak: between(weak.interval),
            "Recall of the rest %": lambda weak: weak.rest,
        },
        note=note,
    )


def weak_parts(searches: Sequence[RowSearch], names: Names) -> list[Part]:
    """The page's section. Ask while the store is open."""
    parts: list[Part] = []
    room = Allowance(_PICTURE_BYTES)
    for place, own in enumerate(searches):
        if not own.search.weak:
            searched = counted(own.search.searched, "slice")
            parts.append(f"Of {searched}, none is shown to be worse than the rest for {names.victim(own.row)}.")
            continue
        parts.append(weak_table(own, names))
        for weak in own.search.weak if place < PHOTOGRAPHED_SEARCHES else ():
            photographs = [each for each in weak_photographs(own.row, weak) if room.takes(each.jpegs)]
            if photographs and OBJECTS_LEGEND not in parts:
                parts.append(OBJECTS_LEGEND)
            if photographs:
                parts += [Heading(f"The worst photographs with {_quoted(weak)}"), *photographs]
    return parts


def _quoted(weak: WeakSlice) -> str:
    return f"“{weak.slice.label}”"
