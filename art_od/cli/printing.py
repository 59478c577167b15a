"""How a command that has measured rows ends: with its tables, remarks and conclusion, and its exit status."""

import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from typer import Exit

from art_od.analyses.corruptions.present import corruption_tables
from art_od.analyses.evaluation import tables
from art_od.analyses.evaluation.remarks import remarks
from art_od.analyses.evaluation.sturdier import sturdier_table
from art_od.analyses.folder.conclusions import conclusion_of
from art_od.analyses.folder.measure import FolderFigures
from art_od.analyses.folder.report_data import ReportData
from art_od.analyses.folder.result import Result
from art_od.analyses.slices.present import recall_tables
from art_od.metrics.verdict import EXIT_STATUS
from art_od.report.table import Table
from art_od.report.terminal import print_ending, print_table
from art_od.results.store import open_store

_MOST_RECALL_TABLES = 2

Leading = Callable[[FolderFigures], Sequence[Table | None]]


def end_with(result: Result, leading: Leading = lambda figures: [], *, is_whole: bool = True) -> NoReturn:
    """`leading` gives the tables that answer the command's own question, in place of the scores.

    A result that lacks a part is not `is_whole`, and so never ends with 0.
    """
    assert result.out
    with open_store(result.out) as store:
        figures = FolderFigures.read(store)
        data = ReportData([figures])
        conclusion = conclusion_of(data)
        rows = figures.with_ids(row["id"] for row in result.requested)
        sturdier = sturdier_table(data.rankings, data.names)
        all_remarks = remarks(rows, figures.rungs)
    attacked = [row for row in rows if not row.limits.corruption]
    shown = [table for table in leading(figures) if table]
    if attacked and not shown:
        shown.append(tables.scores_table(attacked))
    shown += [sturdier] if sturdier else []
    shown += tables.special_tables(attacked)
    if not figures.scorecards:
        shown += corruption_tables(figures.corruptions, rows).values()
    shown += recall_tables([own for own in figures.recalls if own.row in rows], data.names)[:_MOST_RECALL_TABLES]
    for table in shown:
        print_table(table)
    failed = [row for row in rows if not row.is_scored]
    for row in failed:
        print(f"art-od: {row.attack} on {row.victim} failed: {row.error}", file=sys.stderr)
    log = result.out / "run.log"
    if failed and log.exists():
        print(f"art-od: the tracebacks are in {log}", file=sys.stderr)
    print_ending(all_remarks, conclusion, result.out)
    if failed:
        raise Exit(EXIT_STATUS["fail"])
    raise Exit(EXIT_STATUS["pass" if is_whole else "inconclusive"])
