"""The rows of MOTChallenge's `gt.txt`, and what their classes mean."""

import csv
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from art_od.core.errors import UsageError
from art_od.datasets.boxes import ONE_OBJECT, Box, BoxValidator, number
from art_od.datasets.reading.files import lines

VALIDATOR = BoxValidator(stated="xywh")
PERSON = "person"
_DISTRACTORS = {2, 7, 8, 12}  # On a vehicle, static, a likeness, a reflection.
_PUSHED_VEHICLE, _CROWD = 6, 13


class Row(NamedTuple):
    where: str
    frame: int
    values: list[float]
    """Track, box and a flag; then class and visibility, or in MOT15 three world coordinates."""


def read_rows(file: Path) -> Iterator[Row]:
    width = None
    for where, line in lines(file):
        if not (line := line.rstrip(", ")):
            continue
        if ";" in line:
            raise UsageError(f"{where}: a row's numbers must be separated by commas, and have decimal points")
        words = line.split() if "," not in line or "\t" in line.replace(",\t", "") else _cells(line, where)
        frame, *values = (number(word.strip().strip('"'), where) for word in words)
        if len(words) < 6:
            raise UsageError(f"{where}: a row is a frame, a track and 4 numbers, but this has {len(words)} values")
        if len(words) != (width := width or len(words)):  # A comma within a number would shift the rest.
            raise UsageError(f"{where}: this row has {len(words)} values, and the first has {width}")
        if frame % 1:
            raise UsageError(f"{where}: {frame:g} is not the number of a frame")
        # A name such as 20240101_120000123 is a number that no float holds.
        yield Row(where, int(words[0]) if words[0].isdecimal() else int(frame), values)


def _cells(line: str, where: str) -> list[str]:
    try:
        return next(csv.reader([line], skipinitialspace=True))
    except csv.Error as error:
        raise UsageError(f"{where}: {error}") from error


@dataclass(frozen=True)
class Legend:
    """What the class of a row stands for."""

    names: Mapping[int, str]
    """Empty for the challenge's own classes."""
    is_mot20: bool = False

    def box(self, row: Row) -> Box | None:
        """`None` for vehicles and occluders, which are neither scored nor an excuse."""
        track, *sides = row.values[:5]
        is_ignored = row.values[5:6] == [0]
        has_class = len(row.values) in (7, 8) or (bool(self.names) and len(row.values) > 6)
        kind = row.values[6] if has_class and row.values[6] != -1 else min(self.names, default=1)
        if kind in self.names:
            box = VALIDATOR.box(sides, self.names[int(kind)], is_ignored)
        elif not self.names and kind in (1, _CROWD):
            box = VALIDATOR.box(sides, PERSON, is_ignored or kind == _CROWD)
        elif not self.names and (kind in _DISTRACTORS or (self.is_mot20 and kind == _PUSHED_VEHICLE)):
            box = VALIDATOR.box(sides, PERSON, True, ONE_OBJECT)
        elif not self.names and is_ignored and kind in range(1, _CROWD):
            return None
        else:
            raise UsageError(
                f"{row.where}: the class {kind:g} is unknown; name the classes in gt/labels.txt, one a line"
            )
        return box._replace(track=f"{track:.0f}" if track >= 0 else None)
