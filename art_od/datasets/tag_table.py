"""A table of images and their tags, as a spreadsheet saves it."""

import csv
import io
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from art_od.core.errors import UsageError, abridged
from art_od.datasets.reading.files import folded, path_parts, read_text
from art_od.datasets.tags import Tags, plain

MOST_TAGS = 500
_SEPARATORS = ",;\t"
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")


class KnownImage(NamedTuple):
    """What a line may call an image by."""

    id: int | str
    path: PurePath
    clip: str | None


class TagTable(NamedTuple):
    tags: list[Tags]
    """For each image."""
    notes: list[str]


class _Line(NamedTuple):
    number: int
    cells: list[str]


def read_tag_table(file: Path, images: Sequence[KnownImage]) -> TagTable:
    """Its first column names an image or a video, and each further column is a tag."""
    header, *lines = _lines(file)
    index = _Index(images)
    names = _tag_names(file, header, index)
    tags: list[Tags] = [{} for _ in images]
    first_lines: dict[int, int] = {}
    unknown = []
    for number, (written, *values) in lines:
        where = f"{file}: line {number}"
        own = _tags_of_line(where, names, values)
        places = index.places(written, where)
        if not places:
            unknown.append(written or f"line {number}")
        for place in places:
            for name, value in own.items():
                if plain(tags[place].setdefault(name, value)) != plain(value):
                    raise UsageError(f"{where}: {written} has another {name} on line {first_lines[place]}; keep one")
            first_lines.setdefault(place, number)
    if not first_lines or (2 * len(unknown) > len(lines) and 2 * len(first_lines) < len(images)):
        raise UsageError(
            f"{file}: its first column must hold file names such as {images[0].path.name}, "
            f"and the data has no {abridged(unknown, 3) or 'image that it names'}"
        )
    notes = []
    if unknown:
        notes.append(f"{file.name} names images that the data lacks: {abridged(unknown, 3)}")
    missing = [image.path.name for place, image in enumerate(images) if place not in first_lines]
    if missing:
        notes.append(f"{file.name} has no line for these images, which so lack its tags: {abridged(missing, 3)}")
    return TagTable(tags, notes)


def _lines(file: Path) -> list[_Line]:
    """From the header on, without empty ones. The header is the first with two cells, so a title may come before."""
    if file.suffix.lower() in _WORKBOOKS:
        raise UsageError(f"{file}: this is a workbook; save its sheet as CSV UTF-8")
    text = read_text(file)
    # The right separator splits the most lines, and of those that split as many it gives the most cells to the header.
    tables = [_split(file, text, separator) for separator in _SEPARATORS if separator in text]
    tables = [table for table in tables if table]
    if not tables:
        raise UsageError(f"{file}: it needs a column of file names, and beside it a column for each tag")
    return max(tables, key=lambda table: (sum(len(line.cells) == len(table[0].cells) for line in table), len(table)))


def _split(file: Path, text: str, separator: str) -> list[_Line]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    lines: list[_Line] = []
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells) and (lines or (any(cells[1:]) and not cells[0].startswith("#"))):
                lines.append(_Line(reader.line_num, cells))
    except csv.Error as error:
        raise UsageError(f"{file}: line {reader.line_num}: this is not valid CSV: {error}") from error
    return lines


def _tag_names(file: Path, header: _Line, index: "_Index") -> list[str]:
    where = f"{file}: line {header.number}"
    first, *names = header.cells
    if index.places(first, where):
        raise UsageError(f"{where}: the first line must name the columns, as in file,time,weather")
    named = [plain(name) for name in names if name]
    if len(named) > MOST_TAGS:
        raise UsageError(f"{where}: it has {len(named):,} tags, and the limit is {MOST_TAGS}")
    for name in named:
        if named.count(name) > 1:
            raise UsageError(f"{where}: two columns are called {name!r}")
    return names


def _tags_of_line(where: str, names: list[str], values: list[str]) -> Tags:
    tags = {}
    for column, value in enumerate(values):
        if value and (column >= len(names) or not names[column]):
            raise UsageError(f"{where}: {value!r} is in column {column + 2}, which has no name")
        if value:
            tags[names[column]] = value
    return tags


class _Index:
    """Finds images by their file's name, with or without folders and suffix, or by the name of their video."""

    def __init__(self, images: Sequence[KnownImage]) -> None:
        self._parts = [tuple(map(folded, image.path.parts)) for image in images]
        self._by_name: dict[str, list[int]] = defaultdict(list)
        self._by_id: dict[str, list[int]] = defaultdict(list)
        for place, image in enumerate(images):
            # A spreadsheet takes a stem of digits for a number, and drops its leading zeros.
            for name in {image.path.name, image.path.stem, image.path.stem.lstrip("0") or "0"}:
                self._by_name[folded(name)].append(place)
            names = {image.id} if isinstance(image.id, str) else set()
            if image.clip:
                names |= {image.clip, PurePath(image.clip).name, PurePath(image.clip).stem}
            for name in names:
                self._by_id[folded(name)].append(place)

    def places(self, written: str, where: str) -> list[int]:
        parts = tuple(map(folded, path_parts(written)))
        if not parts:
            return []
        if "/".join(parts) in self._by_id:
            return self._by_id["/".join(parts)]
        found = self._by_name.get(parts[-1], [])
        for depth in range(2, len(parts) + 1):
            found = [place for place in found if self._parts[place][-depth:-1] == parts[-depth:-1]] or found
        if len(found) > 1:
            raise UsageError(f"{where}: {len(found)} images are called {written}; give its folder and suffix too")
        return found
