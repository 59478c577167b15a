"""Rankings as a table and as sentences."""

from collections.abc import Sequence

from art_od.analyses.evaluation.names import Names
from art_od.analyses.evaluation.ranking import Entrant, Ranking
from art_od.core.grouping import distinct, grouped
from art_od.report.cells import Cell, Figures, shown
from art_od.report.sentences import labelled, listed, percent
from art_od.report.table import Table

_MOST_TOLD = 2


def sturdier_table(rankings: Sequence[Ranking], names: Names) -> Table | None:
    if not rankings:
        return None
    victims = distinct(names.victim(row) for ranking in rankings for row in ranking.rows)
    lines: list[list[Cell]] = []
    for ranking in rankings:
        cells = {names.victim(each.rows[0]): _cell(each) for each in ranking.entrants}
        threat = ", ".join([ranking.threat, *names.setting(ranking.rows[0], without=["epsilon", "queries"])])
        lines.append([threat, _answer(ranking, names), *map(cells.get, victims)])
    note = (
        "Each detector's pooled AP50 under the threat, and in brackets the share of its clean one that this is. "
        "The sturdier keeps the larger share, by more than chance. It need not have the higher score."
    )
    title = labelled("Which is sturdier", (row.labels for ranking in rankings for row in ranking.rows))
    return Table(title, ["Under", "Sturdier", *victims], lines, text_columns=2, note=note)


def sturdier_sentences(rankings: Sequence[Ranking], names: Names) -> list[str]:
    sentences = []
    for alike in grouped(rankings, lambda ranking: _answer(ranking, names)):
        first = alike[0]
        under = f"Under {listed(ranking.threat for ranking in alike)}"
        best = "the sturdier" if len(first.entrants) == 2 else "the sturdiest"
        if first.winner:
            sentences.append(f"{under}, {names.victim(first.rows[0])} is {best}.")
        elif first.are_all_broken:
            sentences.append(f"{under}, every detector is broken, so none is sturdier.")
        else:
            sentences.append(f"{under}, it cannot be told which is sturdier.")
    return sentences + [each for ranking in rankings for each in _higher_score(ranking, names)][:_MOST_TOLD]


def _higher_score(ranking: Ranking, names: Names) -> list[str]:
    """A detector that starts higher can lose a larger share and still be the better one to use."""
    keeps_most = ranking.entrants[0]
    scores_most = max(ranking.entrants, key=lambda each: each.score.value)
    if scores_most is keeps_most or ranking.are_all_broken:
        return []
    name, other = (names.victim(each.rows[0]) for each in (scores_most, keeps_most))
    sentence = f"Under {ranking.threat}, {name} keeps a smaller share than {other} but scores higher"
    sentence += f", {shown(scores_most.score.value)} against {shown(keeps_most.score.value)}"
    ours, theirs = map(_by_corruption, (scores_most, keeps_most))
    if len(ours) > 1:
        sentence += f", and is ahead under {sum(ours[kind] > theirs[kind] for kind in ours)} of the {len(ours)} kinds"
    return [f"{sentence}."]


def _by_corruption(entrant: Entrant) -> dict[str | None, float]:
    kinds = grouped(entrant.rows, lambda row: row.limits.corruption)
    return {own[0].limits.corruption: sum(row.score or 0 for row in own) for own in kinds}


def _answer(ranking: Ranking, names: Names) -> str:
    if ranking.winner:
        return names.victim(ranking.rows[0])
    return "none: all are broken" if ranking.are_all_broken else "cannot be told"


def _cell(entrant: Entrant) -> Figures:
    score = entrant.score.value
    share = entrant.kept.value
    return Figures.of(f"{shown(score)} ({percent(share)})", {"pooled AP50": score, "kept %": share})
