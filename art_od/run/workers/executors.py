"""Where a worker's calls run."""

import typing
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from art_od.core.errors import FAULTS, UsageError, WorkFailed
from art_od.run.workers.profiles import Setup
from art_od.run.workers.worker import Worker

Call = Callable[[Worker], Any]


def _unchanged(result: Any) -> Any:
    return result


@dataclass(frozen=True)
class Task:
    tag: Any
    """Stays with the coordinator, and comes back with the result."""
    call: Call
    then: Callable[[Any], Any] = _unchanged
    """Further work on the result, which needs no model."""


class Executor(typing.Protocol):
    workers: int

    def call(self, call: Call) -> Any:
        """Run one call. What it raises is a `UsageError`, or else becomes `WorkFailed`."""

    def tell(self, call: Call) -> None:
        """Have every worker, also one that starts later, make a call before its next task. It may be repeated."""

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

    def tell(self, call: Call) -> None:
        call(self._worker)

    def map(self, tasks: Iterable[Task]) -> Iterator[tuple[Any, Any]]:
        finishing: deque[tuple[Any, Future[Any]]] = deque()
        for task in tasks:
            try:
                result = task.call(self._worker)
            except FAULTS as error:
                yield from ((tag, future.result()) for tag, future in finishing)
                raise WorkFailed.of(error, task.tag) from error
            if task.then is _unchanged:  # Handed over at once, so that Ctrl-C during the next task cannot lose it.
                yield task.tag, result
                continue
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
