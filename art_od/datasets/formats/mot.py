"""MOTChallenge's sequences: frames in `img1`, and their boxes and tracks in `gt/gt.txt`."""

import configparser
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from art_od.core.errors import UsageError, abridged, one_line
from art_od.core.settings import Count, checked
from art_od.datasets import video
from art_od.datasets.base import Dataset, Moment, natural_order
from art_od.datasets.boxes import number
from art_od.datasets.formats.cvat_tasks import order_note
from art_od.datasets.formats.mot_rows import PERSON, VALIDATOR, Legend, read_rows
from art_od.datasets.images import SUFFIXES
from art_od.datasets.reading.assembly import assemble_named
from art_od.datasets.reading.files import absolute, files_in, read_names, read_text, subfolders, walk
from art_od.datasets.reading.image_annotation import ImageAnnotation
from art_od.datasets.reading.kinds import DATA_SUFFIXES, refuse_annotations
from art_od.datasets.reading.layout import holds_images, unwrapped
from art_od.datasets.reading.splits import choose_split, is_split, named_every

_DETECTOR = re.compile(r"-(DPM|FRCNN|SDP)$")  # MOT17 has each sequence once for each.
_MOT20 = re.compile(r"(MOT-?20|CVPR19)(?!\d)", re.IGNORECASE)
_LAST_NUMBER = re.compile(r"(\d{1,18})$")


def load(path: Path, *, split: str | None = None, every: int = 1) -> Dataset:
    """MOTChallenge: one sequence, or a folder of them. `every=5` takes each fifth frame."""
    every, by_split = checked("every", every, Count), defaultdict(list)
    if not (found := _sequences(path)):
        raise UsageError(f"{path}: found no sequence with gt/gt.txt or seqinfo.ini here")
    annotated = [each for each in found if _truth_file(each)]
    for folder in found if split or not annotated else annotated:  # A test split has no boxes.
        by_split[folder.parent.name if is_split(folder.parent.name) and folder != absolute(path) else ""].append(folder)
    choice = choose_split(path, list(by_split), split)
    offered = by_split[choice.split]
    distinct = {_DETECTOR.sub("", each.name): each for each in reversed(offered)}.values()
    chosen = [each for each in distinct if _truth_file(each)] or list(distinct)
    left_out = [each.name for each in offered if each not in chosen]
    notes = [f"left out the sequences that repeat another or have no gt.txt: {abridged(left_out, 3)}"] * bool(left_out)

    decoder = video.Decoder()
    sequences = [_Sequence(folder) for folder in chosen]
    annotations = [each for sequence in sequences for each in sequence.annotations(every, decoder)]
    dataset = assemble_named(
        annotations,
        VALIDATOR,
        name=named_every(choice.name, every),
        source=path,
        notes=[*choice.notes, *notes, *dict.fromkeys(note for each in sequences for note in each.notes)],
        declared=[name for each in sequences for name in each.legend.names.values() or [PERSON]],
    )
    if not _truth_file(chosen[0]):
        for folder in chosen:  # The challenge hands out a detector's boxes in det.txt.
            refuse_annotations(folder, (each for each in walk(folder, DATA_SUFFIXES) if each.stem != "det"), "folder")
        dataset.records = [replace(record, truth=None) for record in dataset.records]
        dataset.class_names = dataset.class_ids = ()
        dataset.annotation_path = None
    return dataset


def _sequences(path: Path) -> list[Path]:
    if not path.is_dir():
        folder = absolute(path).parent
        return [folder.parent if folder.name.lower() == "gt" else folder] if path.name.lower() == "gt.txt" else []
    for root in unwrapped(path):
        inner = subfolders(root)
        deeper = [each for folder in inner if is_split(folder.name) for each in subfolders(folder)]
        for folders in ([root], inner + deeper):
            if found := [each for each in folders if _file(_gt_folder(each), "gt.txt") or _file(each, "seqinfo.ini")]:
                return found
    return []


def _file(folder: Path, name: str) -> Path | None:
    return next((each for each in files_in(folder, {Path(name).suffix}) if each.name.lower() == name), None)


def _gt_folder(folder: Path) -> Path:
    return next((each for each in subfolders(folder) if each.name.lower() == "gt"), folder / "gt")


def _truth_file(folder: Path) -> Path | None:
    return _file(_gt_folder(folder), "gt.txt") or _file(folder, "gt.txt")


class _Sequence:
    """One folder. The challenge, CVAT and X-AnyLabeling each number its frames and classes in their own way."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._file = folder, _truth_file(folder)
        self._settings = _settings(folder)
        self._rows = list(read_rows(self._file)) if self._file else []
        self.notes: list[str] = []
        home = self._file.parent if self._file else _gt_folder(folder)
        names_file = _file(home, "labels.txt") or _file(home, "classes.txt")
        self._is_anylabeling = home == folder and self._settings.get("name") == "MOT"
        self._is_cvat = home != folder and names_file is not None
        titles = (self._settings.get("name", ""), *folder.parts[-3:])
        self.legend = Legend(self._names(names_file), is_mot20=any(map(_MOT20.match, titles)))

    def _names(self, file: Path | None) -> dict[int, str]:
        """By their numbers. A task without labels has an empty file of them, and no rows."""
        if file and (self._rows or read_text(file).strip()):
            return dict(enumerate(read_names(file), 0 if self._is_anylabeling else 1))
        if not self._is_anylabeling:
            return {}
        self.notes.append("the classes of gt.txt are bare numbers; name them in a classes.txt beside it")
        kinds = {int(each) for row in self._rows for each in row.values[6:7]}
        return {kind: str(kind) for kind in sorted(kinds)}

    def annotations(self, every: int, decoder: video.Decoder) -> list[ImageAnnotation]:
        folder = self._folder
        rate, height, width = (
            number(self._settings.get(key) or 0, f"{folder}/seqinfo.ini: {key}")
            for key in ("framerate", "imheight", "imwidth")
        )
        annotations = self._frames(decoder)
        for row in self._rows:
            if row.frame not in annotations:
                if row.frame < 1:
                    raise UsageError(f"{row.where}: frames count from 1, and this is {row.frame}")
                fault = f"{row.where}: frame {row.frame} has no image in {folder}"
                annotations[row.frame] = ImageAnnotation(id="", path=folder / str(row.frame), fault=fault)
            if box := self.legend.box(row):
                annotations[row.frame].boxes.append(box)
        for frame, annotation in annotations.items():
            annotation.id, annotation.where = f"{folder.name}/{frame}", f"{self._file}: frame {frame}"
            annotation.size = (round(height), round(width)) if height and width else None
            source, own_rate = annotation.source, rate or None
            if isinstance(source, video.VideoFrame) and not (rate and source.clip.is_steady):
                own_rate = source.clip.rate_at(source.number, every)
            annotation.moment = Moment(folder.name, frame, own_rate)
        return [annotations[frame] for frame in sorted(annotations)[::every]]

    def _frames(self, decoder: video.Decoder) -> dict[int, ImageAnnotation]:
        folder, images = self._folder, self._settings.get("imdir", "img1")
        for place in (folder / images, *(each for each in subfolders(folder) if holds_images(each.name))):
            if pictures := walk(place, SUFFIXES) if self._is_cvat else files_in(place, SUFFIXES):
                return self._numbered(pictures, place)
        if len(videos := files_in(folder, video.SUFFIXES)) == 1:
            frames = video.Clip(videos[0], decoder).frames()
            return {each.number + 1: ImageAnnotation(id="", path=each.path, source=each) for each in frames}
        if pictures := files_in(folder, SUFFIXES):
            return self._numbered(pictures, folder)
        raise UsageError(f"{folder}: found no frames for its gt.txt in {images}, and no single video beside it")

    def _numbered(self, pictures: list[Path], place: Path) -> dict[int, ImageAnnotation]:
        natural = sorted(pictures, key=lambda each: natural_order(str(each)))
        pictures = sorted(pictures, key=str) if self._is_cvat else natural
        own = [_number_of(each.relative_to(place).with_suffix("").as_posix()) for each in pictures]
        used = {row.frame for row in self._rows}
        if self._is_cvat:  # A name that is a number is the frame's, and any other image has its place in the task.
            numbers = [order if named is None else named for order, named in enumerate(own, 1)]
            self.notes += order_note(None in own and pictures != natural)
        else:
            numbers = list(range(1, len(pictures) + 1))
            ends = [int(match[1]) for each in pictures if (match := _LAST_NUMBER.search(each.stem))]
            is_by_name = None not in own or self._is_anylabeling or (not used <= set(numbers) and used <= set(ends))
            if is_by_name and len(ends) == len(pictures):
                numbers = ends
        # The challenge counts rows from 1 even where files start at 0. The two tools keep a file's number.
        keeps_zero = self._is_anylabeling or (self._is_cvat and max(numbers) + 1 not in used)
        if 0 in numbers and 0 not in used and not keeps_zero:
            numbers = [each + 1 for each in numbers]
        if len(set(numbers)) < len(numbers):
            raise UsageError(f"{place}: two images have the same frame number")
        return {frame: ImageAnnotation(id="", path=picture) for frame, picture in zip(numbers, pictures, strict=True)}


def _number_of(name: str) -> int | None:
    """As CVAT's exporter reads a name, for which 20240101_120000 is a number too."""
    try:
        return int(name)
    except ValueError:
        return None


def _settings(folder: Path) -> dict[str, str]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    if file := _file(folder, "seqinfo.ini"):
        try:
            parser.read_file(read_text(file).splitlines())
        except configparser.Error as error:
            raise UsageError(f"{file}: cannot read these settings: {one_line(error)}") from error
    return {key: value.strip('"') for section in parser.values() for key, value in section.items()}


load.recognises = lambda path: bool(_sequences(path))  # type: ignore[attr-defined]
