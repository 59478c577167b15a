"""Reading images ahead, and handing them to the workers in batches."""

import itertools
import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from rich.progress import Progress

from art_od.core.errors import WorkFailed
from art_od.datasets.base import Sample
from art_od.datasets.video import VideoFrame
from art_od.run.selection import SelectedImage
from art_od.run.workers.executors import Executor, Task
from art_od.run.workers.worker import HOST_THREADS

_MOST_PIXELS = 2**25  # In a batch. A few batches wait in the host's memory.

Read = Callable[[SelectedImage], Sample]
MakeTask = Callable[[list[SelectedImage], list[Sample]], Task]
"""The task's tag is the batch, and its result has one entry for each image."""


class OutOfTime(Exception):
    """There was work left at the deadline."""


@dataclass
class Feeder:
    executor: Executor
    progress: Progress
    deadline: float = math.inf

    def check_time(self) -> None:
        if time.monotonic() > self.deadline:
            raise OutOfTime

    def results(
        self, images: list[SelectedImage], read: Read, make_task: MakeTask, *, batch_size: int, title: str, total: int
    ) -> Iterator[list[tuple[SelectedImage, Any]]]:
        """Each batch of `images`, paired with the results of its task. The progress bar counts up to `total`."""
        if not images:
            return
        batches = _batches(images, min(batch_size, math.ceil(len(images) / self.executor.workers)))
        largest = max(math.prod(image.size) for image in images)
        depth = min(2 * batch_size, 2 * _MOST_PIXELS // largest - 1)
        is_video = any(isinstance(image.record.source, VideoFrame) for image in images)  # Going back means a seek.
        samples = _read_ahead(read, itertools.chain(*batches), depth, in_order=is_video)
        in_time = itertools.takewhile(lambda _: time.monotonic() <= self.deadline, batches)
        tasks = (make_task(batch, [next(samples) for _ in batch]) for batch in in_time)
        left = len(images)
        bar = self.progress.add_task(title, total=total, completed=total - len(images))
        try:
            for batch, results in self.executor.map(tasks):
                yield list(zip(batch, results, strict=True))
                self.progress.advance(bar, len(batch))
                left -= len(batch)
            if left:
                raise OutOfTime
        except WorkFailed as failure:
            if isinstance(failure.tag, list) and len(failure.tag) > 1:  # One at a time, to name the image at fault.
                for _ in self.executor.map(make_task([image], [read(image)]) for image in failure.tag):
                    pass
            raise
        finally:
            self.progress.remove_task(bar)


def _batches(images: list[SelectedImage], most: int) -> list[list[SelectedImage]]:
    """Images of like shape go side by side, since those that a network resizes to the same size share a pass."""
    if most > 1:
        images = sorted(images, key=lambda image: (image.size[0] / image.size[1], image.size))
    batches: list[list[SelectedImage]] = [[]]
    for image in images:
        if len(batches[-1]) == most or sum(math.prod(each.size) for each in batches[-1]) > _MOST_PIXELS:
            batches.append([])
        batches[-1].append(image)
    return batches


def _read_ahead(read: Read, images: Iterable[SelectedImage], depth: int, *, in_order: bool) -> Iterator[Sample]:
    """Each image's sample, with the next `depth` read in the background."""

    def by_channel(image: SelectedImage) -> Sample:
        # Pictures are decoded pixel by pixel, and all that follows is several times faster channel by channel.
        sample = read(image)
        # NumPy copies it. Torch would start a second team of OpenMP threads here, and with more threads than cores
        # the model's team sleeps between layers, and is slow to wake.
        return sample._replace(image=torch.from_numpy(np.ascontiguousarray(sample.image.numpy())))

    with ThreadPoolExecutor(1 if in_order else max(1, min(depth, HOST_THREADS))) as threads:
        pending: deque[Future[Sample]] = deque()
        for image in images:
            pending.append(threads.submit(by_channel, image))
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
