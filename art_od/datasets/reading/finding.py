"""Finding the image that an annotation names."""

import functools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from art_od.core.errors import UsageError
from art_od.datasets.images import SUFFIXES
from art_od.datasets.reading.files import folded, path_parts, walk
from art_od.datasets.reading.layout import holds_images
from art_od.datasets.reading.splits import is_split

_SAMPLE = 200
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # Label Studio's.

_Parts = tuple[str, ...]
_Place = tuple[Path, int]
"""A folder, and how many of a name's last parts are looked for in it."""


class Finder:
    """Looks for each of `names` on its own, in `folders`, the likeliest first. A name may lack its suffix.

    Leading folders, which are often another machine's, are dropped if need be, but only while the name stays distinct.
    If none is found that way, they may be `nested` in further folders.
    """

    def __init__(self, names: Iterable[str], folders: Sequence[Path], *, nested: bool = True) -> None:
        self._folders, self._nested, self._listing = folders, nested, functools.cache(_Listing)
        self._written = dict.fromkeys(map(_parts, names))
        self._tails = Counter(parts[-kept:] for parts in self._written for kept in range(1, len(parts) + 1))
        # A place that mostly repeats what another has, such as one of masks, must not stand in for a missing image.
        self._standing = Counter[_Place]()
        for parts in list(self._written)[:: len(self._written) // _SAMPLE + 1]:
            hits = list(self._hits(parts))
            for rank, (place, found) in enumerate(hits):
                self._standing[place] += 1 if not rank else -(found[0].resolve() != hits[0][1][0].resolve())
        self.folders = list(dict.fromkeys(folder for (folder, _), wins in self._standing.most_common() if wins > 0))
        """Those in which images were found, the fullest first."""

    @property
    def home(self) -> Path:
        """Where a missing image should be."""
        return (self.folders or self._folders)[0]

    def find(self, name: str) -> list[Path]:
        """The images that `name` may stand for."""
        parts = _parts(name)
        found = next((found for place, found in self._hits(parts) if self._standing[place] >= 0), [])
        if not found and self._nested and not self.folders and self._tails[parts[-1:]] <= 1:
            return self._below.get(folded(parts[-1]), [])
        return found

    def path(self, name: str) -> Path:
        """The image; or for one that is missing, where it should be."""
        if len(found := self.find(name)) > 1:
            raise UsageError(f"the image {name} could be {' or '.join(map(str, found))}")
        return found[0] if found else self.home.joinpath(*_parts(name))

    def _hits(self, parts: _Parts) -> Iterator[tuple[_Place, list[Path]]]:
        for kept in range(len(parts), 0, -1):
            if kept < len(parts) and self._tails[parts[-kept:]] > 1:
                return
            for folder in self._folders:
                found = self._within(folder, parts[-kept:])
                # A name in another case is no match for a file that the annotations name as it is.
                if found := [each for each in found if not self._is_anothers(each, parts)]:
                    yield (folder, kept), found

    def _is_anothers(self, file: Path, parts: _Parts) -> bool:
        names = (file.name, file.stem)
        return parts[-1] not in names and any((*parts[:-1], name) in self._written for name in names)

    def _within(self, folder: Path, parts: _Parts) -> list[Path]:
        for part in parts[:-1]:
            if part in ("/", "..") or part.endswith(":"):
                folder /= part + "/" * part.endswith(":")
            elif len(inner := self._listing(folder).folders(part)) == 1:
                folder /= inner[0]
            else:
                return []
        return [folder / name for name in self._listing(folder).files(parts[-1])]

    @functools.cached_property
    def _below(self) -> dict[str, list[Path]]:
        """For annotations that give bare names, of images that have since been sorted into folders."""
        found = defaultdict(list)
        own = [each for each in self._folders if len(self._folders) == 1 or holds_images(each.name)]
        for picture in next(filter(None, (walk(folder, SUFFIXES, is_split) for folder in own)), []):
            for name in (picture.name, picture.stem):
                found[folded(name)].append(picture)
        return found


class _Listing:
    """One folder's names."""

    def __init__(self, folder: Path) -> None:
        self._folders, self._files, self._stems = (defaultdict[str, list[str]](list) for _ in range(3))
        try:
            with os.scandir(folder) as listed:
                entries = sorted((entry.name, entry.is_dir()) for entry in listed)
        except (OSError, ValueError):
            entries = []
        for name, is_folder in entries:
            (self._folders if is_folder else self._files)[folded(name)].append(name)
            stem, _, end = name.rpartition(".")
            if not is_folder and f".{end.lower()}" in SUFFIXES:
                self._stems[folded(stem)].append(name)

    def folders(self, name: str) -> list[str]:
        found = self._folders.get(folded(name)) or self._folders.get(folded(unquote(name)), [])
        return [name] if name in found else found

    def files(self, name: str) -> list[str]:
        for each in (name, unquote(name), _UPLOAD_PREFIX.sub("", unquote(name))):
            if found := self._files.get(folded(each)) or self._stems.get(folded(each)):
                return [own for own in found if each in (own, own.rpartition(".")[0])] or found
        return []


def _parts(name: str) -> _Parts:
    return path_parts(name) or ("",)
