"""`tables/objects.csv`: what became of each object in each row."""

from collections.abc import Iterator

import numpy as np
from torchvision.ops import box_area

from art_od.analyses.breaking_point.measure import of_each_object
from art_od.analyses.folder.measure import FolderFigures
from art_od.metrics.outcomes import matched_scores, object_fates
from art_od.metrics.pooled import SIZES
from art_od.report.cells import Cell
from art_od.report.table import Table
from art_od.results.detections import RowDetections

_HEADER = [
    *("row", "victim", "attack", "threat", "queries"),
    *("image", "class", "x1", "y1", "x2", "y2", "area", "size"),
    *("score_before", "score_after", "fate", "breaking_point"),
]


def objects_table(figures: FolderFigures) -> Table:
    points = {point.row.scorer: of_each_object(point.ladder) for point in figures.breaking_points}
    lines = []
    for row in figures.rows:
        if row.is_scored:
            start: list[Cell] = [row.id, row.victim, row.attack, row.threat.label, row.limits.queries]
            lines += [start + line for line in _lines(RowDetections(row), points.get(row.scorer, {}))]
    return Table("Objects", _HEADER, lines)


def _lines(found: RowDetections, points: dict[str, np.ndarray]) -> Iterator[list[Cell]]:
    """`points` has by image the breaking point of each object."""
    row = found.row
    clean = found.as_attacked(found.clean)
    for place, key in enumerate(row.images.keys):
        truth = found.attacked_truths[place]
        before = clean[place]
        after = found.attacked[place]
        areas = box_area(truth.boxes) if truth.area is None else truth.area
        fates = object_fates(before.above(row.confidence), after.above(row.confidence), truth)
        scores = [matched_scores(before, truth), matched_scores(after, truth)]
        lost_at = points.get(key, ())
        objects = zip(truth.labels.tolist(), truth.boxes.tolist(), areas.tolist(), strict=True)
        for index, (label, box, area) in enumerate(objects):
            if truth.iscrowd is not None and truth.iscrowd[index]:
                continue
            has_point = len(lost_at) == len(truth) and np.isfinite(lost_at[index])
            yield [
                found.images[place].file,
                row.scored_names[label],
                *(round(value, 1) for value in (*box, area)),
                next(name for name, (_, most) in SIZES.items() if area < most),
                *(round(float(side[index]), 4) for side in scores),
                fates[index],
                float(lost_at[index]) if has_point else None,
            ]
