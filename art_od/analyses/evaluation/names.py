"""What rows are called in tables, charts and sentences."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from art_od.core.errors import abridged
from art_od.core.grouping import distinct, grouped, varies
from art_od.report.cells import Cell
from art_od.report.sentences import counted, short_names
from art_od.report.table import Table
from art_od.results.row import Row

DOUBTED = "‡ There is reason to doubt this figure; see the remarks."
_TERMS: dict[str, Callable[[Row], object]] = {
    "queries": lambda row: row.limits.queries,
    "jpeg_quality": lambda row: row.limits.jpeg_quality,
    "max_detections": lambda row: row.protocol.max_detections,
    "data": lambda row: row.data,
    "sample": lambda row: row.is_sample and len(row.images),
    "classes": lambda row: row.classes,
    "defences": lambda row: row.defences,
    "run": lambda row: row.run,
}


class Names:
    """How a set of rows is labelled: a term of their settings is spelled out only where they differ in it."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.detectors = short_names({name for row in rows for name in (row.victim, row.source, *row.surrogates)})
        self.victim_versions = _victim_versions(rows)
        """For each row whose victim's name stands for several detectors, a few characters that tell them apart."""
        self.data_versions = _data_versions(rows)
        """The same for the name of its data."""
        self._data = short_names({row.data for row in rows})
        self._varying = {name for name, term in _TERMS.items() if varies(rows, term)}
        bounded = [row for row in rows if not row.limits.corruption]
        if varies(bounded, lambda row: row.threat.label) or any(row.threat.kind != "linf" for row in bounded):
            self._varying.add("epsilon")
        uses = {(row.source, row.attack, *row.surrogates) for row in rows}
        self._sets_of_surrogates = Counter(use[:2] for use in uses)

    def victim(self, row: Row) -> str:
        defences = row.defences if "defences" in self._varying else []
        name = " + ".join([self.detectors[row.victim], *defences])
        return f"{name} [{self.victim_versions[row]}]" if row in self.victim_versions else name

    def attack(self, row: Row, *, without: Collection[str] = ()) -> str:
        if row.limits.corruption:
            return ", ".join([row.threat.label, *self.setting(row, without=[*without, "epsilon"])])
        name = row.attack
        if row.summary.tile:
            name += f" ({row.summary.tile}x{row.summary.tile} tile)"
        if self._sets_of_surrogates[row.source, row.attack] > 1:
            name += f" via {' + '.join(self.detectors[each] for each in row.surrogates)}"
        if row.is_oblivious:
            name += " without the defences"
        if row.is_transfer and "source" not in without:
            name += f" on {self.detectors[row.source]}"
        return ", ".join([name, *self.setting(row, without=without)])

    def setting(self, row: Row, *, without: Collection[str] = ()) -> list[str]:
        """The terms in which the rows differ."""
        terms = {
            "queries": _queries(row),
            "epsilon": row.threat.label,
            "jpeg_quality": f"JPEG {row.limits.jpeg_quality}" if row.limits.jpeg_quality else None,
            "max_detections": f"up to {row.protocol.max_detections} detections",
            "data": self._data[row.data],
            "sample": f"a sample of {len(row.images)}" if row.is_sample else None,
            "classes": f"only {abridged(row.classes, 3)}" if row.classes else None,
            "run": row.run,
        }
        texts = [text for name, text in terms.items() if text and name in self._varying and name not in without]
        if "data" not in without and row in self.data_versions:
            texts.append(f"{len(row.images)} images [{self.data_versions[row]}]")
        return texts

    def both(self, row: Row) -> list[Cell]:
        """The first two cells of its line in a table."""
        return [self.victim(row), self.attack(row) + marks(row)]


def budget(row: Row) -> str:
    return f"{_queries(row)}, {row.threat.label}"


def standing_alone(table: Table, rows: Sequence[Row], *, has_budget: bool = True) -> Table:
    """`table`, whose lines are those of `rows`, with all that a reader of its file needs to know of them."""
    columns: dict[str, Callable[[Row], Cell]] = {"Data": lambda row: row.data, "Images": lambda row: len(row.images)}
    shared = distinct(f"{counted(len(row.images), 'image')} of {short_names([row.data])[row.data]}" for row in rows)
    if has_budget:
        columns = {"Threat": lambda row: row.threat.label, "Query budget": lambda row: row.limits.queries, **columns}
    same = [own[0] for own in (shared, distinct(map(budget, rows)) if has_budget else []) if len(own) == 1]
    note = f"{table.note} Every line: {'; '.join(same)}.".strip() if same else table.note
    further = {name: [*map(cell, rows)] for name, cell in columns.items() if name not in table.header}
    return replace(table, note=note, further=further)


def marks(row: Row) -> str:
    text = "" if row.is_standard else " †"
    return f"{text} ‡" if row.doubts else text


def footnotes(rows: Sequence[Row]) -> str:
    notes = []
    if not all(row.is_standard for row in rows):
        notes.append("† Not standard.")
    if any(row.doubts for row in rows):
        notes.append(DOUBTED)
    return " ".join(notes)


def _queries(row: Row) -> str:
    return "1 query" if row.limits.queries == 1 else f"{row.limits.queries} queries"


def _victim_versions(rows: Sequence[Row]) -> dict[Row, str]:
    versions: dict[Row, str] = {}
    for group in grouped((row for row in rows if row.victim_digest), lambda row: (row.victim, row.defences, row.run)):
        digests = {row.victim_digest for row in group}
        # The same weights are identified anew on other images, and are then no other detector.
        on_each_data = grouped(group, lambda row: row.images.digest)
        differ_on_same_data = any(varies(own, lambda row: row.scorer) for own in on_each_data)
        if differ_on_same_data and len(digests) < len({row.scorer for row in group}):
            versions |= {row: row.scorer[:8] for row in group}
        elif differ_on_same_data or len(digests) > 1:
            versions |= {row: str(row.victim_digest)[:8] for row in group}
    return versions


def _data_versions(rows: Sequence[Row]) -> dict[Row, str]:
    groups = grouped((row for row in rows if not row.is_sample), lambda row: (row.data, row.run))
    mixed = [group for group in groups if varies(group, lambda row: row.images.digest)]
    return {row: row.images.digest[:8] for group in mixed for row in group}
