"""Video in a report: the tables of tracks, and a short clip of before and after."""

import io
import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from PIL import Image

from art_od.core.boxes import rescale
from art_od.evaluation.execution.exhibits import clip_key
from art_od.evaluation.execution.referee import decode
from art_od.evaluation.results.combining import Row
from art_od.evaluation.results.row_data import RowData
from art_od.evaluation.results.store import CLEAN
from art_od.report.cells import Cell, change
from art_od.report.drawing import drawn
from art_od.report.table import Table
from art_od.report.tables import Names, row_table

_SIDES = ("clean", "adversarial")
_MILLISECONDS, _MOST_BOXES = 160, 25
_NOTE = "A tracker bridges a short gap, and not a long one. Runs count the frames that were evaluated."


def tracks_table(rows: Sequence[Row]) -> Table | None:
    def combined(key: str, combine: Any) -> Any:
        def read(row: Row) -> Cell:
            values = ([own for each in row["tracks"] if (own := each[side][key]) is not None] for side in _SIDES)
            before, after = (combine(own) if own else None for own in values)
            return change(before, after)

        return read

    columns = {
        "Tracks": lambda row: len(row["tracks"]),
        "Frames missed %, mean": combined("missed_share", statistics.fmean),
        "Longest missed run, median": combined("longest_missed_run", statistics.median_high),
        "Longest of all": combined("longest_missed_run", max),
    }
    tracked = [row for row in rows if row["tracks"]]
    return row_table("Tracks", tracked, columns, f"Clean → attacked. {_NOTE}") if tracked else None


def each_track_table(rows: Sequence[Row]) -> Table | None:
    keys = {"Missed %": "missed_share", "Longest run": "longest_missed_run", "Seconds": "longest_missed_seconds"}
    header = ["Victim", "Attack", "Clip", "Track", "Class", "Frames"]
    header += [f"{name}, {side}" for name in keys for side in ("clean", "attacked")]
    names = Names(rows)
    body = [
        [
            *names.both(row),
            *(track[key] for key in ("clip", "track", "class", "frames")),
            *(track[side][key] for key in keys.values() for side in _SIDES),
        ]
        for row in rows
        for track in row["tracks"]
    ]
    return Table("Each track", header, body, text_columns=5, note=_NOTE) if body else None


def animation(data: RowData) -> bytes | None:
    """A WebP of the row's first frames with their boxes, clean on the left. It is lossy, and only for looking at."""
    store, row, pictures = data.store, data.row, []
    stills = {each.image: each for each in store.exhibits(clip_key(row.craft))}
    for image in filter(stills.__contains__, data.images):
        halves = []
        for craft, jpeg in ((CLEAN, stills[image].clean), (row.craft, stills[image].attacked)):
            pixels, found = decode(jpeg), store.score(craft, row.scorer, image).above(data.facts["confidence"])
            found = replace(found, boxes=rescale(found.boxes, store.image(image)[0]["size"], pixels.shape[1:]))
            halves.append(drawn(pixels, found.best(_MOST_BOXES), data.facts["class_names"]))
        pictures.append(both := Image.new("RGB", (2 * halves[0].width, halves[0].height)))
        for place, half in enumerate(halves):
            both.paste(half, (place * half.width, 0))
    if not (pictures := [each for each in pictures if each.size == pictures[0].size]):
        return None
    buffer = io.BytesIO()
    pictures[0].save(buffer, "WEBP", save_all=True, append_images=pictures[1:], duration=_MILLISECONDS, quality=60)
    return buffer.getvalue()
