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
from art_od.datasets.boxes import ONE_OBJECT, Box, BoxValidator, number
from art_od.datasets.images import SUFFIXES
from art_od.datasets.reading.assembly import ImageAnnotation, assemble_named
from art_od.datasets.reading.files import absolute, files_in, lines, read_text, subfolders
from art_od.datasets.reading.layout import holds_images, unwrapped
from art_od.datasets.reading.splits import choose_split, is_split, named_every

_VALIDATOR = BoxValidator(stated="xywh")
_PERSON = "person"
_DISTRACTORS = {2, 7, 8, 12}  # On a vehicle, static, a likeness, a reflection.
_CROWD, _LAST_CLASS = 13, 13
_DETECTOR = re.compile(r"-(DPM|FRCNN|SDP)$")  # MOT17 has each sequence once for each.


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

    decoder, names = video.Decoder(), {folder: _class_names(folder) for folder in chosen}
    annotations = [each for folder in chosen for each in _annotations(folder, names[folder], every, decoder)]
    declared = [name for own in names.values() for name in own or [_PERSON]]
    name = named_every(choice.name, every)
    dataset = assemble_named(
        annotations, _VALIDATOR, name=name, source=path, notes=choice.notes + notes, declared=declared
    )
    if not _truth_file(chosen[0]):
        dataset.records = [replace(record, truth=None) for record in dataset.records]
        dataset.class_names = dataset.class_ids = ()
        dataset.annotation_path = None
    return dataset


def _sequences(path: Path) -> list[Path]:
    if not path.is_dir():
        return [absolute(path).parents[1]] if (path.parent.name, path.name) == ("gt", "gt.txt") else []
    for root in unwrapped(path):
        inner = subfolders(root)
        deeper = [each for folder in inner if is_split(folder.name) for each in subfolders(folder)]
        for folders in ([root], inner + deeper):
            if found := [each for each in folders if _truth_file(each) or _file(each, "seqinfo.ini")]:
                return found
    return []


def _file(folder: Path, name: str) -> Path | None:
    return next((each for each in files_in(folder, {Path(name).suffix}) if each.name.lower() == name), None)


def _truth_file(folder: Path) -> Path | None:
    return _file(folder / "gt", "gt.txt")


def _class_names(folder: Path) -> list[str]:
    """CVAT lists them in labels.txt. Without it they are the challenge's own."""
    file = _file(folder / "gt", "labels.txt")
    return [line for _, line in lines(file)] if file else []


def _annotations(folder: Path, names: list[str], every: int, decoder: video.Decoder) -> list[ImageAnnotation]:
    settings, file = _settings(folder), _truth_file(folder)
    rate, height, width = (
        number(settings.get(key) or 0, f"{folder}/seqinfo.ini: {key}") for key in ("framerate", "imheight", "imwidth")
    )
    annotations = _frames(folder, settings.get("imdir", "img1"), decoder, by_order=bool(names))
    for where, line in lines(file) if file else ():
        if not line.strip(", "):
            continue
        frame, box = _row(line, names, where)
        if frame not in annotations:
            fault = f"{where}: frame {frame} has no image in {folder}"
            annotations[frame] = ImageAnnotation(id="", path=folder / str(frame), fault=fault)
        annotations[frame].boxes += [box] if box else []
    first = min(annotations)
    for frame, annotation in annotations.items():
        annotation.id, annotation.where = f"{folder.name}/{frame}", f"{file}: frame {frame}"
        annotation.size = (round(height), round(width)) if height and width else None
        annotation.moment = Moment(folder.name, frame, rate or (annotation.moment and annotation.moment.rate))
    return [annotation for frame, annotation in annotations.items() if not (frame - first) % every]


def _settings(folder: Path) -> dict[str, str]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    if file := _file(folder, "seqinfo.ini"):
        try:
            parser.read_file(read_text(file).splitlines())
        except configparser.Error as error:
            raise UsageError(f"{file}: cannot read these settings: {one_line(error)}") from error
    return {key: value.strip('"') for section in parser.values() for key, value in section.items()}


def _frames(folder: Path, images: str, decoder: video.Decoder, *, by_order: bool) -> dict[int, ImageAnnotation]:
    """By their numbers, which start at 1. CVAT's export keeps the files' own names, so there their order decides."""
    places = [folder / images, *(each for each in subfolders(folder) if holds_images(each.name))]
    if pictures := next(filter(None, (files_in(place, SUFFIXES) for place in places)), None):
        pictures.sort(key=lambda each: natural_order(each.name))
        numbers = [int(each.stem) if each.stem.isdecimal() else 0 for each in pictures]
        if len(set(numbers)) < len(numbers) and all(numbers):
            raise UsageError(f"{pictures[0].parent}: two images have the same frame number")
        numbered = enumerate(pictures, 1) if by_order or not all(numbers) else zip(numbers, pictures, strict=True)
        return {frame: ImageAnnotation(id="", path=picture) for frame, picture in numbered}
    if len(videos := files_in(folder, video.SUFFIXES)) != 1:
        raise UsageError(f"{folder}: found no frames in {images}, and no single video beside it")
    clip = video.Clip(videos[0], decoder)
    moment = Moment("", 0, clip.rate)
    return {
        each.number + 1: ImageAnnotation(id="", path=each.path, source=each, moment=moment) for each in clip.frames()
    }


def _row(line: str, names: list[str], where: str) -> tuple[int, Box | None]:
    """Frame, track, box and a flag; then class and visibility, or in MOT15 three world coordinates."""
    if ";" in line:
        raise UsageError(f"{where}: a row's numbers must be separated by commas, and have decimal points")
    values = [number(word.strip('"'), where) for word in re.split(r"\s*,\s*|\s+", line.rstrip(", "))]
    if len(values) < 6:
        raise UsageError(f"{where}: a row is a frame, a track and 4 numbers, but this has {len(values)} values")
    if values[0] < 1 or values[0] % 1:
        raise UsageError(f"{where}: frames count from 1, and this is {values[0]:g}")
    is_ignored, has_class = values[6:7] == [0], len(values) in (8, 9) or (bool(names) and len(values) > 7)
    kind = int(values[7]) if has_class and values[7] != -1 else 1
    if not 1 <= kind <= (len(names) or _LAST_CLASS) or (
        not names and kind not in {1, _CROWD, *_DISTRACTORS} and not is_ignored
    ):
        raise UsageError(f"{where}: the class {kind} is unknown; name the classes in gt/labels.txt, one a line")
    if names or kind in (1, _CROWD):
        box = _VALIDATOR.box(
            values[2:6], names[kind - 1] if names else _PERSON, is_ignored or (kind == _CROWD and not names)
        )
    elif kind in _DISTRACTORS:
        box = _VALIDATOR.box(values[2:6], _PERSON, True, ONE_OBJECT)
    else:  # Vehicles and occluders are neither scored nor an excuse.
        return int(values[0]), None
    return int(values[0]), box._replace(track=f"{values[1]:.0f}" if values[1] >= 0 else None)


load.recognises = lambda path: bool(_sequences(path))  # type: ignore[attr-defined]
