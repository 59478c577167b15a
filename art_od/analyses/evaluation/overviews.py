"""The tables that set rows against each other: worst cases, transfer and classes."""

from collections.abc import Sequence

from art_od.analyses.evaluation.combining import WorstCase
from art_od.analyses.evaluation.measure import ClassFigures, ScoredRow
from art_od.analyses.evaluation.names import Names, budget, footnotes, marks, standing_alone
from art_od.analyses.evaluation.tables import drop_interval
from art_od.core.grouping import distinct, grouped
from art_od.report.cells import Cell
from art_od.report.sentences import labelled
from art_od.report.table import Table

_MOST_CLASS_LINES = 1200
_CLASS_HEADER = ["Class", "Objects", "Clean AP50", "AP50", "Drop %"]


def most_telling_first(cases: Sequence[WorstCase], names: Names) -> list[WorstCase]:
    """Those under the standard L-inf budget come first, and of a detector's versions the newest."""
    ordered = list(cases)
    by_age = sorted((case.row for case in cases), key=lambda row: row.created or "")
    newest = {names.victim(row): row.created or "" for row in by_age}
    if len({(row.victim, row.run) for row in by_age}) < len(newest):
        ordered.sort(key=lambda case: newest[names.victim(case.row)], reverse=True)
    ordered.sort(key=lambda case: (not case.row.is_standard, case.row.threat.kind != "linf", -case.row.limits.queries))
    return ordered


def worst_attack(row: ScoredRow, names: Names) -> str:
    """The name of a worst case's attack, without what `worst_setting` says."""
    return names.attack(row, without=("queries", "epsilon", "jpeg_quality", "data", "run"))


def worst_setting(row: ScoredRow, names: Names) -> str:
    return ", ".join([budget(row), *names.setting(row, without=("queries", "epsilon"))])


def worst_case_table(cases: Sequence[WorstCase], names: Names) -> Table:
    victims = [names.victim(case.row) for case in cases]

    def place(case: WorstCase) -> tuple[int, bool, str, float, int]:
        row = case.row
        bound = row.limits.epsilon or row.limits.rms or 0
        return victims.index(names.victim(row)), row.threat.kind != "linf", row.threat.kind, bound, row.limits.queries

    def attack(row: ScoredRow) -> str:
        name = worst_attack(row, names)
        return (f"{name} (control)" if row.control else name) + marks(row)

    cases = sorted(cases, key=place)
    rows = [case.row for case in cases]
    note = (
        "The scores are pooled AP50. A worst case is taken within one detector, set of images, threat and budget. "
        "Controls stand apart."
    )
    table = Table.of(
        labelled("Worst cases", (row.labels for row in rows)),
        cases,
        {
            "Victim": lambda case: names.victim(case.row),
            "Budget": lambda case: worst_setting(case.row, names),
            "Worst attack": lambda case: attack(case.row),
            "Attacks": lambda case: len(case.rows),
            "Clean": lambda case: case.row.clean_score,
            "Worst": lambda case: case.row.score,
            "Mean": lambda case: case.mean_score,
            "Drop %": lambda case: case.row.drop,
            "95 % interval": lambda case: drop_interval(case.row),
            "Control": lambda case: case.control_score,
        },
        text_columns=3,
        note=f"{note} {footnotes(rows)}".strip(),
    )
    return standing_alone(table, rows)


def transfer_table(rows: Sequence[ScoredRow]) -> Table | None:
    """Each detector's drop on each set of images that more than one detector scored."""
    names = Names(rows)
    groups = grouped(rows, lambda row: (row.attack_key, row.attack, row.data, row.images.digest, row.run))
    sets = [group for group in groups if len(group) > 1]
    if not sets:
        return None
    header = [f"{names.attack(own[0], without=['source'])} on {names.detectors[own[0].source]}" for own in sets]
    drops = [{names.victim(row): row.drop for row in own} for own in sets]
    victims = distinct(name for own in drops for name in own)
    lines: list[list[Cell]] = [[name, *(own.get(name) for own in drops)] for name in victims]
    return Table("Transfer", ["Scored on", *header], lines, note="Pooled AP50 drop in percent.", shaded=len(sets))


def classes_table(rows: Sequence[ScoredRow]) -> Table:
    """The classes of all rows."""
    names = Names(rows)
    lines = []
    for row in rows:
        start = names.both(row)
        lines += [[*start, *line] for line in _class_lines(row)]
    title = labelled("AP50 by class", (row.labels for row in rows))
    table = Table(title, ["Victim", "Attack", *_CLASS_HEADER], lines, text_columns=3)
    return standing_alone(table, [row for row in rows for _ in row.figures.classes])


def class_tables(rows: Sequence[ScoredRow], names: Names) -> list[Table]:
    """One for each of the first rows, as many as a page has room for."""
    most = _MOST_CLASS_LINES // max([1, *(len(row.figures.classes) for row in rows)])
    note = "The most harm comes first, which is the AP50 lost times the number of objects."
    return [
        standing_alone(
            Table("Classes: {}, {}".format(*names.both(row)), _CLASS_HEADER, _class_lines(row), note=note),
            [row] * len(row.figures.classes),
        )
        for row in rows[: max(most, 1)]
    ]


def _class_lines(row: ScoredRow) -> list[list[Cell]]:
    def harm(own: ClassFigures) -> float:
        return own.objects * ((own.clean.ap50 or 0) - (own.adversarial.ap50 or 0))

    return [
        [own.name, own.objects, own.clean.ap50, own.adversarial.ap50, own.ap50_drop]
        for own in sorted(row.figures.classes, key=harm, reverse=True)
    ]
