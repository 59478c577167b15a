"""CVAT's own XML format, version 1.1: shapes on images, or tracks through a video."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from xml.etree.ElementTree import Element

from art_od.core.errors import UsageError, abridged
from art_od.core.settings import Count, checked
from art_od.datasets import video
from art_od.datasets.base import Dataset, Moment
from art_od.datasets.boxes import (
    Box,
    BoxValidator,
    Rotated,
    around,
    boxless_note,
    corners,
    ellipse,
    number,
    turned,
    whole_objects,
)
from art_od.datasets.formats.cvat_tasks import EXPORT_APART, FRAME_NAME, Media, Task, by_order, read_tasks, size_of
from art_od.datasets.reading.assembly import assemble_named
from art_od.datasets.reading.files import absolute, read_xml
from art_od.datasets.reading.finding import Finder
from art_od.datasets.reading.image_annotation import ImageAnnotation
from art_od.datasets.reading.kinds import xml_tags
from art_od.datasets.reading.layout import annotation_folders, split_of
from art_od.datasets.reading.splits import choose_split, kind_of, named_every
from art_od.datasets.tags import TRUE, Tags

MAX_XML_BYTES = 512 * 2**20
_SHAPES = ("box", "polygon", "ellipse", "mask")
_Part = tuple[Box, str | None, bool]
"""As `whole_objects` takes it."""


def load(
    path: Path, *, split: str | None = None, images: str | None = None, every: int = 1, rotated: Rotated = "refuse"
) -> Dataset:
    """CVAT for images or for video: `annotations.xml` or its folder. `images` may name a video."""
    if not (files := _files(path)):
        raise UsageError(f"{path}: found no CVAT XML file here")
    every, by_split = checked("every", every, Count), defaultdict(list)
    for file in files:
        export = _Export(file, every)
        for subset in export.subsets:
            by_split[subset or (file.stem if kind_of(file.stem) else split_of(file.parent))].append((export, subset))
    choice = choose_split(path, list(by_split), split)
    if len(chosen := by_split[choice.split]) > 1:
        raise UsageError(f"{path}: give one of these files instead: {abridged([str(each.file) for each, _ in chosen])}")
    ((export, subset),) = chosen
    annotations = export.annotations(subset, Media(export.file, choice.split, images, export.subsets - {subset}))
    return assemble_named(
        annotations[::every],
        BoxValidator(stated="xyxy", rotated=rotated),
        name=named_every(choice.name, every),
        source=export.file,
        notes=choice.notes + export.notes + boxless_note(export.boxless),
        declared=export.class_names(),
    )


def _files(path: Path) -> list[Path]:
    found = [file for own in annotation_folders(path, ".xml").values() for file in own] if path.is_dir() else [path]
    return [absolute(file) for file in found if file.suffix.lower() == ".xml" and _is_cvat(file)]


def _is_cvat(file: Path) -> bool:
    tags = xml_tags(file, 8)
    return tags[:1] == ["annotations"] and not {"version", "meta", "image", "track"}.isdisjoint(tags)


class _Export:
    """One file: of a job, a task or a project."""

    def __init__(self, file: Path, every: int) -> None:
        self.file, self._every = file, every
        self._root = read_xml(file, MAX_XML_BYTES)
        self._tasks = read_tasks(self._root, file)
        self.boxless = Counter[str]()
        self.notes: list[str] = []
        self._has_images = self._root.find("image") is not None and self._root.find("track") is None
        self.subsets = {each.get("subset", "") for each in self._root if each.tag in ("image", "track")}
        if not self._has_images and (self._tasks[0].id or not self.subsets):  # A task need not have any track.
            self.subsets |= {task.subset for task in self._tasks}

    def class_names(self) -> list[str]:
        """The joints of a skeleton are labels too, with a parent."""
        labels = [each for each in self._root.iterfind("meta//labels/label") if not each.findtext("parent")]
        return list(filter(None, ((each.findtext("name") or "").strip() for each in labels)))

    def annotations(self, subset: str, media: Media) -> list[ImageAnnotation]:
        tag = "image" if self._has_images else "track"
        elements = [each for each in self._root.iterfind(tag) if each.get("subset", "") == subset]
        tasks = [task for task in self._tasks if task.subset == subset] or self._tasks
        owners = {each.get("task_id") for each in self._root.iterfind(tag)}
        is_described = len(owners) <= 1 == len(self._tasks) or owners <= {task.id for task in self._tasks}
        if not is_described and not self._has_images:
            raise UsageError(f"{self.file}: it has the tracks of several tasks that it does not list; {EXPORT_APART}")
        if len(tasks) == 1 or not is_described:
            groups = [(tasks[0], elements)]
        else:
            groups = [(task, [each for each in elements if each.get("task_id") == task.id]) for task in tasks]
        finder = Finder((each.get("name", "") for each in elements), media.folders or [self.file.parent])
        annotations = []
        for task, own in groups:
            timeline = _Timeline(self.file, task, media, self._every, len(groups), max(len(self._tasks), len(owners)))
            annotations += (
                self._of_images(own, finder, timeline) if self._has_images else self._of_tracks(own, timeline)
            )
        return annotations

    def _of_images(self, images: list[Element], finder: Finder, timeline: "_Timeline") -> list[ImageAnnotation]:
        names = [each.get("name", "") for each in images]
        is_video = bool(names) and all(map(FRAME_NAME.fullmatch, names))
        if is_video and not finder.folders:
            timeline.find_clip()
        annotations = []
        for name, image in zip(names, images, strict=True):
            where = f"{self.file}: image {name}"
            annotations.append(annotation := ImageAnnotation(id=name, path=self.file, where=where))
            for tag in image.iterfind("tag"):
                annotation.tags |= _tags(tag)
            try:
                if is_video:
                    timeline.place(annotation, int(re.sub(r"\D", "", name.partition(".")[0])))
                if not timeline.clip:
                    annotation.path = finder.path(name)
                annotation.size = size_of(image.attrib, where)
                parts = [self._part(each, each, where) for each in image]
                annotation.boxes = whole_objects(filter(None, parts))
            except UsageError as error:
                annotation.fault = str(error)
        return annotations

    def _of_tracks(self, tracks: list[Element], timeline: "_Timeline") -> list[ImageAnnotation]:
        """All frames of the task, with or without objects, bar those that were deleted from it."""
        annotations, unexported, notes = timeline.frames()
        parts: dict[int, list[_Part]] = defaultdict(list)
        written: set[int] = set()
        skipped: set[int] = set()
        for track in tracks:
            marks = self._marks(track)
            written.update(frame for frame, (_, part) in marks.items() if part)
            skipped.update(_skipped(marks))
            for frame, part in _followed(marks):
                parts[frame].append(part)
        if stray := written - annotations.keys():
            raise UsageError(f"{self.file}: a track is on frame {min(stray)}, which is not among its task's frames")
        for frame, annotation in annotations.items():
            annotation.boxes = whole_objects(parts[frame])
        for tag in self._root.iterfind("tag"):
            frame = int(number(tag.get("frame"), f"{self.file}: <tag> frame"))
            if frame in annotations:
                annotations[frame].tags |= _tags(tag)
        deleted = ((unexported | skipped) & annotations.keys()) - written
        listed = abridged([*map(str, sorted(deleted))], 3)
        self.notes += notes + [f"left out the frames that were deleted from the task: {listed}"] * bool(deleted)
        return [annotation for frame, annotation in annotations.items() if frame not in deleted]

    def _marks(self, track: Element) -> dict[int, tuple[Element, _Part | None]]:
        """By frame, in order. Tracks within a track are the joints of a skeleton."""
        marks = {}
        for shape in track:
            if shape.tag not in ("attribute", "track"):
                frame = int(number(shape.get("frame"), where := f"{self.file}: track {track.get('id')}: frame"))
                if not 0 <= frame <= video.MAX_FRAMES:
                    raise UsageError(f"{where} {frame} is not from 0 to {video.MAX_FRAMES:,}")
                part = None if shape.get("outside") == "1" else self._part(shape, track, f"{where} {frame}")
                marks[frame] = (shape, part and (part[0]._replace(track=track.get("id")), *part[1:]))
        return dict(sorted(marks.items()))

    def _part(self, shape: Element, owner: Element, where: str) -> _Part | None:
        """`owner` has the label and the group: the shape itself, or its track."""
        if shape.tag not in _SHAPES:
            self.boxless[shape.tag] += shape.tag != "tag"
            return None
        if not (name := owner.get("label", "").strip()):
            raise UsageError(f"{where}: a <{shape.tag}> has no label")
        group = owner.get("group_id")
        return _box(shape, name, where), None if group == "0" else group, shape.tag != "box"


class _Timeline:
    """The frames of one task, by the numbers that the file gives them."""

    def __init__(self, file: Path, task: Task, media: Media, every: int, in_subset: int, in_file: int) -> None:
        """`in_subset` and `in_file` count the tasks."""
        self._file, self._task, self._media, self._every = file, task, media, every
        self._in_subset, self._in_file = in_subset, in_file
        self._name = file.parent.name if in_subset == 1 else f"task {task.id}"
        self.clip: video.Clip | None = None

    def find_clip(self) -> None:
        self.clip = self._media.clip(self._task, alone_in_subset=self._in_subset == 1, alone_in_file=self._in_file == 1)

    def place(self, annotation: ImageAnnotation, frame: int) -> None:
        own = frame - self._task.offset
        rate = self.clip.rate_at(own, self._task.step * self._every) if self.clip else None
        annotation.moment = Moment(self._name, frame, rate)
        if self.clip:
            annotation.source = source = video.VideoFrame(self.clip, own)
            annotation.path = source.path

    def frames(self) -> tuple[dict[int, ImageAnnotation], set[int], list[str]]:
        """All of them, those that the export has no picture of, and notes."""
        task = self._task
        pictures, notes = self._pictures()
        numbers = task.frames(self.clip.length if self.clip else max(pictures) + 1)
        annotations = {}
        for own in numbers:
            frame = own + task.offset
            path = pictures.get(own) or next(iter(pictures.values()), self._file).with_name(f"frame_{frame:06d}")
            where = f"{self._file}: frame {frame}"
            annotations[frame] = ImageAnnotation(id=frame, path=path, where=where, size=task.size)
            self.place(annotations[frame], frame)
        return annotations, {own + task.offset for own in numbers if pictures and own not in pictures}, notes

    def _pictures(self) -> tuple[dict[int, Path], list[str]]:
        """By the task's own frame numbers; none if its video is found instead."""
        task, pictures = self._task, self._media.pictures()
        if task.is_video is not False:
            named = {
                int(match[1]) - task.offset: each for each in pictures if (match := FRAME_NAME.fullmatch(each.name))
            }
            if own := {frame: named[frame] for frame in task.frames(max(named, default=0) + 1) if frame in named}:
                return own, []
            self.find_clip()
            if self.clip:
                return {}, []
            pictures = [each for each in pictures if not FRAME_NAME.fullmatch(each.name)]
        if not pictures:
            missing = f"{self._file}: found neither its frames nor its video {task.source}".strip()
            raise UsageError(f"{missing}; name them with ,images=PATH")
        if self._in_subset > 1:
            raise UsageError(f"{self._file}: cannot tell the images of its several tasks apart; {EXPORT_APART}")
        return by_order(task, pictures, self._file)


def _tags(tag: Element) -> Tags:
    """Its label is a flag, unless one of its attributes has the same name."""
    return {tag.get("label", ""): TRUE} | {each.get("name", ""): each.text or "" for each in tag.iterfind("attribute")}


def _skipped(marks: dict[int, tuple[Element, _Part | None]]) -> Iterable[int]:
    """CVAT writes a track on every frame, so a hole beside a frame that is no keyframe is a deleted frame."""
    for (start, (first, part)), (end, (last, _)) in pairwise(marks.items()):
        if part and "0" in (first.get("keyframe"), last.get("keyframe")):
            yield from range(start + 1, end)


def _followed(marks: dict[int, tuple[Element, _Part | None]]) -> Iterable[tuple[int, _Part]]:
    """Between keyframes that stand alone, the box moves in a straight line."""
    yield from ((frame, part) for frame, (_, part) in marks.items() if part)
    for (start, (_, first)), (end, (_, last)) in pairwise(marks.items()):
        if first:
            for frame in range(start + 1, end):
                share = (frame - start) / (end - start)
                x1, y1, x2, y2 = (
                    a + share * (b - a) for a, b in zip(first[0][:4], (last or first)[0][:4], strict=True)
                )
                yield frame, (first[0]._replace(x1=x1, y1=y1, x2=x2, y2=y2), *first[1:])


def _box(shape: Element, name: str, where: str) -> Box:
    def numbers(*keys: str) -> list[float]:
        return [number(shape.get(key), f"{where}: <{shape.tag}> {key}") for key in keys]

    degrees = number(shape.get("rotation") or 0, f"{where}: rotation")
    if shape.tag == "box":
        return turned(Box(*corners(numbers("xtl", "ytl", "xbr", "ybr"), "xyxy"), name), degrees)
    if shape.tag == "mask":
        return Box(*corners(numbers("left", "top", "width", "height"), "xywh"), name)
    if shape.tag == "ellipse":
        return ellipse(numbers("cx", "cy", "rx", "ry"), degrees, name)
    values = [number(each, f"{where}: <polygon>") for each in re.split("[,;]", shape.get("points", "").strip("; "))]
    if len(values) % 2:
        raise UsageError(f"{where}: a <polygon> needs pairs of numbers, and has {len(values)}")
    return around(list(zip(values[::2], values[1::2], strict=True)), name)._replace(is_turned=False)


load.recognises = lambda path: bool(_files(path))  # type: ignore[attr-defined]
