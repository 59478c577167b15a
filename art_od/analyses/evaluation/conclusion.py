"""What attacks took, in a few sentences."""

import statistics
from collections.abc import Sequence

from art_od.analyses.evaluation.combining import WorstCase, drop_of
from art_od.analyses.evaluation.measure import ScoredRow
from art_od.analyses.evaluation.names import Names, budget
from art_od.analyses.evaluation.overviews import worst_attack, worst_setting
from art_od.analyses.evaluation.ranking import BROKEN, Ranking
from art_od.metrics.estimate import interval_of
from art_od.report.cells import between, shown
from art_od.report.sentences import Conclusion, how_sure, listed, percent, spread

_HELD = 20  # A drop, in percent.
_MOST_TOLD = 3


def attack_conclusion(
    headlines: Sequence[WorstCase], rows: Sequence[ScoredRow], rankings: Sequence[Ranking], names: Names
) -> Conclusion:
    """`headlines` has the worst case that stands for each detector, and `rows` all that it was chosen from."""
    own = Conclusion()
    cases = [case for case in headlines if case.row.drop is not None]
    blind = [names.victim(case.row) for case in headlines if case.row.drop is None]
    if blind:
        own.found.append(f"No drop can be measured for {listed(blind)}: nothing is found in the clean images.")
    if not cases:
        if blind:
            own.advice.append("Run `art-od check` to see what the detector finds.")
        return own
    worst = [case.row for case in cases]
    if all(row.is_clean for row in worst):
        return own + _clean_scores(worst, names)
    own.found += _losses(cases, names)
    own.found += _against_chance(worst, rows)
    ranked = sum((_ranking(each, names) for each in rankings), Conclusion())
    if not ranked.sure:
        subject = f"{names.victim(worst[0])}'s loss" if len(cases) > 1 else "the loss"
        own.sure += how_sure(subject, worst[0].drop_interval)
    own.doubts += _doubts(worst)
    own.advice.append(_advice(worst, rows))
    return own + ranked


def recall_sentences(rows: Sequence[ScoredRow], under: str, victim: str) -> list[str]:
    """Of the mean over `rows`, if they were given the deployed threshold."""
    first = rows[0]
    clean = first.recall(clean=True)
    if not all(row.confidence_given and row.confidence == first.confidence for row in rows) or clean is None:
        return []
    recall = statistics.fmean(row.recall() or 0 for row in rows)
    return [
        f"{under}, {victim} finds {percent(recall)} of the objects at a confidence of {first.confidence:g}. "
        f"In the clean images that recall is {percent(clean)}."
    ]


def _clean_scores(rows: list[ScoredRow], names: Names) -> Conclusion:
    return Conclusion(
        found=[_clean_score(row, names.victim(row)) for row in rows],
        doubts=["No attack has been run, so this says nothing of robustness."],
        advice=["Run `art-od audit` to measure that."],
    )


def _clean_score(row: ScoredRow, victim: str) -> str:
    recall = row.recall(clean=True)
    if row.confidence_given and recall is not None:
        victim += f" finds {percent(recall)} of the objects at a confidence of {row.confidence:g}, and"
    return f"{victim} has a clean pooled AP50 of {shown(row.clean_score)}."


def _losses(cases: list[WorstCase], names: Names) -> list[str]:
    if len(cases) > _MOST_TOLD:
        drops = spread([(names.victim(case.row), drop_of(case.row)) for case in cases])
        return [f"Under its worst attack, each of the {len(cases)} detectors loses {drops} of its pooled AP50."]
    sentences = []
    for case in cases:
        row = case.row
        attack = worst_attack(row, names)
        if len(case.rows) > 1:
            attack += f", the worst of {len(case.rows)} attacks"
        setting = worst_setting(row, names)
        if case is cases[0] or setting != worst_setting(cases[0].row, names):
            attack += f" ({setting})"
        victim = names.victim(row)
        sentences += recall_sentences([row], f"Under {attack}", victim)
        scores = f"from {shown(row.clean_score)} to {shown(row.score)}"
        kept = row.figures.fates.kept
        if row.labels == "model-labelled" and kept is not None and kept < 100:
            # Its own detections outrank all else even when they fade, so AP falls far less than what is found.
            lost = f"{victim} loses {percent(100 - kept)} of the objects that it had found under {attack}."
            sentences.append(f"{lost} Its model-labelled pooled AP50 goes {scores}.")
        elif drop_of(row) <= 0:
            sentences.append(f"{victim} loses nothing under {attack}: its pooled AP50 goes {scores}.")
        else:
            sentences.append(f"{victim} loses {percent(drop_of(row))} of its pooled AP50, {scores}, under {attack}.")
    return sentences


def _against_chance(worst: list[ScoredRow], rows: Sequence[ScoredRow]) -> list[str]:
    sentences = []
    controls = [row.drop for row in rows if row.control and not row.is_clean and row.drop is not None]
    if controls and not all(row.control for row in worst):
        sentences.append(f"Random noise takes at most {percent(max(controls))}.")
    goals = [row.own_goal for row in rows if row.own_goal]
    if len({row.attack for row in rows if row.own_goal}) > _MOST_TOLD:
        beating = [goal for goal in goals if goal.beats_control]
        sentences.append(
            f"In {len(beating)} of {len(goals)} rows, the attack does more towards its own goal than noise."
        )
    return sentences


def _ranking(ranking: Ranking, names: Names) -> Conclusion:
    first, second, *_ = ranking.rows
    if ranking.are_all_broken:
        return Conclusion()
    best = names.victim(first)
    drops = f"{percent(drop_of(first))}, against {percent(drop_of(second))} for {names.victim(second)}"
    own = Conclusion([f"At {budget(first)}, {best} loses least: {drops}."])
    interval = interval_of(ranking.lead.estimate)
    if ranking.lead.doubts:
        own.sure.append(f"The lead of {best} shows nothing, since there is reason to doubt these figures.")
    elif interval:
        verdict = "is real" if ranking.lead.passes else "could be chance"
        own.sure.append(f"The lead of {best} {verdict}: its 95 % interval is {between(interval)} points.")
    return own


def _doubts(worst: list[ScoredRow]) -> list[str]:
    if all(row.control for row in worst):
        return ["This is only a control: it shows what chance does, and no attack has been run."]
    departures = [departure for row in worst for departure in row.departures]
    return [f"The figure is not standard: {departure}." for departure in departures[:1]]


def _advice(worst: list[ScoredRow], rows: Sequence[ScoredRow]) -> str:
    if worst[0].run:
        return "Run `art-od compare` on two of these folders to learn whether a difference is real."
    if min(map(drop_of, worst)) >= BROKEN:
        return "Run `art-od breaking-point` to rank detectors by the smallest change that breaks them."
    if not any(row.attack_version.startswith("auto-") for row in rows):
        return "Add `--attack auto`, or without gradients `auto-transfer`: a weak attack makes a detector look safe."
    if max(map(drop_of, worst)) < _HELD:
        return "Confirm that it holds with `--protocol adaptive`, which gives the attack more queries."
    return "Run `art-od audit` to measure the other threats."
