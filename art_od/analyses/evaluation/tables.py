"""The tables that have a line for each row."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter

from art_od.analyses.evaluation.measure import ScoredRow
from art_od.analyses.evaluation.names import Names, footnotes, standing_alone
from art_od.core.grouping import distinct
from art_od.metrics.estimate import estimate, interval_of, value_of
from art_od.metrics.pooled import SIZES
from art_od.report.cells import Cell, between, change, number, with_interval
from art_od.report.sentences import labelled
from art_od.report.table import Table

Column = Callable[[ScoredRow], Cell]

CLASS_MEANS = "AP50 and AP are COCO's means over classes. They compare only at equal numbers of images."
_GAPS = "A tracker bridges a short gap, and not a long one. Runs count the frames that were evaluated."


def row_table(title: str, rows: Sequence[ScoredRow], columns: Mapping[str, Column], note: str = "") -> Table:
    """A line for each row, which starts with its victim and its attack."""
    names = Names(rows)
    lines = [[*names.both(row), *(cell(row) for cell in columns.values())] for row in rows]
    title = labelled(title, (row.labels for row in rows))
    note = f"{note} {footnotes(rows)}".strip()
    return standing_alone(Table(title, ["Victim", "Attack", *columns], lines, text_columns=2, note=note), rows)


def special_tables(rows: Sequence[ScoredRow]) -> list[Table]:
    """Those that only some data, options or attacks have."""
    tables = [make(rows) for make in (tracks_table, deployed_table, targeted_table, alarms_table, nms_table)]
    return [table for table in tables if table]


def drop_interval(row: ScoredRow) -> Cell:
    return between(row.drop_interval)


def scores_table(rows: Sequence[ScoredRow]) -> Table:
    columns: dict[str, Column] = {
        "Pooled AP50": lambda row: change(row.clean_score, row.score),
        "Pooled drop %": lambda row: row.drop,
        "95 % interval": drop_interval,
        "Clean AP50": lambda row: row.figures.clean.ap50,
        "AP50": lambda row: row.figures.adversarial.ap50,
        "AP50 drop %": lambda row: row.figures.drops["ap50"],
        "Clean AP": lambda row: row.figures.clean.ap,
        "AP": lambda row: row.figures.adversarial.ap,
        "AP drop %": lambda row: row.figures.drops["ap"],
    }
    return row_table("Scores", rows, columns, CLASS_MEANS)


def sizes_table(rows: Sequence[ScoredRow]) -> Table:
    def drop(name: str) -> Column:
        return lambda row: row.figures.drops[name]

    columns: dict[str, Column] = {}
    for size in SIZES:
        columns[f"AP {size}"] = _both_sides(f"ap_{size}")
        columns[f"Drop % {size}"] = drop(f"ap_{size}")
    note = "Clean → attacked, as means over classes. Small is under 32x32 pixels, and large over 96x96."
    counts = distinct(row.figures.objects for row in rows if row.figures.objects.all)
    if len(counts) == 1:
        note += f" There are {counts[0].small} small objects, {counts[0].medium} medium and {counts[0].large} large."
    else:
        columns |= {f"Objects {size}": attrgetter(f"figures.objects.{size}") for size in SIZES}
    return row_table("AP by object size", rows, columns, note)


def costs_table(rows: Sequence[ScoredRow]) -> Table:
    columns: dict[str, Column] = {
        "Images": lambda row: len(row.images),
        "Queries": lambda row: row.summary.costs.queries_max,
        "Mean queries": lambda row: row.summary.costs.queries_mean,
        "L-inf": lambda row: row.summary.costs.linf_max,
        "PSNR": lambda row: row.summary.costs.psnr,
        "SSIM": lambda row: row.summary.costs.ssim,
        "Pixels changed %": lambda row: row.summary.costs.changed_share,
        "Seconds an image": lambda row: row.summary.costs.seconds_per_image,
    }
    return row_table("Cost and distortion", rows, columns)


def outcomes_table(rows: Sequence[ScoredRow]) -> Table:
    columns: dict[str, Column] = {
        "Confidence": _confidence,
        "Vanished %": lambda row: row.figures.fates.vanished,
        "Mislabelled %": lambda row: row.figures.fates.mislabelled,
        "Displaced %": lambda row: row.figures.fates.displaced,
        "Invented per image": lambda row: row.figures.fates.invented_per_image,
        "Missed %": _both_sides("false_negative_rate"),
        "False per image": _both_sides("false_positives_per_image"),
        "Images with the whole goal met %": lambda row: row.figures.fooling_ratio,
    }
    note = (
        "Only detections above the confidence count. Vanished, mislabelled and displaced are shares of the objects "
        "that were found in the clean images. An invented detection is near no object and no clean detection. "
        "Missed is a share of all objects, clean → attacked. The last column counts images with something to attack. "
        "Each attack has its own goal: one that aims at vanishing meets it only where no detection at all is left."
    )
    return row_table("What happened to the objects", rows, columns, note)


def deployed_table(rows: Sequence[ScoredRow]) -> Table | None:
    def both_sides(name: str) -> Column:
        read = attrgetter(f"figures.clean_pooled.{name}", f"figures.adversarial_pooled.{name}")

        def cell(row: ScoredRow) -> Cell:
            clean, attacked = read(row)
            return with_interval(change(value_of(clean), value_of(attacked)), interval_of(estimate(attacked)))

        return cell

    columns = {
        "Confidence": _confidence,
        "Recall %": both_sides("recall"),
        "Precision %": both_sides("precision"),
        "False alarms an image": both_sides("false_alarms"),
    }
    given = [row for row in rows if row.confidence_given and row.is_scored]
    note = "Clean → attacked, at IoU 0.5. In brackets is the 95 % interval of the attacked figure."
    return row_table("At the deployed threshold", given, columns, note) if given else None


def targeted_table(rows: Sequence[ScoredRow]) -> Table | None:
    columns: dict[str, Column] = {
        "At IoU 0.3, %": lambda row: row.figures.targeted_success_iou30,
        "At IoU 0.9, %": lambda row: row.figures.targeted_success_iou90,
    }
    targeted = [row for row in rows if row.figures.targeted_success_rate is not None]
    note = "Of the images with an object to attack, those in which the attack's goal for it was met at that overlap."
    return row_table("Targeted success", targeted, columns, note) if targeted else None


def alarms_table(rows: Sequence[ScoredRow]) -> Table | None:
    names = Names(rows)
    lines = [
        [*names.both(row), label, rates.false_alarm_rate, rates.alarm_rate]
        for row in rows
        for label, rates in row.summary.alarms.items()
    ]
    header = ["Victim", "Attack", "Alarm", "False alarms %", "Alarms under attack %"]
    note = "Shares of the clean and of the attacked images. An alarm changes no detection."
    return Table("Alarms", header, lines, text_columns=3, note=note) if lines else None


def nms_table(rows: Sequence[ScoredRow]) -> Table | None:
    def load(name: str) -> Column:
        read = attrgetter(f"summary.nms.clean.{name}", f"summary.nms.adversarial.{name}")
        return lambda row: change(*read(row))

    columns = {
        "Into NMS": load("entering"),
        "Out of NMS": load("leaving"),
        "NMS ms": load("nms_ms"),
        "Latency ms": load("latency_ms"),
    }
    note = "Means for one image, clean → attacked, above the detector's confidence and with no cap on detections."
    measured = [row for row in rows if row.summary.nms]
    return row_table("Load on NMS", measured, columns, note) if measured else None


def tracks_table(rows: Sequence[ScoredRow]) -> Table | None:
    def over_tracks(name: str, combine: Callable[[list[float]], float]) -> Column:
        def side(row: ScoredRow, which: str) -> float | None:
            values = map(attrgetter(f"{which}.{name}"), row.figures.tracks)
            known = [value for value in values if value is not None]
            return combine(known) if known else None

        return lambda row: change(side(row, "clean"), side(row, "adversarial"))

    columns: dict[str, Column] = {
        "Tracks": lambda row: len(row.figures.tracks),
        "Frames missed %, mean": over_tracks("missed_share", statistics.fmean),
        "Longest missed run, median": over_tracks("longest_missed_run", statistics.median_high),
        "Longest of all": over_tracks("longest_missed_run", max),
    }
    tracked = [row for row in rows if row.figures.tracks]
    return row_table("Tracks", tracked, columns, f"Clean → attacked. {_GAPS}") if tracked else None


def each_track_table(rows: Sequence[ScoredRow]) -> Table | None:
    gaps = {"Missed %": "missed_share", "Longest run": "longest_missed_run", "Seconds": "longest_missed_seconds"}
    header = ["Victim", "Attack", "Clip", "Track", "Class", "Frames"]
    header += [f"{heading}, {side}" for heading in gaps for side in ("clean", "attacked")]
    names = Names(rows)
    lines = []
    for row in rows:
        for track in row.figures.tracks:
            figures = [getattr(side, name) for name in gaps.values() for side in (track.clean, track.adversarial)]
            lines.append([*names.both(row), track.clip, track.name, track.class_name, track.frames, *figures])
    return Table("Each track", header, lines, text_columns=5, note=_GAPS) if lines else None


def _both_sides(score: str) -> Column:
    """One of the `Scores`, clean and attacked."""
    return lambda row: change(getattr(row.figures.clean, score), getattr(row.figures.adversarial, score))


def _confidence(row: ScoredRow) -> Cell:
    return number(row.confidence, "{:g}".format)
