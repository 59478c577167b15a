"""What a patch test, a flagging test and a certificate say. Their rows hold shares from 0 to 1."""

from collections.abc import Sequence
from typing import Any

from art_od.evaluation.execution.patch_trials import CONTROL
from art_od.report.cells import between, shown
from art_od.report.charts import Bar, Panel, Picture, bar_chart
from art_od.report.conclusions.words import counted, how_sure, percent
from art_od.report.fooling import ALL, in_percent
from art_od.report.page import Conclusion
from art_od.report.tables import short_names

Row = dict[str, Any]
_MOST_TOLD = 3
_PRINT = "Print the patch with `art-od patch print`, photograph it, and test the photographs with `--photos`."
_PASTED = "Pasted patches are an ideal case: printing, light and distance weaken them."
_NO_INTERVAL = "No interval is measured for this figure."


def of_fooling(rows: Sequence[Row]) -> Conclusion:
    names, conclusion = short_names({row["victim"] for row in rows}), Conclusion()
    for row, control in _overall(rows)[:_MOST_TOLD]:
        kind, where = _kind(row), "placements" if row["test"] == "digital" else "photographs"
        taken = "the class that they aim at" if kind == "targeted" else "some object"
        share = f"{percent(100 * row[kind])} of {row['count']:,} {where}"
        found = f"{names[row['victim']]} takes the patches for {taken} in {share}"
        found += f", and a random patch in {percent(100 * control[kind])}." if control else "."
        sure = how_sure("that share", in_percent(row["intervals"][kind])) if not conclusion.found else []
        conclusion += Conclusion([found], sure)
    if not rows or any(row["test"] == "photographs" for row in rows):
        return conclusion + Conclusion(advice=["Test a defence against it with `art-od defend test`."] * bool(rows))
    return conclusion + Conclusion(doubts=[_PASTED], advice=[_PRINT])


def of_hiding(rows: Sequence[Row]) -> Conclusion:
    names, conclusion = short_names({row["victim"] for row in rows}), Conclusion()
    for row in rows[:_MOST_TOLD]:
        clean, control, left = (shown(100.0 * row[key]) for key in ("clean_ap50", "control_ap50", "ap50"))
        found = f"With {row['patch']} on each {row['hides']}, the AP50 of {names[row['victim']]} for that class "
        found += f"goes from {clean} to {left}; a random patch leaves {control}."
        sure = []
        if ends := in_percent(row["interval"]):
            verdict = "is real" if ends[1] < 0 else "is not shown"
            sure = [f"Its lead over the random patch {verdict}: the 95 % interval is {between(ends)} points."]
        conclusion += Conclusion(
            [found], sure, [_PASTED], ["Print it with `art-od patch print`, and try it before your camera."]
        )
    return conclusion


def patch_chart(fooling: Sequence[Row], hiding: Sequence[Row]) -> Picture | None:
    names, rates, scores = short_names({row["victim"] for row in (*fooling, *hiding)}), [], []
    for row, control in _overall(fooling):
        kind, name = _kind(row), f"{names[row['victim']]}, {row['test']}"
        for own in filter(None, (row, control)):
            label = f"{name}, {'random patch' if own is control else kind}"
            rates.append(Bar(label, 100 * own[kind], in_percent(own["intervals"][kind]), own is control))
    for row in hiding:
        for key, label in {"clean_ap50": "clean", "control_ap50": "random patch", "ap50": row["patch"]}.items():
            scores.append(Bar(f"{names[row['victim']]}, {label}", 100.0 * row[key], None, key != "ap50"))
    panels = [Panel("Patches that fooled the detector %", rates), Panel("AP50 of the hidden class", scores)]
    return bar_chart("What the patches do", panels)


def _overall(rows: Sequence[Row]) -> list[tuple[Row, Row | None]]:
    """For each test and victim, the row of all patches and that of their control."""
    whole = {
        (row["test"], row["victim"], row["patch_model"]): row
        for row in rows
        if row["group"] == ALL and not row["patch"]
    }
    return [(row, whole.get((test, victim, CONTROL))) for (test, victim, model), row in whole.items() if model == ALL]


def _kind(row: Row) -> str:
    return "untargeted" if row["targeted"] is None else "targeted"


def of_patch_detector(row: Row) -> Conclusion:
    if row["ap50"] is None:
        return Conclusion(["These images have no patch to find."])
    found = f"It finds the patches in {counted(row['images'], 'image')} with an AP50 of {shown(100.0 * row['ap50'])}."
    advice = "Evaluate it as `--defence remove-patches,finder=FILE`, to see what removing the patches wins back."
    return Conclusion([found], [_NO_INTERVAL], ["These patches were not made to get past it."], [advice])


def of_flagging(rows: Sequence[Row], unit: str) -> Conclusion:
    if not (scored := [row for row in rows if row["auc"] is not None]):
        return Conclusion([f"Nothing could be measured: it takes both adversarial and other {unit}."])
    best = max(scored, key=lambda row: row["auc"])
    which = f"The best score, {best['score']}," if len(scored) > 1 else f"The score {best['score']}"
    return Conclusion(
        [f"{which} tells adversarial {unit} from others with an AUC of {best['auc']:.3f}."],
        [f"It rests on {best['adversarial']:,} adversarial {unit} among {best['count']:,}. {_NO_INTERVAL}"],
        ["These patches were not made to get past it."],
        ["Read from the curve how many false alarms the share of patches that you must catch would cost."],
    )


def of_certificate(name: str, row: Row) -> tuple[Conclusion, Picture | None]:
    found, certified = 100 * row["recall"], 100 * row["certified_recall"]
    conclusion = Conclusion(
        [
            f"Smoothed, {name} finds {percent(found)} of {counted(row['objects'], 'object')}.",
            f"{percent(certified)} are certain to be found under every change of L2 length {row['radius']:g}.",
        ],
        ["The certificate holds for these images, and says nothing certain about others."],
        advice=["Try another `--sigma`: more noise certifies larger changes, and finds fewer objects."],
    )
    bars = [Bar("Found", found, is_baseline=True), Bar("Certified", certified)]
    return conclusion, bar_chart("Objects under median smoothing", [Panel("Objects %", bars)])
