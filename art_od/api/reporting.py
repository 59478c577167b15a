"""Writing the files that are derived from a run's store."""

from collections.abc import Sequence
from pathlib import Path

from art_od.core.errors import UsageError
from art_od.core.files import slug, write_atomically, write_json
from art_od.evaluation.results.store import RunStore, open_store
from art_od.report.exports import write_coco_results, write_tables
from art_od.report.page import Report
from art_od.report.runs import Run, read_run


def write_derived(store: RunStore) -> Run:
    """`results.json` and `report.html`, in the run folder."""
    run = read_run(store)
    write_json(store.folder / "results.json", run.results)
    write_atomically(store.folder / "report.html", Report([run]).html())
    return run


def export(folders: Sequence[Path], out: Path) -> Report:
    """The page, tables and COCO result files of one run, or of several side by side."""
    stems, runs = [folder.resolve().name for folder in folders], []
    for index, (folder, stem) in enumerate(zip(folders, stems, strict=True), 1):
        name = "" if len(folders) == 1 else stem if stems.count(stem) == 1 else str(folder)
        with open_store(folder) as store:
            if not store.rows():
                raise UsageError(f"{folder}: this run has no rows yet")
            runs.append(read_run(store, name))
            write_coco_results(
                store, runs[-1].results["rows"], out / "coco" / (f"{index}-{slug(stem)}" if name else "")
            )
            if not name:
                write_json(out / "results.json", runs[0].results)
    report = Report(runs)
    write_atomically(out / "report.html", report.html())
    write_tables(report, out / "tables")
    return report
