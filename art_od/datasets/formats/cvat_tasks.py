"""The tasks of a CVAT file: how their frames are numbered, and where those frames are."""

import re
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree.ElementTree import Element

from art_od.core.batching import Size
from art_od.core.errors import UsageError
from art_od.datasets import video
from art_od.datasets.base import natural_order
from art_od.datasets.boxes import number
from art_od.datasets.images import SUFFIXES
from art_od.datasets.reading.files import files_in, folded, path_parts, walk
from art_od.datasets.reading.layout import image_folders
from art_od.datasets.reading.splits import is_split

FRAME_NAME = re.compile(r"frame_(\d{1,9})(\.\w+)?")
EXPORT_APART = "export each task on its own"


@dataclass(frozen=True, kw_only=True)
class Task:
    """A task, or one job of it."""

    id: str | None
    """`None` outside a project, as in the attributes of its tracks and images."""
    subset: str
    start: int
    stop: int | None
    step: int
    is_video: bool | None
    is_job: bool
    source: str
    """The name of its video."""
    size: Size | None
    offset: int = 0
    """What a project adds to its frame numbers."""

    def frames(self, length: int = 0) -> range:
        """As its video counts them. `length` stands in for an end that the file does not give."""
        return range(self.start, length if self.stop is None else self.stop + 1, self.step)


def read_tasks(root: Element, file: Path) -> list[Task]:
    """With their offsets. CVAT counts on from task to task within a subset; a file may also do so throughout."""
    where = f"{file}: <meta>"
    if not (listed := root.findall("meta/project/tasks/task")):
        return [_task(next(root.iter("meta"), Element("meta")), None, "", where)]
    # Tracks have the last word, since CVAT renames the subset of tasks that have none if "default" is taken.
    subsets = {each.get("task_id"): each.get("subset") for each in root}
    tasks = []
    for each in listed:
        task_id = (each.findtext("id") or "").strip()
        subset = subsets.get(task_id) or (each.findtext("subset") or "").strip() or "default"
        tasks.append(_task(each, task_id, subset, where))
    used = _frames_in_use(root, {task.id for task in tasks if task.is_video})
    numberings = dict.fromkeys(tuple(_with_offsets(tasks, by_subset)) for by_subset in (True, False))
    fitting = [own for own in numberings if all(_holds(task, used.get(task.id, ())) for task in own)]
    readings = {tuple(task.offset for task in own if task.id in used) for own in fitting}
    if len(tasks) > 1 and len(readings) != 1:
        raise UsageError(f"{file}: cannot tell how the frames of its several tasks are numbered; {EXPORT_APART}")
    return list(fitting[0]) if fitting else tasks


def _task(element: Element, task_id: str | None, subset: str, where: str) -> Task:
    start, stop = (element.findtext(f".//{tag}") for tag in ("start_frame", "stop_frame"))
    step = re.search(r"step\s*=\s*([1-9]\d{0,8})", element.findtext(".//frame_filter") or "")
    task = Task(
        id=task_id,
        subset=subset,
        start=int(number(start or 0, where)),
        stop=int(number(stop, where)) if stop else None,
        step=int(step[1]) if step else 1,
        is_video={"interpolation": True, "annotation": False}.get((element.findtext(".//mode") or "").strip()),
        is_job=element.find("job") is not None,
        source=(path_parts(element.findtext(".//source") or "") or ("",))[-1].strip(),
        size=size_of({each.tag: each.text or "" for each in element.iterfind(".//original_size/*")}, where),
    )
    if task.start < 0 or (task.stop or 0) - task.start > video.MAX_FRAMES:
        raise UsageError(f"{where}: this task is over the limit of {video.MAX_FRAMES:,} frames, or starts below 0")
    return task


def size_of(fields: Mapping[str, str], where: str) -> Size | None:
    height, width = (round(number(fields.get(side) or 0, f"{where}: {side}")) for side in ("height", "width"))
    return (height, width) if height and width else None


def _frames_in_use(root: Element, videos: Container[str | None]) -> dict[str | None, set[int]]:
    """By task. The names of images count only in `videos`, since other tasks may have any."""
    used: dict[str | None, set[int]] = {}
    for each in root.iterfind("*[@task_id]"):
        written = [shape.get("frame", "") for shape in each if shape.get("outside") != "1"]
        if (match := FRAME_NAME.fullmatch(each.get("name", ""))) and each.get("task_id") in videos:
            written = [match[1]]
        if frames := {int(frame) for frame in written if frame.isdecimal()}:
            used.setdefault(each.get("task_id"), set()).update(frames)
    return used


def _with_offsets(tasks: Sequence[Task], by_subset: bool) -> list[Task]:
    ends = Counter[str]()
    placed = []
    for task in tasks:
        key = task.subset if by_subset else ""
        placed.append(replace(task, offset=ends[key]))
        ends[key] += task.start + task.step * len(task.frames())
    return placed


def _holds(task: Task, frames: Iterable[int]) -> bool:
    return all(frame - task.offset in task.frames() for frame in frames)


class Media:
    """The pictures and videos that lie with one subset of a file."""

    def __init__(self, file: Path, split: str, images: str | None, other_subsets: Container[str]) -> None:
        given = Path(images).expanduser() if images else None
        self.video = given if given and given.is_file() else None
        self.folders = [] if self.video else image_folders(file.parent, split, images)
        self._others, self._decoder = other_subsets, video.Decoder()

    def pictures(self) -> list[Path]:
        found = (walk(each, SUFFIXES, lambda name: is_split(name) or name in self._others) for each in self.folders)
        return next(filter(None, found), [])

    def clip(self, task: Task, *, alone_in_subset: bool, alone_in_file: bool) -> video.Clip | None:
        """The video that the user or the task names, or else the only one, if no other task could own it."""
        found = [self.video] if self.video else [each for at in self.folders for each in files_in(at, video.SUFFIXES)]
        named = [each for each in found if folded(each.name) == folded(task.source)]
        is_only = len(found) == 1 and (alone_in_file or (self.video and alone_in_subset))
        return video.Clip((named or found)[0], self._decoder) if named or is_only else None


def by_order(task: Task, pictures: list[Path], file: Path) -> tuple[dict[int, Path], list[str]]:
    """Pictures whose names give no frame number, by frame, and any note. They may be more than the task took."""
    natural = sorted(pictures, key=lambda each: natural_order(str(each)))
    ordered = natural if task.is_video else sorted(pictures, key=str)
    frames = task.frames(task.start + task.step * len(ordered))
    notes = order_note(ordered != natural)
    if len(frames) == len(ordered):
        return dict(zip(frames, ordered, strict=True)), notes
    is_part = task.is_video or task.is_job or task.start or task.step > 1
    if is_part and frames and frames[-1] < len(ordered):
        return dict(enumerate(ordered)), notes
    raise UsageError(
        f"{file}: it has {len(frames)} frames, and {ordered[0].parent} has {len(ordered)} images whose names "
        "do not say which is which; export it as CVAT for images"
    )


def order_note(is_in_doubt: bool) -> list[str]:
    return [
        "the images are taken in CVAT's default order, letter by letter, in which img10 comes before img2; "
        "if the task was sorted in another way, export it as CVAT for images"
    ] * is_in_doubt
