"""The files that `art-od report` writes beside the page."""

import json
from pathlib import Path

from torchvision.ops import box_convert

from art_od.core.files import slug, write_atomically
from art_od.evaluation.results.combining import Row
from art_od.evaluation.results.row_data import RowData
from art_od.evaluation.results.store import CLEAN, RunStore
from art_od.report.comparisons import classes_table
from art_od.report.run_page import Report


def write_tables(report: Report, folder: Path) -> None:
    rows = report.figures.attacked
    for name, table in (report.tables | ({"classes": classes_table(rows)} if rows else {})).items():
        write_atomically(folder / f"{name}.csv", table.to_spreadsheet())
        write_atomically(folder / f"{name}.md", table.to_markdown())
        write_atomically(folder / f"{name}.tex", table.to_latex())


def write_coco_results(store: RunStore, rows: list[Row], folder: Path) -> None:
    """Each row's detections, and each detector's clean ones, with the data's own image and category ids."""
    written, scored = set(), {row["id"] for row in rows if row["status"] == "ok"}
    for row in store.rows():
        data = RowData(store, row)
        if row.slot not in scored:
            continue
        victim = slug(row.facts["victim"])
        _write_detections(data, row.craft, folder / f"{victim}--{slug(row.facts['attack'])}--{row.slot[:8]}.json")
        if (row.scorer, row.selection) not in written:
            written.add((row.scorer, row.selection))
            _write_detections(data, CLEAN, folder / f"{victim}--clean--{row.slot[:8]}.json")


def _write_detections(data: RowData, craft: str, path: Path) -> None:
    class_ids, records = data.selection["class_ids"] or range(len(data.class_names)), []
    for image in data.images:
        found, image_id = data.detections(craft, image), data.store.image(image)[0]["id"]
        columns = box_convert(found.boxes, "xyxy", "xywh").tolist(), found.labels.tolist(), found.scores.tolist()
        records += [
            {"image_id": image_id, "category_id": class_ids[label], "bbox": box, "score": score}
            for box, label, score in zip(*columns, strict=True)
        ]
    write_atomically(path, json.dumps(records))
