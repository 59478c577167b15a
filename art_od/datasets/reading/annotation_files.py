"""What Pascal VOC, KITTI and LabelMe share: one annotation file for each image, with its objects named in words."""

from collections.abc import Callable, Sequence
from pathlib import Path

from art_od.core.errors import UsageError, abridged
from art_od.datasets.base import Dataset
from art_od.datasets.boxes import BoxValidator
from art_od.datasets.images import SUFFIXES
from art_od.datasets.reading.assembly import assemble_named
from art_od.datasets.reading.files import files_in, folded, lines, path_parts, subfolders, walk
from art_od.datasets.reading.finding import Finder
from art_od.datasets.reading.image_annotation import ImageAnnotation
from art_od.datasets.reading.layout import base_of, image_folders, split_of
from art_od.datasets.reading.splits import choose_split, is_split


class AnnotationFiles:
    """The annotation files of one split, read and paired with their images."""

    def __init__(
        self,
        path: Path,
        folders: dict[Path, list[Path]],
        *,
        read: Callable[[Path], ImageAnnotation],
        is_ours: Callable[[Path], bool],
        lists: dict[str, Path],
        split: str | None,
        images: str | None,
    ) -> None:
        """`read` gives as `path` the image's name as the file has it, and as `source` any image that the file holds.

        `lists` are files that name the images of each split. `is_ours` tells annotations from stray files.
        """
        by_split = {split_of(folder): folder for folder in folders}
        if len(by_split) < len(folders):
            raise UsageError(f"{path}: give one of these folders instead: {abridged([*map(str, folders)])}")
        self._choice = choose_split(path, list(lists or by_split), split)
        self._folder = next(iter(folders)) if lists else by_split[self._choice.split]
        self.notes = list(self._choice.notes)
        files = {key_of(file, self._folder): file for file in folders[self._folder]}
        self._finder = Finder(files, image_folders(self._folder, self._choice.split, images))
        self._keys = {folded(key): key for key in files}
        self.annotations: list[ImageAnnotation] = []
        for key in _listed(lists[self._choice.split]) if lists else files:
            file = files.get(key) or files.get(self._keys.get(folded(key), ""))
            if file and not lists and not self._finder.find(key) and not is_ours(file):
                continue
            try:
                if file is None:
                    raise UsageError(f"{lists[self._choice.split]}: {key} has no annotation file in {self._folder}")
                self.annotations.append(self._paired(read(file), key, file))
            except UsageError as error:
                self.annotations.append(ImageAnnotation(id=key, path=file or self._folder / key, fault=str(error)))
        if not lists and (bare := self._without_annotations()):
            self.notes.append(f"left out the images that have no annotation file: {abridged(bare, 3)}")

    def dataset(self, validator: BoxValidator) -> Dataset:
        return assemble_named(
            self.annotations, validator, name=self._choice.name, source=self._folder, notes=self.notes
        )

    def _paired(self, annotation: ImageAnnotation, key: str, file: Path) -> ImageAnnotation:
        """The stem decides, since the name written inside a file goes stale when both are renamed."""
        found, written = self._finder.find(key), Path(*path_parts(str(annotation.path))[-1:])
        other = "/".join((*key.split("/")[:-1], written.stem))
        if not found and written.name and folded(other) not in self._keys:
            found = self._finder.find(other)
        if not found and len(path_parts(str(annotation.path))) > 1:  # A path from the file, as LabelMe writes it.
            found = Finder([], [file.parent], nested=False).find(str(annotation.path))
            found = [picture for picture in found if picture.parent != file.parent]
        if len(found) > 1:
            found = [picture for picture in found if folded(picture.name) == folded(written.name)] or found
        if len(found) > 1:
            raise UsageError(f"{file}: its image could be {' or '.join(picture.name for picture in found)}")
        if not found and not annotation.source:
            raise UsageError(f"{file}: its image {written.name or key} is missing from {self._finder.home}")
        annotation.id = key
        annotation.where = file
        if found:
            annotation.path = found[0]
            annotation.source = None
        else:
            annotation.path = file.with_suffix(written.suffix)
        return annotation

    def _without_annotations(self) -> list[str]:
        used = {annotation.path for annotation in self.annotations}
        return [
            picture.name
            for folder in self._finder.folders
            for picture in walk(folder, SUFFIXES, is_split)
            if picture not in used and folded(key_of(picture, folder)) not in self._keys
        ]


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


def _listed(file: Path) -> list[str]:
    names = ("/".join(path_parts(line)) for _, line in lines(file))
    return list(dict.fromkeys(name.rpartition(".")[0] if _is_picture(name) else name for name in names))


def _is_picture(name: str) -> bool:
    return Path(name).suffix.lower() in SUFFIXES


def key_of(file: Path, folder: Path) -> str:
    """Its path from `folder`, without the suffix."""
    return "/".join((*file.parts[len(folder.parts) : -1], file.stem))
