"""What attacks and corruptions took."""

from typing import Any

from art_od.evaluation.results.contests import Contest
from art_od.report.cells import between, shown
from art_od.report.charts import MOST_BARS, Bar, Panel, Picture, bar_chart
from art_od.report.conclusions.words import how_sure, listed, percent, spread
from art_od.report.gathered import Gathered
from art_od.report.page import Conclusion
from art_od.report.tables import Names, budget

Case = dict[str, Any]
_BROKEN, _HELD = 90, 20  # Drops, in percent.
_MOST_TOLD = 3


def conclusion(figures: Gathered) -> Conclusion:
    cases = [case for case in figures.headlines if case["ap50_drop"] is not None]
    blind = [case["victim"] for case in figures.headlines if case["ap50_drop"] is None]
    found = [f"No drop can be measured for {listed(blind)}: nothing is found in the clean images."] * bool(blind)
    if not cases:
        return Conclusion(found, advice=["Run `art-od check` to see what the detector finds."] * bool(blind))
    if len(cases) <= _MOST_TOLD:
        found += [
            _loss(case, with_setting=case is cases[0] or case["setting"] != cases[0]["setting"]) for case in cases
        ]
    else:
        drops = spread([(case["victim"], case["ap50_drop"]) for case in cases])
        found.append(f"Under its worst attack, each of the {len(cases)} detectors loses {drops} of its AP50.")
    if controls := [row["ap50_drop"] for row in figures.chosen if row["control"] and row["ap50_drop"] is not None]:
        found += [f"Random noise takes at most {percent(max(controls))}."] * any(not case["control"] for case in cases)
    goals = [row["own_goal"]["beats_control"] for row in figures.chosen if row["own_goal"]]
    if len({row["attack"] for row in figures.chosen if row["own_goal"]}) > _MOST_TOLD:
        found.append(
            f"In {goals.count(True)} of {len(goals)} rows, the attack does more towards its own goal than noise."
        )
    contests = [_ranking(run.contest, figures.names, run.name) for run in figures.runs if run.contest]
    sure = how_sure(
        f"{cases[0]['victim']}'s loss" if len(cases) > 1 else "the loss", cases[0]["row"]["intervals"]["ap50_drop"]
    )
    own = Conclusion(found, sure * (not any(each.sure for each in contests)), _doubts(cases), [_advice(figures, cases)])
    return sum(contests, own)


def _loss(case: Case, *, with_setting: bool) -> str:
    worst = f", the worst of {case['attacks']} attacks" * (case["attacks"] > 1)
    setting = f" ({case['setting']})" * with_setting
    scores = f"{shown(case['clean_ap50'])} to {shown(case['worst_ap50'])}"
    if case["ap50_drop"] <= 0:
        return f"{case['victim']} loses nothing under {case['attack']}{worst}{setting}: its AP50 goes from {scores}."
    loss = f"{percent(case['ap50_drop'])} of its AP50, from {scores}"
    return f"{case['victim']} loses {loss}, under {case['attack']}{worst}{setting}."


def _ranking(contest: Contest, names: Names, run: str) -> Conclusion:
    first, second = ({**row, "run": run} for row in contest.rows[:2])
    if first["ap50_drop"] >= _BROKEN:
        return Conclusion(["Every detector is broken, so these attacks do not say which is sturdier."])
    best, other = names.victim(first), names.victim(second)
    drops = f"{percent(first['ap50_drop'])}, against {percent(second['ap50_drop'])} for {other}"
    found = [f"At {budget(first)}, {best} loses least: {drops}."]
    if contest.lead is None:
        return Conclusion(found)
    verdict = "is real" if contest.lead[0] > 0 else "could be chance"
    return Conclusion(found, [f"The lead of {best} {verdict}: its 95 % interval is {between(contest.lead)} points."])


def _doubts(cases: list[Case]) -> list[str]:
    if all(case["control"] for case in cases):
        return ["This is only a control: it shows what chance does, and no attack has been run."]
    reasons = [reason for case in cases for reason in case["row"]["reasons"]]
    return [f"The figure is not standard: {reason}." for reason in reasons[:1]]


def _advice(figures: Gathered, cases: list[Case]) -> str:
    if len(figures.runs) > 1:
        return "Run `art-od compare` on two of these folders to learn whether a difference is real."
    has_auto = any(str(row["attack_version"]).startswith("auto-") for row in figures.chosen)
    if min(case["ap50_drop"] for case in cases) >= _BROKEN:
        return "Run `art-od breaking-point` to rank detectors by the smallest change that breaks them."
    if not has_auto:
        return "Add `--attack auto`, or without gradients `auto-transfer`: a weak attack makes a detector look safe."
    if max(case["ap50_drop"] for case in cases) < _HELD:
        return "Confirm that it holds with `--protocol adaptive`, which gives the attack more queries."
    return "Run `art-od audit` to measure the other threats."


def of_corruptions(figures: Gathered) -> Conclusion:
    if not (means := [each for each in figures.corruptions if each["rpc"] is not None]):
        return Conclusion()
    names = [_name(figures, each) for each in means]
    kept = spread([(name, each["rpc"]) for name, each in zip(names, means, strict=True)])
    subject = f"{names[0]} keeps {kept} of its" if len(means) == 1 else f"the detectors keep {kept} of their"
    return Conclusion(
        [f"Under corruptions such as noise, blur and weather, {subject} AP."],
        how_sure(f"what {names[0]} keeps", means[0]["intervals"]["rpc"]),
        ["Not all 75 corruptions were run, so this does not compare with published figures."]
        * (not all(each["complete"] for each in means)),
        ["Look for the corruptions that hurt most, and add such images to the training data."],
    )


def _name(figures: Gathered, means: dict[str, Any]) -> str:
    return next(
        figures.names.victim(row) for row in figures.rows if row["id"] in means["rows"] and row["run"] == means["run"]
    )


def chart(figures: Gathered) -> Picture | None:
    """The rows at the budgets that the conclusion speaks of."""
    told = [case["row"] for case in figures.headlines]
    contests = [(run.name, run.contest.rows) for run in figures.runs if run.contest]
    told += [{**row, "run": run} for run, rows in contests if rows[0]["ap50_drop"] < _BROKEN for row in rows]
    settings = {(row["setting"], row["run"]) for row in told}
    rows = [row for row in figures.chosen if (row["setting"], row["run"]) in settings and row["ap50_drop"] is not None]
    leading = {(row["id"], row["run"]) for row in told}
    if len(rows) > MOST_BARS:
        rows = [row for row in rows if (row["id"], row["run"]) in leading] * (len(settings) > 1) or rows
    names, several = Names(rows), len({(row["scorer"], row["run"]) for row in rows}) > 1
    drops = [
        Bar(
            f"{names.victim(row)}, " * several + names.attack(row),
            row["ap50_drop"],
            row["intervals"]["ap50_drop"],
            row["control"],
        )
        for row in sorted(rows, key=lambda row: (-(row["epsilon"] or 0) * several, -row["ap50_drop"]))
    ]
    kept = [
        Bar(_name(figures, each), each["rpc"], each["intervals"]["rpc"])
        for each in figures.corruptions
        if each["rpc"] is not None
    ]
    caption = "The share of AP50 that each attack takes" if drops else "The share of AP that is kept under corruption"
    return bar_chart(caption, [Panel("AP50 drop %", drops), Panel("AP kept under corruption %", kept)])
