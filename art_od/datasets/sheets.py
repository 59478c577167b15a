"""What Pascal VOC and KITTI share: one annotation file for each image, with its objects named in words."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from art_od.core.errors import UsageError, abridged
from art_od.datasets.base import Dataset, Record
from art_od.datasets.files import files_in, folded, lines, path_parts, subfolders, walk
from art_od.datasets.images import SUFFIXES
from art_od.datasets.layout import base_of, image_folders, split_of
from art_od.datasets.objects import Box, Classes, box_of, check_in_pixels, to_detections
from art_od.datasets.splits import choose_split, is_split


class Marked(NamedTuple):
    x1: float
    y1: float
    x2: float
    y2: float
    name: str | None
    """`None` for a region that concerns every class."""
    ignored: bool


@dataclass(kw_only=True)
class Sheet:
    """The content of one annotation file."""

    objects: list[Marked] = field(default_factory=list)
    size: tuple[int, int] | None = None
    file_name: str = ""
    fault: str | None = None


class Sheets:
    """The annotation files of one split, read and paired with their images."""

    def __init__(
        self,
        path: Path,
        folders: dict[Path, list[Path]],
        *,
        read: Callable[[Path], Sheet],
        is_ours: Callable[[Path], bool],
        lists: dict[str, Path],
        split: str | None,
        images: str | None,
    ) -> None:
        """`lists` are files that name the images of each split. `is_ours` tells annotations from stray files."""
        by_split = {split_of(folder): folder for folder in folders}
        if len(by_split) < len(folders):
            raise UsageError(f"{path}: give one of these folders instead: {abridged([*map(str, folders)])}")
        self._choice = choose_split(path, list(lists or by_split), split)
        self._folder = next(iter(folders)) if lists else by_split[self._choice.split]
        self.notes = list(self._choice.notes)
        files = {_key(file, self._folder): file for file in folders[self._folder]}
        pictures = _Pictures(image_folders(self._folder, self._choice.split, images), list(files))
        self.sheets: dict[str, Sheet] = {}
        self._paths: dict[str, Path] = {}
        spellings = {folded(key): key for key in files}
        for key in _listed(lists[self._choice.split]) if lists else files:
            file = files.get(key) or files.get(spellings.get(folded(key), ""))
            if file and not lists and not pictures.with_stem(key) and not is_ours(file):
                continue
            self._paths[key] = file or self._folder / key
            try:
                if file is None:
                    raise UsageError(f"{lists[self._choice.split]}: {key} has no annotation file in {self._folder}")
                self.sheets[key] = sheet = read(file)
                self._paths[key] = pictures.of(key, sheet.file_name, file)
            except UsageError as error:
                self.sheets[key] = Sheet(fault=str(error))
        check_in_pixels(([each[:4] for each in sheet.objects] for sheet in self.sheets.values()), self._folder)
        if not lists and (bare := pictures.without_annotations(set(self._paths.values()))):
            self.notes.append(f"left out the images that have no annotation file: {abridged(bare, 3)}")

    def dataset(self) -> Dataset:
        names = sorted({each.name for sheet in self.sheets.values() for each in sheet.objects if each.name})
        classes = Classes((name, name) for name in names)
        every = range(len(classes.names))
        boxes = [
            [
                _box(each, label)
                for each in sheet.objects
                for label in (every if each.name is None else [classes.labels[each.name]])
            ]
            for sheet in self.sheets.values()
        ]
        records = [
            Record(id=key, path=self._paths[key], truth=truth, size=sheet.size, fault=sheet.fault)
            for (key, sheet), truth in zip(self.sheets.items(), to_detections(boxes), strict=True)
        ]
        dataset = Dataset(records, name=self._choice.name, class_names=classes.names)
        dataset.notes += self.notes + classes.notes
        return dataset


def image_sets(folders: Sequence[Path]) -> dict[str, Path]:
    """The lists in `ImageSets` that divide a single annotation folder into splits."""
    if len(folders) != 1:
        return {}
    base = base_of(folders[0])
    roots = [base, base.parent] if is_split(base.name) else [base]
    sets = [each for root in roots for each in subfolders(root) if each.name.lower() == "imagesets"]
    main = [each for folder in sets for each in subfolders(folder) if each.name.lower() == "main"]
    lists = {file.stem: file for folder in (*sets, *main) for file in files_in(folder, {".txt"})}
    # Beside val.txt, VOC has a list such as cat_val.txt for each class.
    return {name: file for name, file in lists.items() if not any(name.endswith(f"_{other}") for other in lists)}


def _box(marked: Marked, label: int) -> Box:
    box = box_of(marked.x1, marked.y1, marked.x2, marked.y2, label, marked.ignored)
    return box._replace(area=-1) if marked.ignored and marked.name else box  # One object, not a crowd.


def _listed(file: Path) -> list[str]:
    names = ("/".join(path_parts(line)) for _, line in lines(file))
    return list(dict.fromkeys(name.rpartition(".")[0] if _is_picture(name) else name for name in names))


def _is_picture(name: str) -> bool:
    return Path(name).suffix.lower() in SUFFIXES


def _key(file: Path, folder: Path) -> str:
    return "/".join((*file.parts[len(folder.parts) : -1], file.stem))


class _Pictures:
    """The images in the first of `folders` that has any under the annotation files' names, or else any at all."""

    def __init__(self, folders: list[Path], keys: list[str]) -> None:
        self._keys = set(map(folded, keys))
        tried = []
        for folder in folders:
            by_stem = defaultdict(list)
            for picture in walk(folder, SUFFIXES, is_split):
                by_stem[folded(_key(picture, folder))].append(picture)
            tried.append((folder, by_stem))
            if not self._keys.isdisjoint(by_stem):
                break
        else:
            tried.append(next((each for each in tried if each[1]), tried[0]))
        self._folder, self._by_stem = tried[-1]

    def with_stem(self, key: str) -> list[Path]:
        found = self._by_stem.get(folded(key), [])
        return [picture for picture in found if _key(picture, self._folder) == key] or found

    def of(self, key: str, file_name: str, file: Path) -> Path:
        """The stem decides, since the `file_name` written inside a file goes stale when both are renamed."""
        found, written = self.with_stem(key), Path(*path_parts(file_name)[-1:])
        other = "/".join((*key.split("/")[:-1], written.stem))
        if not found and folded(other) not in self._keys:
            found = self.with_stem(other)
        if len(found) > 1:
            found = [picture for picture in found if folded(picture.name) == folded(written.name)] or found
        if not found:
            raise UsageError(f"{file}: its image {written.name or key} is missing from {self._folder}")
        if len(found) > 1:
            raise UsageError(f"{file}: its image could be {' or '.join(picture.name for picture in found)}")
        return found[0]

    def without_annotations(self, used: set[Path]) -> list[str]:
        unused = (each for own in self._by_stem.values() for each in own if each not in used)
        return [each.name for each in unused if folded(_key(each, self._folder)) not in self._keys]
