"""Writing the files that are derived from a run's store."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from torchvision.ops import box_convert

from art_od.analyses.evaluation.overviews import classes_table
from art_od.analyses.evaluation.pictures import PAGE_BYTES, pictures_of
from art_od.analyses.folder.measure import FolderFigures
from art_od.analyses.folder.objects import objects_table
from art_od.analyses.folder.present import page_of, tables_of
from art_od.analyses.folder.report_data import ReportData
from art_od.analyses.folder.result import Result, content_of
from art_od.analyses.slices.photographs import images_to_show
from art_od.analyses.slices.present import slices_table
from art_od.analyses.slices.search import is_searched
from art_od.core.detections import Detections
from art_od.core.errors import UsageError
from art_od.core.files import slug, write_atomically, write_json
from art_od.report.page import Page, write_report
from art_od.results.detections import RowDetections
from art_od.results.provenance import envelope
from art_od.results.store import open_store
from art_od.run.run import Run

_KIND = "evaluation"
_MOST_SCORED_IMAGES = 50_000  # Over all rows. Beyond it the list of objects takes minutes, and waits for `export`.


def result_of(run: Run) -> Result:
    """All figures of the run's folder. If the user has named that, it gets `results.json`, the page and the objects."""
    with run.waiting("scoring"):
        if is_searched(run.selection.image_set()):
            run.look_at_pictures()
        figures = FolderFigures.read(run.store)
        content = content_of(figures)
        out = None if run.options.out is None else run.folder
        if out:
            run.keep_pictures(images_to_show(figures.searches))
            data = ReportData([figures])
            page = page_of(data, tables_of(data), pictures_of(figures.rows, figures.rungs, PAGE_BYTES))
            write_report(out, envelope(_KIND, figures.environment, content), page)
            _write_slices(figures, out / "tables")
            objects = out / "tables" / "objects.csv"
            if sum(len(row.images) for row in figures.rows) <= _MOST_SCORED_IMAGES:
                write_atomically(objects, objects_table(figures).to_spreadsheet())
            else:
                objects.unlink(missing_ok=True)
    by_id = {row["id"]: row for row in content["rows"]}
    requested = [by_id[each] for each in run.requested]
    return Result(**content, environment=figures.environment, out=out, requested=requested, scratch=run.scratch)


def export(folders: Sequence[Path], out: Path) -> Page:
    """Write the page, the tables and the COCO result files of one run, or of several side by side."""
    folders = list({folder.resolve(): folder for folder in folders}.values())
    with ExitStack() as stack:
        runs = []
        for number, (folder, name) in enumerate(zip(folders, _names(folders), strict=True), 1):
            figures = FolderFigures.read(stack.enter_context(open_store(folder)), name)
            if not figures.rows:
                raise UsageError(f"{folder}: this run has no rows yet")
            own = f"{number}-{slug(folder.resolve().name)}" if name else ""
            _write_coco_results(figures, out / "coco" / own)
            write_atomically(out / "tables" / own / "objects.csv", objects_table(figures).to_spreadsheet())
            _write_slices(figures, out / "tables" / own)
            runs.append(figures)
        data = ReportData(runs)
        tables = tables_of(data)
        pictures = [each for run in runs for each in pictures_of(run.rows, run.rungs, PAGE_BYTES / len(runs))]
        page = page_of(data, tables, pictures)
        content = envelope(_KIND, runs[0].environment, content_of(runs[0])) if len(runs) == 1 else None
    if content:
        write_json(out / "results.json", content)
    write_atomically(out / "report.html", page.html())
    if data.attacked:
        tables["classes"] = classes_table(data.attacked)
    for stem, table in tables.items():
        table.write(out / "tables", stem)
    return page


def _write_slices(figures: FolderFigures, folder: Path) -> None:
    if figures.recalls:
        write_atomically(folder / "slices.csv", slices_table(figures.recalls).to_spreadsheet())
    else:
        (folder / "slices.csv").unlink(missing_ok=True)


def _names(folders: Sequence[Path]) -> list[str]:
    """Each one's own name where that tells it from the others, and else its path. A single one needs none."""
    if len(folders) == 1:
        return [""]
    stems = [folder.resolve().name for folder in folders]
    return [stem if stems.count(stem) == 1 else str(folder) for folder, stem in zip(folders, stems, strict=True)]


def _write_coco_results(figures: FolderFigures, folder: Path) -> None:
    """Each row's detections, and each detector's clean ones."""
    written = set()
    for row in figures.rows:
        if not row.is_scored:
            continue
        found = RowDetections(row)
        victim = slug(row.victim)
        _write_detections(found, found.attacked, folder / f"{victim}--{slug(row.attack)}--{row.id[:8]}.json")
        if (row.scorer_key, row.image_set_key) not in written:
            written.add((row.scorer_key, row.image_set_key))
            _write_detections(found, found.clean, folder / f"{victim}--clean--{row.id[:8]}.json")


def _write_detections(found: RowDetections, detections: list[Detections], path: Path) -> None:
    """With the data's own image and category ids."""
    class_ids = found.row.images.class_ids or range(len(found.row.scored_names))
    records = []
    for image, own in zip(found.images, detections, strict=True):
        boxes = box_convert(own.boxes, "xyxy", "xywh").tolist()
        for box, label, score in zip(boxes, own.labels.tolist(), own.scores.tolist(), strict=True):
            records.append({"image_id": image.id, "category_id": class_ids[label], "bbox": box, "score": score})
    write_atomically(path, json.dumps(records))
