"""Listing folders and reading annotation files, within limits."""

import functools
import os
import unicodedata
from collections.abc import Callable, Container, Iterator, Sequence
from pathlib import Path

from art_od.core.errors import UsageError

MAX_TEXT_BYTES = 64 * 2**20
_CLUTTER = {"__MACOSX", "@eaDir", "lost+found"}
_RUN_STORE = "run.sqlite"
_SAMPLE = 200


def folded(name: str) -> str:
    """`name` as Windows and macOS compare it: whatever its case, and however its accents are encoded."""
    return unicodedata.normalize("NFC", name).casefold()


def absolute(path: Path) -> Path:
    """`path` with true parents. A link in the last place stays, since its neighbours may belong to the data."""
    return path.resolve() if path.name in ("", "..") else path.parent.resolve() / path.name


def subfolders(folder: Path) -> list[Path]:
    found = (folder / entry.name for entry in _entries(folder) if entry.is_dir())
    return sorted(each for each in found if not os.path.exists(each / _RUN_STORE))  # noqa: PTH110 (never raises)


def files_in(folder: Path, suffixes: Container[str]) -> list[Path]:
    names = (entry.name for entry in _entries(folder) if not entry.is_dir())
    return [folder / name for name in sorted(name for name in names if name[name.rfind(".") :].lower() in suffixes)]


def walk(folder: Path, suffixes: Container[str], skip: Callable[[str], bool] = lambda name: False) -> list[Path]:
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


def beginning(file: Path, size: int = 2**16) -> str:
    """The ASCII at the start of a file in any Unicode encoding: enough to tell its format."""
    try:
        with file.open("rb") as stream:
            return stream.read(size).decode("ascii", "ignore").replace("\0", "")
    except OSError as error:
        raise UsageError(f"{file}: cannot read this file: {error.strerror}") from error


def lines(file: Path) -> Iterator[tuple[str, str]]:
    """Each line that is neither empty nor a comment, after its place for error messages."""
    try:
        text = read_bytes(file).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"{file}: this is not UTF-8 text; save it as UTF-8") from error
    for count, line in enumerate(text.splitlines(), 1):
        if (line := line.strip()) and not line.startswith("#"):
            yield f"{file}: line {count}", line


def path_parts(written: str) -> tuple[str, ...]:
    """A path as any system writes it. An absolute one starts with "/" or a drive."""
    text = written.replace("\\", "/")
    return ("/",) * text.startswith("/") + tuple(part for part in text.split("/") if part not in ("", "."))


def locate(names: Sequence[str], folders: Sequence[Path]) -> list[Path]:
    """Where the files are that annotations call `names`: all under the first of `folders` that has most of them.

    Leading folders, which are often another machine's, are dropped if need be, but only if the names stay distinct.
    A file that is not found gets the path where it should be.
    """
    written = [path_parts(name) or ("",) for name in names]
    finder, sample = _Finder(), written[:: len(written) // _SAMPLE + 1]
    best = (0, folders[0], 0)
    for kept, folder in ((kept, folder) for kept in _distinct_depths(written) for folder in folders):
        hits = sum(finder.find(folder, parts[-kept:]) is not None for parts in sample)
        best = max(best, (hits, folder, kept), key=lambda each: each[0])
        if 2 * hits > len(sample):
            break
    _, folder, kept = best
    paths, listed = [], set(written)
    for parts in written:
        found = finder.find(folder, parts[-kept:])
        is_anothers = found is not None and found.name != parts[-1] and (*parts[:-1], found.name) in listed
        paths.append(folder.joinpath(*parts[-kept:]) if found is None or is_anothers else found)
    return paths


def _distinct_depths(written: list[tuple[str, ...]]) -> Iterator[int]:
    """How many trailing parts of the paths may be kept; 0 stands for all."""
    yield 0
    for kept in range(min(max(map(len, written), default=0) - 1, 4), 0, -1):
        if len({parts[-kept:] for parts in written}) == len(set(written)):
            yield kept


class _Finder:
    """Finds files by their exact or else their folded name, listing each folder once."""

    def __init__(self) -> None:
        self._names = functools.cache(_names_in)

    def find(self, path: Path, parts: Sequence[str]) -> Path | None:
        for part in parts:
            if part not in ("/", "..") and not part.endswith(":"):
                spellings = self._names(path).get(folded(part), [])
                if part not in spellings and len(spellings) != 1:
                    return None
                part = part if part in spellings else spellings[0]
            path /= part + "/" * part.endswith(":")
        return path


def _names_in(folder: Path) -> dict[str, list[str]]:
    try:
        names = os.listdir(folder)  # noqa: PTH208 (no path objects for 100,000 names)
    except (OSError, ValueError):
        return {}
    spellings: dict[str, list[str]] = {}
    for name in names:
        spellings.setdefault(folded(name), []).append(name)
    return spellings
