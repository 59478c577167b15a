"""Whatever a reader must know before trusting the figures of some rows, each said once."""

from collections import Counter
from collections.abc import Collection, Sequence

from art_od.analyses.evaluation.measure import ScoredRow
from art_od.analyses.evaluation.names import Names
from art_od.core.errors import abridged
from art_od.core.grouping import distinct, grouped
from art_od.report.cells import shown
from art_od.results.conditions import tags_of
from art_od.results.notices import Kind
from art_od.results.row import Row

_MOST_ALIKE = 3
_SEARCHED = "A breaking point is found from rows with RMS bounds, which are not standard (†)."


def remarks(rows: Sequence[ScoredRow], rungs: Collection[Row] = (), *, with_departures: bool = True) -> list[str]:
    """`rungs` are the rows that are steps of a search. Ask while their store is open."""
    names = Names(rows)
    with_threshold = [row for row in rows if row.figures.lowest_score is not None]
    with_threshold.sort(key=lambda row: row.figures.lowest_score or 0, reverse=True)
    lowest = {row.victim: row for row in with_threshold}  # Each row has a figure of its own, and the least will do.
    doubted = Counter((names.victim(row), doubt) for row in rows for doubt in row.doubts)
    found = []
    for row in rows:
        found += _of_status(row, names)
        for departure in row.departures if with_departures else ():
            is_searched = row in rungs and departure.kind is Kind.OTHER_NORM  # A search has many bounds.
            found.append(_SEARCHED if is_searched else f"Not standard (†): {departure}.")
        if row.limits.view_ranges:
            found.append(f"{row.attack} has its own constraint in place of the bound: {row.threat.label}.")
        for doubt in row.doubts:
            count = doubted[names.victim(row), doubt]
            subject = names.attack(row) if count <= _MOST_ALIKE else f"in {count} rows"
            found.append(f"{names.victim(row)}, {subject}: {doubt}.")
        found += [f"{note}." for note in row.notes if note.kind is not Kind.OWN_THRESHOLD or lowest[row.victim] is row]
        found += _of_data(row, names.detectors[row.victim])
    for own in grouped(rows, lambda row: (row.run, row.image_set_key)):
        found += [f"{note}." for note in tags_of(own[0]).notes]
    return distinct(map(shown, found))


def _of_status(row: ScoredRow, names: Names) -> list[str]:
    victim = names.detectors[row.victim]
    found = []
    if row in names.victim_versions:
        found.append(f"{victim} changed between runs. Its versions are told apart in brackets, and never combined.")
    if row in names.data_versions:
        found.append("The images or annotations differ between rows. Each set is named, and none are combined.")
    if not row.is_scored:
        found.append(f"{names.victim(row)}, {names.attack(row)} has no scores: {row.why_unscored}.")
    elif row.clean_score == 0 or (row.clean_score is None and not row.images.annotated):
        found.append(f"{victim} finds nothing in the clean images, so no drop can be measured.")
    return found


def _of_data(row: ScoredRow, victim: str) -> list[str]:
    found = [f"{note}." for note in row.images.notes]
    if not row.images.annotated:
        found.append("The data has no annotations, so the references are model-labelled: confident clean predictions.")
    if row.images.skipped:
        found.append(f"{len(row.images.skipped)} left out: {abridged(row.images.skipped, 3)}.")
    if row.unknown_classes:
        found.append(
            f"{victim} lacks these classes of the data, which count as missed: {abridged(row.unknown_classes)}."
        )
    if row.unscored_classes:
        unscored = abridged(row.unscored_classes, 4)
        found.append(f"The data lacks these classes of {victim}, which are not scored: {unscored}.")
    return found
