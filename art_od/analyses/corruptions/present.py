"""What is kept under corruptions, as JSON, tables, bars and a conclusion."""

import statistics
from collections.abc import Callable, Iterable, Sequence

from art_od.analyses.corruptions.distance import HalfSize, RowsHalfSize
from art_od.analyses.corruptions.measure import CorruptionMeans, worst_first
from art_od.analyses.evaluation.conclusion import recall_sentences
from art_od.analyses.evaluation.measure import ScoredRow
from art_od.analyses.evaluation.names import Names, standing_alone
from art_od.analyses.evaluation.present import SubjectJson, subject_json
from art_od.core.grouping import distinct, grouped, varies
from art_od.metrics.estimate import interval_of, value_of
from art_od.report.cells import Cell, between, change, number
from art_od.report.charts import Bar, Panel
from art_od.report.sentences import Conclusion, how_sure, labelled, listed, percent, spread
from art_od.report.table import Table

_MOST_TOLD = 3


class CorruptionsJson(SubjectJson):
    family: str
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


class HalfSizeJson(SubjectJson):
    confidence: float
    half_lost_at: float | None
    interval: list[float | None] | None
    sizes_seen: list[float]
    objects: int


def half_size_json(own: RowsHalfSize) -> HalfSizeJson:
    size = own.size
    return {
        **subject_json(own.row),
        "confidence": own.row.confidence,
        "half_lost_at": size.pixels,
        "interval": size.interval,
        "sizes_seen": [size.smallest_seen, size.largest_seen],
        "objects": size.objects,
    }


def corruptions_json(means: CorruptionMeans) -> CorruptionsJson:
    first = means.rows[0]
    return {
        **subject_json(first),
        "family": means.family,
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
        means: ", ".join([_label(means, list(shown), names), *names.setting(own[0], without=["epsilon"])])
        for means, own in shown.items()
    }
    references = [means.rows[0].labels for means in shown]
    note = "mPC is the mean AP under corruption, and rPC that as a percentage of the clean AP. Higher is sturdier."
    if not all(means.is_complete for means in all_means if means.family == "COCO-C"):
        note += " Published figures are means over all 75 pairs of a corruption and a severity."
    overall = Table.of(
        labelled("Corruptions", references),
        shown,
        {
            "Victim": lambda means: labels[means],
            "Corruptions": lambda means: len(means.rows),
            **({"Recall %": _recall} if all(means.rows[0].confidence_given for means in shown) else {}),
            "Pooled AP50 kept %": lambda means: value_of(means.kept),
            "95 % interval": lambda means: between(interval_of(means.kept)),
            "Clean AP": lambda means: means.rows[0].figures.clean.ap,
            "mPC": lambda means: means.mpc(),
            "rPC %": lambda means: means.rpc(),
            "rPC of AP50 %": lambda means: means.rpc("ap50"),
        },
        note=note,
    )
    overall = standing_alone(overall, [means.rows[0] for means in shown], has_budget=False)
    return {"corruptions": overall, "each-corruption": _each_corruption([row for own in shown.values() for row in own])}


def _recall(means: CorruptionMeans) -> Cell:
    changed = _mean(row.recall() for row in means.rows)
    return change(means.rows[0].recall(clean=True), changed, sides=("clean", "corrupted"))


def _each_corruption(rows: Sequence[ScoredRow]) -> Table:
    """A line for each kind, the worst first. One detector has a column for each severity."""
    names = Names(rows)

    def victim(row: ScoredRow) -> str:
        return ", ".join([names.victim(row), *names.setting(row, without=["epsilon", "sample"])])

    victims = distinct(map(victim, rows))
    severities = sorted({row.limits.severity or 0 for row in rows} - {0})
    if len(victims) > 1 or len(severities) < 2:
        severities = []
    measures: dict[str, Callable[[ScoredRow], float | None]] = {"drop %": lambda row: row.drop}
    if all(row.confidence_given for row in rows):
        measures["recall %"] = lambda row: row.recall()
    measures |= {"pooled AP50": lambda row: row.score, "AP": lambda row: row.figures.adversarial.ap}
    kinds = worst_first(rows)
    lines: list[list[Cell]] = []
    for own in kinds:
        steps = [_mean(row.drop for row in own if row.limits.severity == each) for each in severities]
        means = [
            _mean(read(row) for row in own if victim(row) == name) for read in measures.values() for name in victims
        ]
        lines.append([own[0].limits.corruption, *steps, *means])
    header = ["Corruption", *(f"Severity {each}" for each in severities)]
    for measure in measures:
        header += [f"{name}: {measure}" for name in victims] if len(victims) > 1 else [measure[0].upper() + measure[1:]]
    note = "The shaded columns are drops of the pooled AP50, in percent. The figures are means over the severities."
    title = labelled("Each corruption, the worst first", (row.labels for row in rows))
    table = Table(title, header, lines, note=note, shaded=len(severities) + len(victims))
    return standing_alone(table, [own[0] for own in kinds], has_budget=False)


def worst_corruptions(all_means: Sequence[CorruptionMeans], names: Names) -> list[str]:
    sentences = []
    for own in grouped((means for means in all_means if means.kept), lambda means: names.victim(means.rows[0])):
        worst, *others = worst_first([row for means in own for row in means.rows])
        if others:
            drop = percent(_mean(row.drop for row in worst) or 0)
            kind = worst[0].limits.corruption
            sentences.append(f"The worst corruption for {names.victim(worst[0])} is {kind}, which takes {drop}.")
    return sentences[:_MOST_TOLD]


def kept_panel(all_means: Sequence[CorruptionMeans], names: Names) -> Panel:
    bars = [
        Bar(_label(means, all_means, names), means.kept.value, interval_of(means.kept))
        for means in all_means
        if means.kept
    ]
    return Panel("Pooled AP50 kept under corruption %", bars)


def corruption_conclusion(all_means: Sequence[CorruptionMeans], names: Names) -> Conclusion:
    own = Conclusion()
    for family in grouped((means for means in all_means if means.kept), lambda means: means.family):
        bars = kept_panel(family, names).bars
        kept = spread([(bar.label, bar.value) for bar in bars])
        subject = f"{bars[0].label} keeps {kept} of its" if len(bars) == 1 else f"the detectors keep {kept} of their"
        kinds = listed(row.limits.corruption or "" for means in family for row in means.rows)
        for means in family[:_MOST_TOLD]:
            own.found += recall_sentences(means.rows, f"Under {kinds}", names.victim(means.rows[0]))
        own.found.append(f"Under {kinds}, {subject} pooled AP50.")
        own.sure = own.sure or how_sure(f"what {bars[0].label} keeps", bars[0].interval)
        own.advice.append("Train against them with `art-od defend harden --against corruptions`.")
        if family[0].family == "COCO-C" and not all(means.is_complete for means in family):
            own.doubts.append("Not all 75 corruptions were run, so this does not compare with published figures.")
    own.found += worst_corruptions(all_means, names)
    return own


def half_size_table(sizes: Sequence[RowsHalfSize], names: Names) -> Table | None:
    note = (
        "Of the objects that are found in the clean images, half are lost once distance has shrunk them to this size. "
        "It is the side of a square with the area of the box, in pixels of these images."
    )
    columns: dict[str, Callable[[RowsHalfSize], Cell]] = {
        "Victim": lambda own: names.victim(own.row),
        "Confidence": lambda own: number(own.row.confidence, "{:g}".format),
        "Objects": lambda own: own.size.objects,
        "Half are lost at, in pixels": lambda own: number(own.size.pixels, missing=_beyond(own.size)),
        "95 % interval": lambda own: between(own.size.interval),
    }
    return (
        Table.of(labelled("Distance", (own.row.labels for own in sizes)), sizes, columns, note=note) if sizes else None
    )


def distance_conclusion(sizes: Sequence[RowsHalfSize], names: Names) -> Conclusion:
    found = []
    for own in sizes[:_MOST_TOLD]:
        pixels = number(own.size.pixels, "{:.0f}".format, missing=_beyond(own.size))
        found.append(f"With distance, {names.victim(own.row)} loses half of its objects at a size of {pixels} pixels.")
    return Conclusion(found)


def _beyond(size: HalfSize) -> str:
    return f"under {size.smallest_seen:.0f}" if size.is_below_seen else f"over {size.largest_seen:.0f}"


def _label(means: CorruptionMeans, among: Sequence[CorruptionMeans], names: Names) -> str:
    victim = names.victim(means.rows[0])
    if varies(among, lambda each: each.family):
        victim += f", {means.family}"
    if means.is_mixed and varies(among, lambda each: each.is_mixed):
        victim += ", mixed severities"
    return victim


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None
