"""What is kept under corruptions, as JSON, tables, bars and a conclusion."""

import statistics
from collections.abc import Sequence

from art_od.analyses.corruptions.measure import CorruptionMeans
from art_od.analyses.evaluation.measure import ScoredRow
from art_od.analyses.evaluation.names import Names
from art_od.analyses.evaluation.present import SubjectJson, subject_json
from art_od.core.grouping import distinct, grouped
from art_od.metrics.estimate import interval_of, value_of
from art_od.report.cells import Cell, between
from art_od.report.charts import Bar, Panel
from art_od.report.sentences import Conclusion, how_sure, labelled, spread
from art_od.report.table import Table


class CorruptionsJson(SubjectJson):
    seed: int
    clean_ap: float | None
    clean_ap50: float | None
    clean_pooled_ap50: float | None
    mpc_pooled_ap50: float | None
    rpc_pooled_ap50: float | None
    mpc: float | None
    rpc: float | None
    mpc_ap50: float | None
    rpc_ap50: float | None
    intervals: dict[str, list[float | None] | None]
    complete: bool
    rows: list[str]


def corruptions_json(means: CorruptionMeans) -> CorruptionsJson:
    first = means.rows[0]
    return {
        **subject_json(first),
        "seed": first.seed,
        "clean_ap": first.figures.clean.ap,
        "clean_ap50": first.figures.clean.ap50,
        "clean_pooled_ap50": first.clean_score,
        "mpc_pooled_ap50": value_of(means.score),
        "rpc_pooled_ap50": value_of(means.kept),
        "intervals": {"mpc_pooled_ap50": interval_of(means.score), "rpc_pooled_ap50": interval_of(means.kept)},
        "mpc": means.mpc(),
        "rpc": means.rpc(),
        "mpc_ap50": means.mpc("ap50"),
        "rpc_ap50": means.rpc("ap50"),
        "complete": means.is_complete,
        "rows": [row.id for row in means.rows],
    }


def corruption_tables(all_means: Sequence[CorruptionMeans], rows: Sequence[ScoredRow]) -> dict[str, Table]:
    """By the stem of their files. Only the means that have some of `rows` are shown."""
    wanted = set(rows)
    shown = {means: [row for row in means.rows if row in wanted] for means in all_means}
    shown = {means: own for means, own in shown.items() if own}
    if not shown:
        return {}
    names = Names([own[0] for own in shown.values()])
    labels = {
        means: ", ".join([names.victim(own[0]), *names.setting(own[0], without=["epsilon"])])
        for means, own in shown.items()
    }
    references = [means.rows[0].labels for means in shown]
    note = "mPC is the mean AP under corruption, and rPC that as a percentage of the clean AP. Higher is sturdier."
    if not all(means.is_complete for means in all_means):
        note += " Published figures are means over all 75 pairs of a corruption and a severity."
    overall = Table.of(
        labelled("Corruptions", references),
        shown,
        {
            "Victim": lambda means: labels[means],
            "Corruptions": lambda means: len(means.rows),
            "Pooled AP50 kept %": lambda means: value_of(means.kept),
            "95 % interval": lambda means: between(interval_of(means.kept)),
            "Clean AP": lambda means: means.rows[0].figures.clean.ap,
            "mPC": lambda means: means.mpc(),
            "rPC %": lambda means: means.rpc(),
            "rPC of AP50 %": lambda means: means.rpc("ap50"),
        },
        note=note,
    )
    by_kind = [_mean_ap_by_kind(own) for own in shown.values()]
    kinds = distinct(kind for own in by_kind for kind in own)
    lines: list[list[Cell]] = [[kind, *(own.get(kind) for own in by_kind)] for kind in kinds]
    header = ["Corruption", *labels.values()]
    each = Table(labelled("AP by corruption", references), header, lines, note="Means over the severities.")
    return {"corruptions": overall, "each-corruption": each}


def kept_panel(all_means: Sequence[CorruptionMeans], names: Names) -> Panel:
    bars = [
        Bar(names.victim(means.rows[0]), means.kept.value, interval_of(means.kept)) for means in all_means if means.kept
    ]
    return Panel("Pooled AP50 kept under corruption %", bars)


def corruption_conclusion(all_means: Sequence[CorruptionMeans], names: Names) -> Conclusion:
    bars = kept_panel(all_means, names).bars
    if not bars:
        return Conclusion()
    kept = spread([(bar.label, bar.value) for bar in bars])
    subject = f"{bars[0].label} keeps {kept} of its" if len(bars) == 1 else f"the detectors keep {kept} of their"
    own = Conclusion(
        found=[f"Under corruptions such as noise, blur and weather, {subject} pooled AP50."],
        sure=how_sure(f"what {bars[0].label} keeps", bars[0].interval),
        advice=["Look for the corruptions that hurt most, and add such images to the training data."],
    )
    if not all(means.is_complete for means in all_means if means.kept):
        own.doubts.append("Not all 75 corruptions were run, so this does not compare with published figures.")
    return own


def _mean_ap_by_kind(rows: list[ScoredRow]) -> dict[str | None, float]:
    kinds = grouped(rows, lambda row: row.limits.corruption)
    return {own[0].limits.corruption: statistics.fmean(row.figures.adversarial.ap or 0 for row in own) for own in kinds}
