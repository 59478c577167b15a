"""An audit's scorecards as JSON, a table, a chart and a conclusion."""

from collections.abc import Callable, Sequence
from typing import Any, cast

from typing_extensions import NotRequired, TypedDict

from art_od.analyses.audit.measure import KEPT, PARTS, Part, Scorecard
from art_od.analyses.breaking_point.measure import BreakingPoint
from art_od.analyses.breaking_point.present import breaking_conclusion
from art_od.analyses.evaluation.names import DOUBTED
from art_od.analyses.evaluation.present import SubjectJson, subject_json
from art_od.core.grouping import distinct, varies
from art_od.report.cells import Cell, Figures, number, shown, significant, with_interval
from art_od.report.charts import Bar, Panel, Picture, bar_chart
from art_od.report.sentences import Conclusion, labelled, listed, short_names, spread
from art_od.report.table import Table

TITLES = {
    "standard": "White-box: AP50 lost %",
    "breaking_point": "Breaking point",
    "black_box": "Black-box: AP50 lost %",
    "patch": "Patches: AP50 lost %",
    "corruptions": "Corruptions: AP50 kept %",
    "camera": "Camera: AP50 kept %",
}
_SENTENCES = {
    "standard": "A white-box attack at L-inf 10/255 takes {} of the pooled AP50.",
    "black_box": "A black-box one takes {}.",
    "patch": "Patches on up to a fifth of each object take {}.",
    "corruptions": "Noise, blur, weather and compression leave {} of the pooled AP50.",
    "camera": "Night, rain, glare, dirt and distance leave {}.",
}
_BLACK_BOX_ALONE = "A black-box attack at L-inf 10/255 takes {} of the pooled AP50."


class PartJson(TypedDict):
    figure: float | None
    interval: list[float | None] | None
    images: int | None
    not_measured: str | None
    warnings: list[str]
    off_ladder: NotRequired[str | None]
    mpc: NotRequired[float | None]
    attack_version: NotRequired[str]
    surrogates: NotRequired[list[str]]


class ScorecardJson(SubjectJson):
    """If no row has scores, all but its `victim`, `version` and parts is `None`."""

    version: str
    seed: int
    clean_pooled_ap50: float | None
    clean_ap50: float | None
    standard: PartJson
    breaking_point: PartJson
    black_box: PartJson
    patch: PartJson
    corruptions: PartJson
    camera: PartJson


def scorecard_json(card: Scorecard) -> ScorecardJson:
    content: dict[str, Any] = dict.fromkeys(ScorecardJson.__annotations__)
    if card.row:
        content |= {**subject_json(card.row), "seed": card.row.seed}
        content |= {"clean_pooled_ap50": card.row.clean_score, "clean_ap50": card.row.figures.clean.ap50}
    content |= {"victim": card.victim, "version": card.version}
    content |= {name: _part_json(name, part) for name, part in card.parts.items()}
    return cast(ScorecardJson, content)


def _part_json(name: str, part: Part) -> PartJson:
    content: PartJson = {
        "figure": part.figure,
        "interval": None if part.interval is None else list(part.interval),
        "images": part.images,
        "not_measured": part.not_measured,
        "warnings": list(map(str, part.doubts)),
    }
    if part.not_measured:
        return content
    if name == "breaking_point":
        return {**content, "off_ladder": part.off_ladder}
    if name in KEPT:
        return {**content, "mpc": part.mpc}
    return {**content, "attack_version": part.rows[0].attack_version, "surrogates": part.rows[0].surrogates}


def sample_note(part: str, counts: Sequence[int | None]) -> str:
    """For a part that did not take all the images."""
    return f"{TITLES[part].partition(':')[0]}: from {listed(map(str, counts))} of the images."


def scorecard_table(cards: Sequence[Scorecard]) -> Table | None:
    if not cards:
        return None
    names = _names(cards)
    lines: list[list[Cell]] = []
    for card in cards:
        cells = [part_cell(name, part, is_doubted=bool(part.doubts)) for name, part in card.parts.items()]
        clean = [len(card.row.images), card.row.clean_score] if card.row else [None, None]
        lines.append([names[card], *clean, *cells])
    notes = [
        "All figures are of the pooled AP50, and in brackets are 95 % intervals.",
        "The breaking point is the RMS change, in 8-bit levels, that takes half of the AP50.",
    ]
    for name in PARTS:
        fewer = distinct(card.parts[name].images for card in cards if card.row and _has_fewer(card, name))
        if fewer:
            notes.append(sample_note(name, fewer))
    if any(part.doubts for card in cards for part in card.parts.values()):
        notes.append(DOUBTED)
    for card in cards:
        for why in distinct(part.not_measured for part in card.parts.values() if part.not_measured):
            missing = ", ".join(_spelled(name) for name, part in card.parts.items() if part.not_measured == why)
            notes.append(f"Not measured, which does not mean safe, for {names[card]} ({missing}): {why}.")
    title = labelled(f"Scorecards of {cards[0].version}", (card.row.labels for card in cards if card.row))
    header = ["Victim", "Images", "Clean pooled AP50", *(TITLES[name] for name in PARTS)]
    further = {"Data": [card.row.data if card.row else None for card in cards]}
    return Table(title, header, lines, note=" ".join(notes), further=further)


def _has_fewer(card: Scorecard, name: str) -> bool:
    images = card.parts[name].images
    return bool(images and card.row and images < len(card.row.images))


def part_cell(name: str, part: Part, *, is_doubted: bool) -> Figures:
    if part.figure is None:
        return number(None, missing="not measured" if part.not_measured else f"{part.off_ladder} the ladder")
    return with_interval(number(part.figure, _form(name)), part.interval, _form(name), " ‡" if is_doubted else "")


def audit_chart(cards: Sequence[Scorecard]) -> Picture | None:
    panels = []
    for name in PARTS:
        sturdier = "higher" if name in ("breaking_point", *KEPT) else "lower"
        top = None if name == "breaking_point" else 100
        panels.append(Panel(f"{TITLES[name]} ({sturdier} is sturdier)", _bars(cards, name), top, _form(name)))
    return bar_chart("The audit's figures", panels)


def audit_conclusion(cards: Sequence[Scorecard], points: Sequence[BreakingPoint]) -> Conclusion:
    audited = {(card.victim, card.run) for card in cards if not card.parts["breaking_point"].not_measured}
    ranking = breaking_conclusion([point for point in points if (point.row.victim, point.row.run) in audited])
    own = Conclusion(ranking.found, ranking.sure)
    widths = []
    for name, sentence in _SENTENCES.items():
        bars = _bars(cards, name)
        if bars:
            sentence = _BLACK_BOX_ALONE if name == "black_box" and not own.found else sentence
            own.found.append(sentence.format(spread([(bar.label, bar.value) for bar in bars])))
        widths += [(bar.interval[1] or 0) - (bar.interval[0] or 0) for bar in bars if bar.interval]
    if widths:
        own.sure.append(f"The intervals of the percentages are up to {max(widths):.0f} points wide.")
    missing = [_spelled(name) for name in PARTS if any(card.parts[name].not_measured for card in cards)]
    if missing:
        own.doubts.append(f"Not everything was measured ({listed(missing)}), and that does not mean safe.")
        own.advice.append("The scorecard says why each part is missing.")
    else:
        own.advice.append(
            "Look for a remedy with `art-od study what-helps`, and gate later models with `art-od compare`."
        )
    return own


def _names(cards: Sequence[Scorecard]) -> dict[Scorecard, str]:
    """Each one's detector, with its data and run where the cards differ in those."""
    short = short_names({card.victim for card in cards})
    has_several_data = varies((card.row for card in cards if card.row), lambda row: row.data)
    has_several_runs = varies(cards, lambda card: card.run)
    names = {}
    for card in cards:
        parts = [" + ".join([short[card.victim], *(card.row.defences if card.row else ())])]
        if has_several_data and card.row:
            parts.append(card.row.data)
        if has_several_runs:
            parts.append(card.run)
        names[card] = ", ".join(parts)
    return names


def _bars(cards: Sequence[Scorecard], name: str) -> list[Bar]:
    parts = [(label, card.parts[name]) for card, label in _names(cards).items()]
    return [Bar(label, part.figure, part.interval) for label, part in parts if part.figure is not None]


def _form(name: str) -> Callable[[Any], str]:
    return significant if name == "breaking_point" else shown


def _spelled(name: str) -> str:
    return name.replace("_", " ")
