"""Workers in processes of their own, on this machine or on a cluster. Images and results travel through Ray."""

import contextlib
import os
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from art_od.core.errors import FAULTS, UsageError, WorkFailed, one_line
from art_od.estimators.acceleration.memory import keeping_freed_memory
from art_od.run.trials import Named
from art_od.run.workers.cluster import scales_to_gpus, share_out
from art_od.run.workers.executors import Call, Task
from art_od.run.workers.profiles import Setup
from art_od.run.workers.shipping import pack, unpack
from art_od.run.workers.worker import Worker

_QUEUED = 2  # For each worker, so that it never waits for the coordinator.
_MOST_DEATHS = 3
_PATIENCE = 30  # Seconds without a worker, after which the user is told.


@dataclass(frozen=True)
class _Failure:
    """An exception as text, since not every plugin's survives the trip."""

    message: str
    is_usage_error: bool
    trace: str = ""
    broke_device: bool = False
    """After some errors CUDA refuses all further work in that process."""


class _Host:
    """The Ray actor."""

    def __init__(self, folder: str, parcel: bytes) -> None:
        with contextlib.suppress(OSError):  # Where a machine has the user's folder, relative paths work as typed.
            os.chdir(folder)
        self._parcel: bytes | None = parcel
        self._for_life = contextlib.ExitStack()
        self._for_life.enter_context(keeping_freed_memory())

    def ready(self) -> None:
        """Answers once Ray has found the worker a place."""

    def run(self, packed: bytes) -> Any:
        try:
            if self._parcel is not None:
                setup, self._shared = unpack(self._parcel, ())
                self._worker = Worker(setup)
                self._parcel = None
            told, call, then = unpack(packed, self._shared)
            for each in told:
                each(self._worker)
            return pack(then(call(self._worker)), ())
        except FAULTS as error:
            return _Failure(one_line(error), isinstance(error, UsageError), WorkFailed.of(error).trace, _is_broken())


def _is_broken() -> bool:
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False


@dataclass(frozen=True)
class _Job:
    task: Task
    deaths: int = 0


class RayExecutor:
    """Hands tasks to whichever worker is free. A worker that dies is replaced, and its tasks are done again."""

    def __init__(self, ray: Any, setup: Setup, named: Sequence[Named], *, joined: bool) -> None:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        device = setup.options.device
        if device == "auto" and joined and scales_to_gpus(ray):
            device = "cuda"
        self.workers, resources = share_out(nodes, setup.options.workers, device, may_grow=joined)
        self._needs = " and ".join(f"{count:g} {name[4:-1].upper()}" for name, count in resources.items())
        # A detector, attack or defence that was given as an object goes to each worker once, and not with every image.
        self._shared = [each.source for each in named if each.spec is None]
        try:
            self._parcel = ray.put(pack((setup, self._shared), ()))
        except Exception as error:
            raise UsageError(
                f"an object cannot be sent to the workers; name it by a spec: {one_line(error)}"
            ) from error
        self._ray = ray
        self._host = ray.remote(_Host).options(**resources)
        self._starting: dict[Any, Any] = {}
        self._queues: dict[Any, deque[tuple[Any, _Job | None]]] = {}
        self._false_starts = 0
        self._told: list[Call] = []
        for _ in range(self.workers):
            self._start_worker()

    def call(self, call: Call) -> Any:
        ((_, result),) = self._results([Task(None, call)])
        if isinstance(result, _Failure):
            raise UsageError(result.message) if result.is_usage_error else WorkFailed(result.message, result.trace)
        return result

    def tell(self, call: Call) -> None:
        self._told.append(call)

    def map(self, tasks: Iterable[Task]) -> Iterator[tuple[Any, Any]]:
        for tag, result in self._results(tasks):
            if isinstance(result, _Failure):
                raise WorkFailed(result.message, result.trace, tag)
            yield tag, result

    def close(self) -> None:
        for actor in (*self._starting.values(), *self._queues):
            self._ray.kill(actor)

    def _start_worker(self) -> None:
        actor = self._host.remote(str(Path.cwd()), self._parcel)
        self._starting[actor.ready.remote()] = actor

    def _results(self, tasks: Iterable[Task]) -> Iterator[tuple[Any, Any]]:
        # What a failed row left with the workers still runs, and belongs to nobody.
        self._queues = {actor: deque((ref, None) for ref, _ in queue) for actor, queue in self._queues.items()}
        fresh = map(_Job, tasks)
        waiting: deque[_Job] = deque()
        while True:
            while (job := waiting.popleft() if waiting else next(fresh, None)) is not None:
                if not self._hand_out(job):
                    waiting.appendleft(job)
                    break
            if not waiting and not any(job for queue in self._queues.values() for _, job in queue):
                return
            yield from self._collect(waiting)

    def _hand_out(self, job: _Job) -> bool:
        actor = min(self._queues, key=lambda each: len(self._queues[each]), default=None)
        if actor is None or len(self._queues[actor]) >= _QUEUED:
            return False
        packed = pack((self._told, job.task.call, job.task.then), self._shared)
        self._queues[actor].append((actor.run.remote(packed), job))
        return True

    def _collect(self, waiting: deque[_Job]) -> Iterator[tuple[Any, Any]]:
        """Wait for one event: a worker is ready, has a result, or has died."""
        busy = {queue[0][0]: actor for actor, queue in self._queues.items() if queue}
        while not (ready := self._ray.wait([*self._starting, *busy], timeout=_PATIENCE)[0]):
            if not self._queues:
                self._say_what_is_missing()
        (ref,) = ready
        try:
            result = self._ray.get(ref)
        except self._ray.exceptions.RayError as error:
            yield from self._replace(ref, busy.get(ref), waiting, one_line(error))
            return
        if ref in self._starting:
            self._queues[self._starting.pop(ref)] = deque()
            self._false_starts = 0
        elif isinstance(result, _Failure) and result.broke_device:
            yield from self._replace(ref, busy[ref], waiting, result.message)
        elif (job := self._queues[busy[ref]].popleft()[1]) is not None:
            yield job.task.tag, result if isinstance(result, _Failure) else unpack(result, ())

    def _say_what_is_missing(self) -> None:
        free = self._ray.available_resources()
        warnings.warn(  # Python shows the same words only once.
            f"waiting for Ray to start a worker, which needs {self._needs}; "
            f"{free.get('GPU', 0):g} GPU and {free.get('CPU', 0):g} CPU are free. Ctrl-C stops the wait",
            stacklevel=1,
        )

    def _replace(self, ref: Any, actor: Any, waiting: deque[_Job], cause: str) -> Iterator[tuple[Any, Any]]:
        self._ray.kill(actor or self._starting.pop(ref))
        self._start_worker()
        if actor is None:
            self._false_starts += 1
            if self._false_starts >= _MOST_DEATHS * self.workers:
                raise UsageError(f"the workers cannot start; each machine needs art-od and its plugins: {cause}")
            return
        (_, running), *queued = self._queues.pop(actor)
        waiting.extend(job for _, job in queued if job is not None)
        if running is not None and running.deaths + 1 < _MOST_DEATHS:
            waiting.appendleft(replace(running, deaths=running.deaths + 1))
        elif running is not None:
            message = f"{_MOST_DEATHS} workers died on the same image, perhaps out of memory: {cause}"
            yield running.task.tag, _Failure(message, is_usage_error=False)
