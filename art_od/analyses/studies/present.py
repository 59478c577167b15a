"""The tables of a study, laid out as in the survey, with published figures beside ours."""

import statistics
from collections.abc import Iterable
from dataclasses import replace

from art_od.analyses.evaluation.combining import drop_of
from art_od.analyses.evaluation.measure import ScoredRow
from art_od.analyses.evaluation.names import Names, footnotes
from art_od.analyses.evaluation.tables import SIZES, Column, drop_interval, row_table
from art_od.analyses.studies.measure import StudyRows
from art_od.analyses.studies.study_file import Study
from art_od.core.grouping import distinct, grouped
from art_od.registry.loading import detector_downloads
from art_od.report.cells import Cell, number
from art_od.report.sentences import labelled
from art_od.report.table import Table


def study_tables(study: StudyRows) -> list[Table]:
    """There is a set of tables for each budget."""
    if study.study.design == "catalogue":
        return _catalogue(study)
    layouts = {"effectiveness": _effectiveness, "cross-model": _cross_model, "transferability": _transferability}
    names = Names(study.rows)
    tables = []
    for rows in grouped(study.rows, _budget):
        title = labelled(", ".join([study.study.title, *names.setting(rows[0])]), (row.labels for row in rows))
        tables += [_without_empty_published(table) for table in layouts[study.study.design](title, study, rows)]
        if study.study.transfer:
            tables.append(_kinds_of_transfer(title, study, rows))
    return tables


def preview_tables(study: Study) -> list[Table]:
    """The rows that a study would give, and what it would download."""
    trials = study.trials()
    if study.remedies:  # Its rows depend on what it finds.
        lines: list[list[Cell]] = [
            [name, each.defence or f"harden: {each.harden}", ", ".join(each.patches) or "the breaking point"]
            for name, each in study.remedies.items()
        ]
        planned = Table(f"{study.title}: {len(lines)} remedies", ["Remedy", "It is", "Measured by"], lines, 3)
    else:
        lines = []
        for trial in trials:
            names = [trial.victim.label, trial.attack.label, ", ".join(each.label for each in trial.surrogates)]
            budget = [trial.protocol.queries, trial.protocol.epsilon, trial.protocol.jpeg_quality]
            lines += [[scorer.label, *names, *budget] for scorer in trial.scorers]
        header = ["Scored on", "Victim", "Attack", "Surrogates", "Queries", "Epsilon", "JPEG"]
        planned = Table(f"{study.title}: {len(lines)} rows from {len(trials)} sets of images", header, lines, 4)
    used = distinct(each for trial in trials for each in (trial.victim, *trial.surrogates, *trial.score_on))
    downloads: list[list[Cell]] = [
        [each.label, address] for each in used for address in detector_downloads(each.source)
    ]
    return [
        planned,
        Table(f"{len(downloads)} downloads, unless they are cached", ["Detector", "Address"], downloads, 2),
    ]


def _budget(row: ScoredRow) -> list[object]:
    return [row.limits.queries, row.protocol.threat.label, row.limits.jpeg_quality, row.images.digest]


def _published_ap50(study: StudyRows, row: ScoredRow, attack: str) -> float | None:
    entry = study.published(row, attack)
    return entry.ap50 if entry else None


def _published_drop(study: StudyRows, row: ScoredRow, attack: str) -> float | None:
    entry = study.published(row, attack)
    return entry.drop if entry else None


def _ap50_drop(row: ScoredRow) -> float | None:
    """That of the mean over classes, which papers give."""
    return row.figures.drops["ap50"]


def _effectiveness(title: str, study: StudyRows, rows: list[ScoredRow]) -> list[Table]:
    columns: dict[str, Column] = {
        "Clean AP50": lambda row: row.figures.clean.ap50,
        "Published clean": lambda row: _published_ap50(study, row, "clean"),
        "AP50": lambda row: row.figures.adversarial.ap50,
        "Published AP50": lambda row: _published_ap50(study, row, row.attack),
        "Drop %": _ap50_drop,
        "Published drop %": lambda row: _published_drop(study, row, row.attack),
        "Targeted success %": lambda row: row.figures.targeted_success_rate,
        "Seconds": lambda row: row.summary.costs.seconds_per_image,
        "PSNR": lambda row: row.summary.costs.psnr,
    }
    return [replace(row_table(title, rows, columns), title=title, note=footnotes(rows))]


def _catalogue(study: StudyRows) -> list[Table]:
    """Every attack, the strongest first, and the reasons for those that were left out."""

    def beats_noise(row: ScoredRow) -> Cell:
        if row.own_goal is None or row.own_goal.beats_control is None:
            return None
        return "yes" if row.own_goal.beats_control else "no"

    columns: dict[str, Column] = {
        "Constraint": lambda row: row.threat.kind,
        "Pooled drop %": lambda row: row.drop,
        "95 % interval": drop_interval,
        "Own goal": lambda row: row.own_goal.measure if row.own_goal else None,
        "For an image": lambda row: number(row.own_goal.attack, "{:.2f}".format) if row.own_goal else None,
        "Under noise": lambda row: number(row.own_goal.chance, "{:.2f}".format) if row.own_goal else None,
        "Beats noise": beats_noise,
        "Queries": lambda row: row.summary.costs.queries_max,
        "PSNR": lambda row: row.summary.costs.psnr,
        "Seconds": lambda row: row.summary.costs.seconds_per_image,
    }
    ranked = sorted(study.rows, key=lambda row: (row.victim, row.drop is None, -drop_of(row)))
    note = "An attack beats noise if it does more towards its own goal than the stronger control, by the 95 % interval."
    tables = [row_table(study.study.title, ranked, columns, note)]
    if study.study.unsuited:
        lines: list[list[Cell]] = [list(each) for each in distinct(study.study.unsuited)]
        tables.append(Table("Left out", ["Victim", "Attack", "Reason"], lines, text_columns=3))
    return tables


def _cross_model(title: str, study: StudyRows, rows: list[ScoredRow]) -> list[Table]:
    def surrogate(row: ScoredRow) -> str:
        return " + ".join(row.surrogates) or "none"

    names = Names(rows)
    tables = []
    for attacked in grouped((row for row in rows if not row.is_transfer), lambda row: row.attack):
        surrogates = distinct(map(surrogate, attacked))
        lines: list[list[Cell]] = []
        for own in grouped(attacked, lambda row: (row.victim, row.scorer)):
            first = own[0]
            drops = {surrogate(row): _ap50_drop(row) for row in own}
            lines.append(
                [
                    names.victim(first),
                    *map(drops.get, surrogates),
                    _published_drop(study, first, "white-box"),
                    _mean(drops.values()),
                    _mean(drop for name, drop in drops.items() if name != first.victim),
                    _published_drop(study, first, "black-box"),
                ]
            )
        header = ["Victim", *surrogates, "Published diagonal", "Mean", "Black-box mean", "Published black-box mean"]
        note = "AP50 drop in percent, by surrogate. On the diagonal the attack is white-box, and not standard."
        tables.append(Table(f"{title}: {attacked[0].attack}", header, lines, note=note, shaded=len(surrogates)))
    return tables


def _transferability(title: str, study: StudyRows, rows: list[ScoredRow]) -> list[Table]:
    def size_drop(size: str) -> Column:
        return lambda row: row.figures.drops[f"ap_{size}"]

    columns: dict[str, Column] = {
        "Detector": lambda row: row.victim,
        "Role": _role,
        "Clean AP50": lambda row: row.figures.clean.ap50,
        "AP50 drop %": _ap50_drop,
        "Published drop %": lambda row: _published_drop(study, row, row.attack),
        **{f"AP drop % {size}": size_drop(size) for size in SIZES},
    }
    order = list(study.study.detectors)
    tables = []
    for own in _by_attacked_images(rows):
        first = own[0]
        ordered = sorted(own, key=lambda row: order.index(row.victim))
        note = f"Surrogates: {', '.join(first.surrogates)}." if first.surrogates else ""
        tables.append(
            Table.of(f"{title}: {first.attack} on {first.source}", ordered, columns, text_columns=2, note=note)
        )
    return tables


def _role(row: ScoredRow) -> str:
    if row.victim in row.surrogates:
        return "seen"
    return "unseen" if row.is_transfer else "victim"


def _kinds_of_transfer(title: str, study: StudyRows, rows: list[ScoredRow]) -> Table:
    kinds = study.study.transfer
    lines: list[list[Cell]] = []
    for own in _by_attacked_images(rows):
        first = own[0]
        drops = {row.victim: _ap50_drop(row) for row in own}
        direct = drops.get(first.source)
        on_victim = [None, direct] if first.summary.costs.fit_queries else [direct, None]
        across = [_mean(map(drops.get, names)) for names in kinds.values()]
        lines.append([first.source, first.attack, *on_victim, *across])
    header = ["Victim", "Attack", "No transfer", "Across images", *(f"Across {kind}" for kind in kinds)]
    note = "Mean AP50 drop in percent. Only an attack that is fitted on other images transfers across images."
    return Table(f"{title}: by kind of transfer", header, lines, 2, note, shaded=len(header) - 2)


def _by_attacked_images(rows: list[ScoredRow]) -> list[list[ScoredRow]]:
    return grouped(rows, lambda row: (row.source, row.attack, row.attack_key))


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None


def _without_empty_published(table: Table) -> Table:
    def is_empty(index: int) -> bool:
        return table.header[index].startswith("Published") and all(row[index] is None for row in table.rows)

    kept = [index for index in range(len(table.header)) if not is_empty(index)]
    header = [table.header[index] for index in kept]
    return replace(table, header=header, rows=[[row[index] for index in kept] for row in table.rows])
