"""What an audit says."""

from collections.abc import Sequence
from typing import Any

from art_od.evaluation.results.scorecards import PARTS
from art_od.report.cells import shown, significant
from art_od.report.charts import Bar, Panel, Picture, bar_chart
from art_od.report.conclusions import breaking
from art_od.report.conclusions.words import listed, spread
from art_od.report.gathered import Gathered
from art_od.report.page import Conclusion
from art_od.report.scorecards import TITLES, card_names

_SENTENCES = {
    "standard": "A white-box attack at L-inf 10/255 takes {} of the AP50.",
    "black_box": "A black-box one takes {}.",
    "patch": "Patches on a fifth of each object take {}.",
    "corruptions": "Noise, blur, weather and compression leave {} of the AP.",
}
_ALONE = "A black-box attack at L-inf 10/255 takes {} of the AP50."


def conclusion(figures: Gathered) -> Conclusion:
    cards = dict(zip(card_names(figures.cards), figures.cards, strict=True))
    audited = {(card["victim"], card["run"]) for card in cards.values() if not card["breaking_point"]["not_measured"]}
    ranking = breaking.conclusion([each for each in figures.points if (each["victim"], each["run"]) in audited])
    found, widths = [*ranking.found], []
    for part, sentence in _SENTENCES.items():
        if own := [(name, card[part]["figure"]) for name, card in cards.items() if card[part]["figure"] is not None]:
            found.append((_ALONE if part == "black_box" and not found else sentence).format(spread(own)))
        widths += [ends[1] - ends[0] for card in cards.values() if (ends := card[part]["interval"])]
    sure = [
        *ranking.sure,
        *(f"The intervals of the percentages are up to {each:.0f} points wide." for each in sorted(widths)[-1:]),
    ]
    missing = [part.replace("_", " ") for part in PARTS if any(card[part]["not_measured"] for card in cards.values())]
    doubts = [f"Not everything was measured ({listed(missing)}), and that does not mean safe."] * bool(missing)
    advice = "Look for a remedy with `art-od study what-helps`, and gate later models with `art-od compare`."
    return Conclusion(found, sure, doubts, ["The scorecard says why each part is missing." if missing else advice])


def chart(cards: Sequence[dict[str, Any]]) -> Picture | None:
    def panel(part: str) -> Panel:
        named = zip(card_names(cards), (card[part] for card in cards), strict=True)
        bars = [Bar(name, own["figure"], own["interval"]) for name, own in named if own["figure"] is not None]
        axis = f"{TITLES[part]} ({'higher' if part in ('breaking_point', 'corruptions') else 'lower'} is sturdier)"
        return Panel(axis, bars, None, significant) if part == "breaking_point" else Panel(axis, bars, 100, shown)

    return bar_chart("The audit's figures", [*map(panel, PARTS)])
