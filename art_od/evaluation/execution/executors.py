"""Where a worker's calls run."""

import typing
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from art_od.core.errors import FAULTS, UsageError, WorkFailed
from art_od.evaluation.execution.worker import HOST_THREADS, Worker
from art_od.evaluation.planning.trials import Setup

Call = Callable[[Worker], Any]


@dataclass(frozen=True)
class Task:
    tag: Any
    """Stays with the coordinator, and comes back with the result."""
    call: Call
    then: Callable[[Any], Any] = lambda result: result
    """Further work on the result, which needs no model."""


class Executor(typing.Protocol):
    workers: int

    def call(self, call: Call) -> Any:
        """Run one call. What it raises is a `UsageError`, or else becomes `WorkFailed`."""

    def map(self, tasks: Iterable[Task]) -> Iterator[tuple[Any, Any]]:
        """Each task's tag and result, in any order. A call that raises ends it with `WorkFailed` and its tag."""

    def close(self) -> None: ...


class LocalExecutor:
    """One worker in this process. Threads finish earlier results while it goes on to the next."""

    workers = 1

    def __init__(self, setup: Setup) -> None:
        self._worker = Worker(setup)
        self._threads = ThreadPoolExecutor(4)

    def call(self, call: Call) -> Any:
        try:
            return call(self._worker)
        except UsageError:
            raise
        except FAULTS as error:
            raise WorkFailed.of(error) from error

    def map(self, tasks: Iterable[Task]) -> Iterator[tuple[Any, Any]]:
        finishing: deque[tuple[Any, Future[Any]]] = deque()
        for task in tasks:
            try:
                result = task.call(self._worker)
            except FAULTS as error:
                yield from ((tag, future.result()) for tag, future in finishing)
                raise WorkFailed.of(error, task.tag) from error
            finishing.append((task.tag, self._threads.submit(_finished, task, result)))
            while finishing and (finishing[0][1].done() or len(finishing) > 1):
                tag, future = finishing.popleft()
                yield tag, future.result()
        yield from ((tag, future.result()) for tag, future in finishing)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)


def _finished(task: Task, result: Any) -> Any:
    try:
        return task.then(result)
    except Exception as error:
        raise WorkFailed.of(error, task.tag) from error


def read_ahead(
    read: Callable[[Any], Any], items: Iterable[Any], depth: int = 2, *, in_order: bool = False
) -> Iterator[Any]:
    """`map(read, items)`, with the next few read in the background."""
    with ThreadPoolExecutor(1 if in_order else max(1, min(depth, HOST_THREADS))) as threads:
        pending: deque[Future[Any]] = deque()
        for item in items:
            pending.append(threads.submit(read, item))
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
