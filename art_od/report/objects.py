"""`tables/objects.csv`: what became of each object in each row."""

import math
from collections.abc import Iterator

import numpy as np
from torchvision.ops import box_area

from art_od.evaluation.results.breaking import Ladder, finished_ladders
from art_od.evaluation.results.combining import Row
from art_od.evaluation.results.row_data import RowData
from art_od.evaluation.results.store import RunStore
from art_od.metrics.outcomes import match, matched_scores, object_fates
from art_od.report.cells import Cell
from art_od.report.table import Table

_OF_A_ROW = ("id", "victim", "attack", "threat", "queries")
_HEADER = ["row", *_OF_A_ROW[1:], "image", "class", "x1", "y1", "x2", "y2", "area", "size"]
_HEADER += ["score_before", "score_after", "fate", "breaking_point"]
_SIZES = {"small": 32**2, "medium": 96**2, "large": math.inf}  # COCO's.


def objects_table(store: RunStore, rows: list[Row]) -> Table:
    stored, lines = store.rows_by_slot(), []
    points = {_subject(next(iter(own.values()))): _breaking_points(own) for own in finished_ladders(store)}
    for row in rows:
        if row["status"] == "ok":
            data = RowData(store, stored[row["id"]])
            lines += [[*map(row.get, _OF_A_ROW), *line] for line in _lines(data, points.get(_subject(data), {}))]
    return Table("Objects", _HEADER, lines)


def _subject(data: RowData) -> tuple[str, str]:
    return data.row.scorer, repr(data.facts["class_table"])


def _lines(data: RowData, points: dict[str, np.ndarray]) -> Iterator[list[Cell]]:
    confidence = data.facts["confidence"]
    clean = data.as_attacked(data.clean)
    for image, truth, before, after in zip(data.images, data.attacked_truths, clean, data.attacked, strict=True):
        areas = box_area(truth.boxes) if truth.area is None else truth.area
        fates = object_fates(before.above(confidence), after.above(confidence), truth)
        own, file = points.get(image, ()), data.store.image(image)[0]["file"]
        scores = matched_scores(before, truth), matched_scores(after, truth)
        for index, (label, box, area) in enumerate(
            zip(truth.labels.tolist(), truth.boxes.tolist(), areas.tolist(), strict=True)
        ):
            if truth.iscrowd is None or not truth.iscrowd[index]:
                yield [
                    *(file, data.class_names[label], *(round(value, 1) for value in (*box, area))),
                    next(name for name, most in _SIZES.items() if area < most),
                    *(round(float(each[index]), 4) for each in scores),
                    fates[index],
                    float(own[index]) if len(own) == len(truth) and np.isfinite(own[index]) else None,
                ]


def _breaking_points(ladder: Ladder) -> dict[str, np.ndarray]:
    """By image: the lowest measured RMS at which each object that was found is lost, or else infinity."""
    first = next(iter(ladder.values()))
    confidence, points = first.facts["confidence"], {}
    for place, (image, truth, clean) in enumerate(zip(first.images, first.truths, first.clean, strict=True)):
        was_found = match(clean.above(confidence), truth)[0]
        lost_at = [
            np.where(was_found & ~match(data.attacked[place].above(confidence), truth)[0], 2.0**rung, np.inf)
            for rung, data in ladder.items()
        ]
        points[image] = np.min(lost_at, 0)
    return points
