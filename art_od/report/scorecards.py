"""An audit's scorecards as a table."""

from collections.abc import Sequence
from typing import Any

from art_od.evaluation.results.scorecards import PARTS
from art_od.report.cells import Cell, Figures, number, shown, significant, with_interval
from art_od.report.table import Table
from art_od.report.tables import labelling, short_names

TITLES = {
    "standard": "White-box: AP50 lost %",
    "breaking_point": "Breaking point",
    "black_box": "Black-box: AP50 lost %",
    "patch": "Patches: AP50 lost %",
    "corruptions": "Corruptions: AP kept %",
}


def card_names(cards: Sequence[dict[str, Any]]) -> list[str]:
    short = short_names({card["victim"] for card in cards})
    varying = [key for key in ("data", "run") if len({card.get(key) for card in cards} - {None}) > 1]
    return [
        ", ".join(
            [" + ".join([short[card["victim"]], *(card["defences"] or ())]), *(card[key] or "" for key in varying)]
        )
        for card in cards
    ]


def scorecard_table(cards: Sequence[dict[str, Any]]) -> Table | None:
    if not cards:
        return None
    names = card_names(cards)
    body: list[list[Cell]] = [
        [name, card["images"], card["clean_ap50"], *(figure_of(card, part) for part in PARTS)]
        for name, card in zip(names, cards, strict=True)
    ]
    notes = [
        "In brackets are 95 % intervals.",
        "The breaking point is the RMS change, in 8-bit levels, that takes half of the AP50.",
        *["‡ There is reason to doubt this figure; see the remarks."]
        * any(card[part]["warnings"] for card in cards for part in PARTS),
    ]
    for name, card in zip(names, cards, strict=True):
        for why in dict.fromkeys(filter(None, (card[part]["not_measured"] for part in PARTS))):
            parts = ", ".join(part.replace("_", " ") for part in PARTS if card[part]["not_measured"] == why)
            notes.append(f"Not measured, which does not mean safe, for {name} ({parts}): {why}.")
    title = f"Scorecards of {cards[0]['version']}"
    title += labelling(cards)
    return Table(title, ["Victim", "Images", "Clean AP50", *map(TITLES.__getitem__, PARTS)], body, note=" ".join(notes))


def figure_of(card: dict[str, Any], part: str) -> Figures:
    own = card[part]
    if own["figure"] is None:
        return number(None, missing="not measured" if own["not_measured"] else f"{own['off_ladder']} the ladder")
    form: Any = significant if part == "breaking_point" else shown
    return with_interval(number(own["figure"], form), own["interval"], form, " ‡" * bool(own["warnings"]))
