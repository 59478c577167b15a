"""Where people and their tools put annotations and images."""

import re
from collections.abc import Iterator
from pathlib import Path

from art_od.core.errors import UsageError
from art_od.datasets.images import SUFFIXES
from art_od.datasets.reading.files import absolute, files_in, subfolders, walk
from art_od.datasets.reading.kinds import ANNOTATION_FOLDER
from art_od.datasets.reading.splits import is_split, kind_of

_IMAGE_FOLDER = re.compile(r"(jpeg|png)?images?|image_2|img1|imgs?|data|photos|pictures", re.IGNORECASE)


def unwrapped(path: Path) -> Iterator[Path]:
    """`path` and, for as long as it only wraps one folder as an archive does, that folder."""
    path = absolute(path)
    for _ in range(4):
        yield path
        inner = subfolders(path)
        if len(inner) != 1 or files_in(path, SUFFIXES):
            return
        path = inner[0]


def annotation_folders(path: Path, suffix: str) -> dict[Path, list[Path]]:
    """The folders of a data set that may hold annotations, each with its files that end in `suffix`."""
    found: dict[Path, list[Path]] = {}
    for root in unwrapped(path):
        for place in (root, *_split_folders(root)):
            found.setdefault(place, files_in(place, {suffix}))
            for folder in (place, *subfolders(place)):
                if ANNOTATION_FOLDER.fullmatch(folder.name):
                    found |= {each: walk(each, {suffix}, is_split) for each in (folder, *_split_folders(folder))}
    return {folder: files for folder, files in found.items() if files}


def split_of(folder: Path) -> str:
    """The split that an annotation folder belongs to, or an empty name."""
    named = folder.parent if ANNOTATION_FOLDER.fullmatch(folder.name) else folder
    return named.name if is_split(named.name) else ""


def base_of(folder: Path) -> Path:
    """The folder that holds both an annotation folder and its images."""
    if is_split(folder.name) and ANNOTATION_FOLDER.fullmatch(folder.parent.name):
        return folder.parent.parent
    return folder.parent if ANNOTATION_FOLDER.fullmatch(folder.name) else folder


def image_folders(folder: Path, split: str, images: str | Path | None) -> list[Path]:
    """Where the images of an annotation folder may be, likeliest first, unless the option `images` says."""
    if images is not None:
        if not (given := Path(images).expanduser()).is_dir():
            raise UsageError(f"images={images}: no such folder")
        return [given.resolve()]
    base, kind = base_of(folder), kind_of(split)
    holders = [*_image_folders(base), base]
    inner = [each for holder in holders for each in subfolders(holder)]
    own = [each for each in inner if each.name.lower() == split.lower()]
    own += [each for each in inner if kind and is_split(each.name) and kind_of(each.name) == kind]
    found = [place for each in own for place in (*_image_folders(each), each)]
    return list(dict.fromkeys([*found, *holders[:-1], folder, base]))


def any_image_folders(folder: Path, split: str, images: str | None) -> list[Path]:
    """For a file that lists its images. Any folder will do, but not another split's, whose names may repeat."""
    folders = image_folders(folder, split, images)
    if images is None:
        folders += [each for each in subfolders(base_of(folder)) if not (kind_of(split) and is_split(each.name))]
    return folders


def holds_images(folder_name: str) -> bool:
    """Whether the name is one that data sets give to a folder of their images."""
    return bool(_IMAGE_FOLDER.fullmatch(folder_name)) or is_split(folder_name)


def _split_folders(folder: Path) -> list[Path]:
    return [each for each in subfolders(folder) if is_split(each.name)]


def _image_folders(folder: Path) -> list[Path]:
    return [each for each in subfolders(folder) if _IMAGE_FOLDER.fullmatch(each.name)]
