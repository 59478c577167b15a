"""The tables and the page of one run folder, or of several side by side."""

from collections.abc import Sequence

from art_od.analyses.audit.present import scorecard_table
from art_od.analyses.breaking_point.present import breaking_curves, breaking_table
from art_od.analyses.corruptions.present import corruption_tables, half_size_table
from art_od.analyses.evaluation import tables
from art_od.analyses.evaluation.charts import sweep_charts
from art_od.analyses.evaluation.overviews import class_tables, transfer_table, worst_case_table
from art_od.analyses.evaluation.pictures import RowPictures
from art_od.analyses.evaluation.remarks import remarks
from art_od.analyses.evaluation.sturdier import sturdier_table
from art_od.analyses.folder.conclusions import chart_of, conclusion_of, title_of
from art_od.analyses.folder.measure import FolderFigures
from art_od.analyses.folder.report_data import ReportData
from art_od.analyses.folder.sources import sources_of
from art_od.analyses.remedies.present import remedy_tables
from art_od.analyses.slices.present import recall_tables, weak_parts
from art_od.analyses.studies.present import study_tables
from art_od.report.charts import Picture
from art_od.report.page import Fold, Heading, Page, Part, first_open, folded
from art_od.report.photographs import LEGEND
from art_od.report.sources import subject
from art_od.report.table import Table

_ANSWERS = ("scorecards", "breaking-points", "study-", "corruptions", "each-corruption", "distance")
"""The starts of the names of those tables that answer a run's own question."""
_SHORT = 12
_LONG = 48
_MOST_SWEEPS = 24
_LISTED_ROWS = 6
_MOST_RECALL_TABLES = 40
_CLIP = "The first frames, clean on the left and attacked on the right"


def tables_of_study(folder: FolderFigures, title: str, *, of_remedies: bool) -> list[Table]:
    if of_remedies:
        return remedy_tables(folder.findings[title])
    return [table for each in folder.studies if each.study.title == title for table in study_tables(each)]


def tables_of(data: ReportData) -> dict[str, Table]:
    """By the stem of their files."""
    rows = data.attacked
    of_studies = []
    for folder in data.folders:
        of_studies += [table for study in folder.studies for table in study_tables(study)]
        of_studies += remedy_tables(folder.remedies)
    made = {
        "sturdier": sturdier_table(data.rankings, data.names),
        "scorecards": scorecard_table(data.scorecards),
        **{f"study-{number}": table for number, table in enumerate(of_studies, 1)},
        "breaking-points": breaking_table(data.points),
        "worst-cases": worst_case_table(data.worst_cases, data.names),
        **corruption_tables(data.corruptions, data.rows),
        "distance": half_size_table(data.half_sizes, data.names),
        "scores": tables.scores_table(rows),
        "tracks": tables.tracks_table(rows),
        "each-track": tables.each_track_table(rows),
        "deployed": tables.deployed_table(rows),
        "outcomes": tables.outcomes_table(rows),
        "targeted": tables.targeted_table(rows),
        "costs": tables.costs_table(rows),
        "alarms": tables.alarms_table(rows),
        "nms": tables.nms_table(rows),
        "transfer": transfer_table(rows),
        "sizes": tables.sizes_table(rows),
    }
    return {name: table for name, table in made.items() if table and (table.rows or rows)}


def page_of(data: ReportData, all_tables: dict[str, Table], pictures: Sequence[RowPictures]) -> Page:
    rows = data.rows
    curves = [*breaking_curves(data.points), *sweep_charts(data.chosen, _MOST_SWEEPS)]
    return Page(
        title=title_of(data),
        subject=subject((row.victim for row in rows), (row.data for row in rows), (row.created for row in rows)),
        conclusion=conclusion_of(data),
        chart=chart_of(data),
        results=[*_results(data, all_tables), *_recalls(data)],
        weak_slices=weak_parts(data.searches, data.names),
        curves=first_open(curves, 4, "charts"),
        pictures=_pictures(data, pictures),
        breakdown=[*folded(all_tables.get("sizes")), *_classes(data, pictures)],
        remarks=first_open(remarks(rows, data.rungs), _SHORT, "remarks"),
        sources=sources_of(data),
    )


def _results(data: ReportData, all_tables: dict[str, Table]) -> list[Part]:
    """The tables that answer the run's question are open, and the others folded."""
    own = {name: table for name, table in all_tables.items() if table.rows and name != "sizes"}
    leading = [name for name in own if name.startswith(_ANSWERS)][: 1 if data.scorecards else 4]
    if data.scorecards and "each-corruption" in own:
        leading.append("each-corruption")
    if not leading:
        leading = [name for name in ("deployed", "scores", "tracks") if name in own and len(own[name].rows) <= _SHORT]
    if not leading and "worst-cases" in own:
        leading = ["worst-cases"]
    if "sturdier" in own:
        leading.insert(0, "sturdier")
    parts: list[Part] = []
    for name in leading:
        table = own.pop(name)
        parts += [table] if len(table.rows) <= _LONG else folded(table)
    return parts + folded(*own.values())


def _recalls(data: ReportData) -> list[Part]:
    all_tables = recall_tables(data.recalls, data.names)
    first, others = all_tables[:1], all_tables[1:_MOST_RECALL_TABLES]
    parts: list[Part] = [*first, *first_open(folded(*others), 2, "tables of recall")]
    if len(all_tables) > _MOST_RECALL_TABLES:
        parts.append("tables/slices.csv has the recall by slice of all other rows.")
    return parts


def _pictures(data: ReportData, pictures: Sequence[RowPictures]) -> list[Part]:
    shown = [each for each in pictures if each.photographs]
    if not shown:
        return []
    parts: list[Part] = [f"These are the images that each row hurt most, with the counts of the worst. {LEGEND}"]
    groups = {
        "Attacks, the strongest first": [each for each in shown if not each.row.limits.corruption],
        "Corruptions, the worst first": [each for each in shown if each.row.limits.corruption],
    }
    for title, own in groups.items():
        if own:
            folds = [_fold(data, each, is_open=each is own[0]) for each in own]
            parts += [Heading(title), *first_open(folds, _LISTED_ROWS, "rows")]
    if len(shown) < len(pictures):
        parts.append(f"{len(shown)} of the {len(pictures)} rows have pictures, since none is made smaller to fit.")
    return parts


def _fold(data: ReportData, own: RowPictures, *, is_open: bool) -> Fold:
    worst, *others = own.photographs
    parts: list[Part] = [worst]
    if own.clip:
        parts.append(Picture(_CLIP, "image/webp", own.clip, note="It is compressed, and only for looking at."))
    victim, attack = data.names.both(own.row)
    return Fold(f"{victim}, {attack}: {worst.summary}", [*parts, *first_open(others, 0, "images")], is_open)


def _classes(data: ReportData, pictures: Sequence[RowPictures]) -> list[Part]:
    """In the order of the pictures, which has the strongest rows first."""
    rows = [each.row for each in pictures if each.row.figures.classes and not each.row.limits.corruption]
    shown = class_tables(rows, data.names)
    parts = first_open(folded(*shown), 2, "lists of classes")
    if len(shown) < len(rows):
        parts.append(f"`art-od report` writes the classes of all {len(rows)} rows to tables/classes.csv.")
    return parts
