"""Listing folders and reading annotation files, within limits."""

import json
import os
import unicodedata
from collections.abc import Callable, Container, Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from pydantic import ValidationError

from art_od.core.errors import UsageError, one_line

MAX_TEXT_BYTES = 64 * 2**20
_CLUTTER = {"__MACOSX", "@eaDir", "lost+found", "Thumbs.db", "desktop.ini"}
_RUN_STORE = "run.sqlite"


def folded(name: str) -> str:
    """`name` as Windows and macOS compare it: whatever its case, and however its accents are encoded."""
    return unicodedata.normalize("NFC", name).casefold()


def absolute(path: Path) -> Path:
    """`path` with true parents. A link in the last place stays, since its neighbours may belong to the data."""
    return path.resolve() if path.name in ("", "..") else path.parent.resolve() / path.name


def subfolders(folder: Path) -> list[Path]:
    found = (folder / entry.name for entry in _entries(folder) if entry.is_dir())
    return sorted(each for each in found if not os.path.exists(each / _RUN_STORE))  # noqa: PTH110 (never raises)


def files_in(folder: Path, suffixes: Container[str] | None = None) -> list[Path]:
    names = (entry.name for entry in _entries(folder) if not entry.is_dir())
    return [folder / name for name in sorted(names) if suffixes is None or name[name.rfind(".") :].lower() in suffixes]


def walk(folder: Path, suffixes: Container[str] | None, skip: Callable[[str], bool] = lambda name: False) -> list[Path]:
    """The files at any depth, following each link to a folder once."""
    found, waiting, seen = [], [folder], set()
    for each in waiting:
        if (real := each.resolve()) not in seen:
            seen.add(real)
            found += files_in(each, suffixes)
            waiting += [inner for inner in subfolders(each) if not skip(inner.name)]
    return found


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return [entry for entry in entries if not entry.name.startswith(".") and entry.name not in _CLUTTER]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise UsageError(f"{folder}: cannot list this folder: {error.strerror}") from error


def read_bytes(file: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    try:
        if (size := file.stat().st_size) > limit:
            raise UsageError(f"{file}: {size:,} bytes is over the limit of {limit // 2**20:,} MiB for such a file")
        return file.read_bytes()
    except OSError as error:
        raise UsageError(f"{file}: cannot read this file: {error.strerror}") from error


def read_text(file: Path, limit: int = MAX_TEXT_BYTES) -> str:
    try:
        return read_bytes(file, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"{file}: this is not UTF-8 text; save it as UTF-8") from error


def read_json(file: Path, limit: int = MAX_TEXT_BYTES, **hooks: Any) -> Any:
    content = read_bytes(file, limit)
    try:
        return json.loads(content, **hooks)
    except (ValueError, RecursionError) as error:
        raise unparsable(file, "JSON", error, limit) from error


def read_xml(file: Path, limit: int = MAX_TEXT_BYTES) -> ElementTree.Element:
    content = read_bytes(file, limit).lstrip()
    try:
        return ElementTree.fromstring(content)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise unparsable(file, "XML", error, limit) from error


def unparsable(file: Path, language: str, error: Exception, limit: int = MAX_TEXT_BYTES) -> UsageError:
    """Parsers report text in another encoding as a fault of syntax, so that cause is raised first."""
    read_text(file, limit)
    return UsageError(f"{file}: this is not valid {language}: {one_line(error)}")


def first_problem(error: ValidationError) -> str:
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc'][:3]))}: {first['msg'].lower()}"


def lines(file: Path) -> Iterator[tuple[str, str]]:
    """Each line that is neither empty nor a comment, after its place for error messages.

    A comment has a space after its `#`, unlike a spreadsheet's `#DIV/0!` or a file called `#1.jpg`.
    """
    for count, line in enumerate(read_text(file).splitlines(), 1):
        if (line := line.strip()) and line.split()[0] != "#":
            yield f"{file}: line {count}", line


def read_names(file: Path) -> list[str]:
    """A class on each line."""
    names = [line.strip() for line in read_text(file).rstrip().splitlines()]
    if not names or "" in names:
        cause = f"line {names.index('') + 1} is empty, which leaves the numbers in doubt" if names else "it is empty"
        raise UsageError(f"{file}: {cause}; each line must name a class")
    return names


def path_parts(written: str) -> tuple[str, ...]:
    """A path as any system writes it. An absolute one starts with "/" or a drive."""
    text = written.replace("\\", "/")
    return ("/",) * text.startswith("/") + tuple(part for part in text.split("/") if part not in ("", "."))
