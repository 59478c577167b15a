"""Writing the files that are derived from a run's store."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from art_od.core.errors import UsageError
from art_od.core.files import slug, write_atomically, write_json
from art_od.evaluation.results.contests import most_telling_contest
from art_od.evaluation.results.store import RunStore, open_store
from art_od.report.conclusions.runs import opening
from art_od.report.exports import write_coco_results, write_tables
from art_od.report.gathered import Gathered
from art_od.report.objects import objects_table
from art_od.report.page import Conclusion
from art_od.report.run_page import Report
from art_od.report.runs import Run, read_run

_MOST_SCORED_IMAGES = 50_000  # Over all rows. Beyond it the list of objects takes minutes, and waits for `export`.


def write_derived(store: RunStore) -> Run:
    """`results.json`, `report.html` and `tables/objects.csv`, in the run folder."""
    run = read_run(store)
    write_json(store.folder / "results.json", run.results)
    write_atomically(store.folder / "report.html", Report([run]).html())
    objects = store.folder / "tables" / "objects.csv"
    if sum(row["images"] for row in run.results["rows"]) <= _MOST_SCORED_IMAGES:
        write_atomically(objects, objects_table(store, run.results["rows"]).to_spreadsheet())
    else:
        objects.unlink(missing_ok=True)
    return run


def conclusion_of(folder: Path, results: dict[str, Any]) -> Conclusion:
    """That of the folder's page."""
    with open_store(folder) as store:
        return opening(Gathered([Run("", results, most_telling_contest(store, results))]))[1]


def export(folders: Sequence[Path], out: Path) -> Report:
    """The page, tables and COCO result files of one run, or of several side by side."""
    stems, runs = [folder.resolve().name for folder in folders], []
    for index, (folder, stem) in enumerate(zip(folders, stems, strict=True), 1):
        name = "" if len(folders) == 1 else stem if stems.count(stem) == 1 else str(folder)
        with open_store(folder) as store:
            if not store.rows():
                raise UsageError(f"{folder}: this run has no rows yet")
            runs.append(read_run(store, name, one_of=len(folders)))
            rows, own = runs[-1].results["rows"], f"{index}-{slug(stem)}" if name else ""
            write_coco_results(store, rows, out / "coco" / own)
            write_atomically(out / "tables" / own / "objects.csv", objects_table(store, rows).to_spreadsheet())
            if not name:
                write_json(out / "results.json", runs[0].results)
    report = Report(runs)
    write_atomically(out / "report.html", report.html())
    write_tables(report, out / "tables")
    return report
