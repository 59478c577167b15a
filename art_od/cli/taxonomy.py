"""The attacks' rows of the survey's taxonomy, as a table."""

from typing import Any

from art_od.attacks.bases.taxonomy import Taxonomy
from art_od.report.cells import Cell
from art_od.report.table import Table

_HEADER = ["Name", "Source", "Needs", "Knowledge", "Outcome", "Components", "Constraint", "Otherwise"]
_USUAL = ("environment", "frequency", "specificity", "region", "locality")


def taxonomy_table(attacks: list[dict[str, Any]]) -> Table:
    """For attacks as `art-od list --json` describes them."""
    usual = ", ".join(getattr(Taxonomy(), axis) for axis in _USUAL)
    note = f"W, G and B are white-, gray- and black-box. Unless the last column says otherwise: {usual}."
    return Table("Taxonomy", _HEADER, [_line(attack) for attack in attacks], text_columns=len(_HEADER), note=note)


def _line(attack: dict[str, Any]) -> list[Cell]:
    own = Taxonomy(**attack["taxonomy"])
    authors = attack["citation"].partition(",")[0]
    return [
        attack["name"],
        f"after {authors}" if attack["after"] else authors,
        ", ".join(attack["needs"]),
        " ".join(each[0].upper() for each in own.knowledge),
        f"{own.outcome}, targeted" if own.targeted else own.outcome,
        ", ".join(own.components),
        ", ".join(own.constraints) or "none",
        ", ".join(getattr(own, axis) for axis in _USUAL if getattr(own, axis) != getattr(Taxonomy(), axis)),
    ]
