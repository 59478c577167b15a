"""CVAT's own XML format, version 1.1: shapes on images, or tracks through a video."""

import cmath
import math
import re
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path
from xml.etree.ElementTree import Element

from art_od.core.batching import Size
from art_od.core.errors import UsageError, abridged
from art_od.core.settings import Count, checked
from art_od.datasets import video
from art_od.datasets.base import Dataset, Moment, natural_order
from art_od.datasets.boxes import (
    Box,
    BoxValidator,
    Rotated,
    around,
    boxless_note,
    corners,
    number,
    turned,
    whole_objects,
)
from art_od.datasets.images import SUFFIXES
from art_od.datasets.reading.assembly import ImageAnnotation, assemble_named
from art_od.datasets.reading.files import absolute, beginning, files_in, folded, path_parts, read_xml, walk
from art_od.datasets.reading.finding import Finder
from art_od.datasets.reading.layout import annotation_folders, image_folders, split_of
from art_od.datasets.reading.splits import choose_split, kind_of, named_every

MAX_XML_BYTES = 512 * 2**20
_ROOT = re.compile(r"<annotations\b[^>]*>.*<(version|meta|image|track)\b", re.DOTALL)
_FRAME_NAME = re.compile(r"frame_(\d+)(\.\w+)?")
_SHAPES = ("box", "polygon", "ellipse", "mask")


def load(
    path: Path, *, split: str | None = None, images: str | None = None, every: int = 1, rotated: Rotated = "refuse"
) -> Dataset:
    """CVAT for images or for video: `annotations.xml` or its folder. `images` may name a video."""
    if not (files := _files(path)):
        raise UsageError(f"{path}: found no CVAT XML file here")
    every, by_split = checked("every", every, Count), defaultdict(list)
    roots = {file: read_xml(file, MAX_XML_BYTES) for file in files}
    for file, root in roots.items():
        own = file.stem if kind_of(file.stem) else split_of(file.parent)
        for subset in {each.get("subset", "") for each in root if each.tag in ("image", "track")} or {""}:
            by_split[subset or own].append((file, subset))
    choice = choose_split(path, list(by_split), split)
    if len(chosen := by_split[choice.split]) > 1:
        raise UsageError(f"{path}: give one of these files instead: {abridged([str(file) for file, _ in chosen])}")
    ((file, subset),) = chosen
    reader = _Reader(file, roots[file], subset, choice.split, images)
    annotations = reader.annotations()[::every]
    declared = [(each.text or "").strip() for each in roots[file].iterfind("meta//labels/label/name")]
    name, notes = named_every(choice.name, every), choice.notes + boxless_note(reader.boxless)
    validator = BoxValidator(stated="xyxy", rotated=rotated)
    return assemble_named(annotations, validator, name=name, source=file, notes=notes, declared=filter(None, declared))


def _files(path: Path) -> list[Path]:
    found = (
        [file for own in annotation_folders(path, ".xml").values() for file in own]
        if path.is_dir()
        else [absolute(path)]
    )
    return [file for file in found if file.suffix.lower() == ".xml" and _ROOT.search(beginning(file))]


class _Reader:
    def __init__(self, file: Path, root: Element, subset: str, split: str, images: str | None) -> None:
        self._file, self._root, self.boxless = file, root, Counter[str]()
        self._images, self._tracks = (
            [each for each in root.iterfind(tag) if each.get("subset", "") == subset] for tag in ("image", "track")
        )
        is_video = images is not None and Path(images).expanduser().is_file()
        self._video = Path(images or "").expanduser() if is_video else None
        self._folders = [] if is_video else image_folders(file.parent, split, images)

    def annotations(self) -> list[ImageAnnotation]:
        if len({each.get("task_id") for each in self._tracks}) > 1:
            raise UsageError(f"{self._file}: it has the tracks of several tasks; export each task on its own")
        if self._images and not self._tracks:
            return self._of_images()
        annotations = self._frames()
        for track in self._tracks:
            for frame, box in self._followed(track).items():
                if frame in annotations:
                    annotations[frame].boxes.append(box)
        return list(annotations.values())

    def _of_images(self) -> list[ImageAnnotation]:
        names, annotations = [each.get("name", "") for each in self._images], []
        finder = Finder(names, self._folders or [self._file.parent])
        is_video = all(map(_FRAME_NAME.fullmatch, names))
        clip = self._clip() if is_video and not finder.folders else None
        for name, image in zip(names, self._images, strict=True):
            where = f"{self._file}: image {name}"
            annotations.append(annotation := ImageAnnotation(id=name, path=self._file, where=where))
            try:
                if is_video:
                    self._place(annotation, int(re.sub(r"\D", "", name.partition(".")[0])), clip)
                path = annotation.path if clip else finder.path(name)
                annotation.size = _size(image.attrib, where)
                annotation.path = path
                parts = [
                    (self._box(each, each.get("label", ""), where), _group(each), each.tag != "box") for each in image
                ]
                annotation.boxes = whole_objects((box, *rest) for box, *rest in parts if box)  # type: ignore[misc]
            except UsageError as error:
                annotation.fault = str(error)
        return annotations

    def _frames(self) -> dict[int, ImageAnnotation]:
        """All that the task shows, by their numbers, with or without objects."""
        meta, where = next(self._root.iter("meta"), Element("meta")), f"{self._file}: <meta>"
        start, stop = (meta.findtext(f".//{tag}") for tag in ("start_frame", "stop_frame"))
        step = re.search(r"step\s*=\s*([1-9]\d*)", meta.findtext(".//frame_filter") or "")
        pictures = next(filter(None, (walk(folder, SUFFIXES) for folder in self._folders)), [])
        pictures.sort(key=lambda each: natural_order(str(each)))
        clip = None if pictures else self._clip()
        if not (pictures or clip):
            raise UsageError(f"{self._file}: found neither its frames nor its video; name them with ,images=PATH")
        first, stride = int(number(start or 0, where)), int(step[1]) if step else 1
        named = {int(match[1]): each for each in pictures if (match := _FRAME_NAME.fullmatch(each.name))}
        by_number = named or {first + stride * place: each for place, each in enumerate(pictures)}
        last = int(number(stop, where)) if stop else clip.length - 1 if clip else max(by_number)
        if last - first > video.MAX_FRAMES:
            raise UsageError(f"{where}: this task is over the limit of {video.MAX_FRAMES:,} frames")
        original = {each.tag: each.text or "" for each in meta.iterfind(".//original_size/*")}
        annotations = {}
        for frame in range(first, last + 1, stride):
            path = by_number.get(frame) or (pictures or [self._file])[0].with_name(f"frame_{frame:06d}")
            annotations[frame] = ImageAnnotation(
                id=frame, path=path, where=f"{self._file}: frame {frame}", size=_size(original, where)
            )
            self._place(annotations[frame], frame, clip)
        return annotations

    def _place(self, annotation: ImageAnnotation, frame: int, clip: video.Clip | None) -> None:
        annotation.moment = Moment(self._file.parent.name, frame, clip.rate if clip else None)
        if clip:
            annotation.source = source = video.VideoFrame(clip, frame)
            annotation.path = source.path

    def _clip(self) -> video.Clip | None:
        """The video that the user or the file names, or else the only one beside it."""
        found = (
            [self._video] if self._video else [each for at in self._folders for each in files_in(at, video.SUFFIXES)]
        )
        written = folded((path_parts(self._root.findtext("meta//source") or "") or ("",))[-1])
        found = [each for each in found if folded(each.name) == written] or found
        return video.Clip(found[0], video.Decoder()) if len(found) == 1 else None

    def _followed(self, track: Element) -> dict[int, Box]:
        """By frame. CVAT writes every one; between keyframes that stand alone, the box moves in a straight line."""
        marks: dict[int, Box | None] = {}
        for shape in track:
            if shape.tag != "attribute":
                frame = int(number(shape.get("frame"), where := f"{self._file}: track {track.get('id')}: frame"))
                if not 0 <= frame <= video.MAX_FRAMES:
                    raise UsageError(f"{where} {frame} is not from 0 to {video.MAX_FRAMES:,}")
                box = self._box(shape, track.get("label", ""), f"{where} {frame}")
                marks[frame] = box._replace(track=track.get("id")) if box and shape.get("outside") != "1" else None
        boxes = {frame: box for frame, box in marks.items() if box}
        for start, end in pairwise(sorted(marks)):
            if first := marks[start]:
                for frame in range(start + 1, end):
                    share, last = (frame - start) / (end - start), marks[end] or first
                    x1, y1, x2, y2 = (a + share * (b - a) for a, b in zip(first[:4], last[:4], strict=True))
                    boxes[frame] = first._replace(x1=x1, y1=y1, x2=x2, y2=y2)
        return boxes

    def _box(self, shape: Element, name: str, where: str) -> Box | None:
        def numbers(*keys: str) -> list[float]:
            return [number(shape.get(key), f"{where}: <{shape.tag}> {key}") for key in keys]

        if shape.tag not in _SHAPES:
            self.boxless[shape.tag] += shape.tag != "tag"
            return None
        if not (name := name.strip()):
            raise UsageError(f"{where}: a <{shape.tag}> has no label")
        degrees = number(shape.get("rotation") or 0, f"{where}: rotation")
        if shape.tag == "box":
            return turned(Box(*corners(numbers("xtl", "ytl", "xbr", "ybr"), "xyxy"), name), degrees)
        if shape.tag == "mask":
            return Box(*corners(numbers("left", "top", "width", "height"), "xywh"), name)
        if shape.tag == "ellipse":
            x, y, across, down = numbers("cx", "cy", "rx", "ry")
            turn = cmath.rect(1, math.radians(degrees))
            sides = (2 * math.hypot(across * a, down * b) for a, b in ((turn.real, turn.imag), (turn.imag, turn.real)))
            return Box(*corners((x, y, *sides), "cxcywh"), name)
        values = [number(each, f"{where}: <polygon>") for each in re.split("[,;]", shape.get("points", "").strip("; "))]
        if len(values) % 2:
            raise UsageError(f"{where}: a <polygon> needs pairs of numbers, and has {len(values)}")
        return around(list(zip(values[::2], values[1::2], strict=True)), name)._replace(is_turned=False)


def _group(shape: Element) -> str | None:
    return None if (group := shape.get("group_id")) == "0" else group


def _size(fields: dict[str, str], where: str) -> Size | None:
    height, width = (round(number(fields.get(side) or 0, f"{where}: {side}")) for side in ("height", "width"))
    return (height, width) if height and width else None


load.recognises = lambda path: bool(_files(path))  # type: ignore[attr-defined]
