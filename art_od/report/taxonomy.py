"""The attacks' rows of the survey's taxonomy, as a table."""

from typing import Any

from art_od.attacks.bases.taxonomy import Taxonomy
from art_od.report.cells import Cell
from art_od.report.table import Table

_USUAL = ("environment", "frequency", "specificity", "region", "locality")


def taxonomy_table(attacks: list[dict[str, Any]]) -> Table:
    """For attacks as the registry describes them."""
    rows: list[list[Cell]] = []
    for attack in attacks:
        own, authors = attack["taxonomy"], attack["citation"].partition(",")[0]
        rows.append(
            [
                attack["name"],
                f"after {authors}" if attack["after"] else authors,
                ", ".join(attack["needs"]),
                " ".join(each[0].upper() for each in own["knowledge"]),
                own["outcome"] + ", targeted" * own["targeted"],
                ", ".join(own["components"]),
                ", ".join(own["constraints"]) or "none",
                ", ".join(own[axis] for axis in _USUAL if own[axis] != getattr(Taxonomy(), axis)),
            ]
        )
    header = ["Name", "Source", "Needs", "Knowledge", "Outcome", "Components", "Constraint", "Otherwise"]
    usual = ", ".join(getattr(Taxonomy(), axis) for axis in _USUAL)
    note = f"W, G and B are white-, gray- and black-box. Unless the last column says otherwise: {usual}."
    return Table("Taxonomy", header, rows, text_columns=len(header), note=note)
