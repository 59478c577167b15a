"""Progress bars on a terminal's standard error. Work that starts inside other work joins its display."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

T = TypeVar("T")

_display: ContextVar[Progress | None] = ContextVar("display", default=None)


@contextmanager
def progress_bars(*, shown: bool = True) -> Iterator[Progress]:
    if (current := _display.get()) is not None:
        yield current
        return
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    console = Console(stderr=True)
    console.quiet = not (shown and console.is_terminal)  # Older Rich prints an empty line even for a disabled bar.
    # By default Rich forgets its speed after 30 seconds, which is less than one image can take.
    with Progress(*columns, console=console, transient=True, disable=console.quiet, speed_estimate_period=7200) as bars:
        _display.set(bars)
        try:
            yield bars
        finally:
            _display.set(None)


def tracked(items: Iterable[T], title: str, total: int, *, done: int = 0) -> Iterator[T]:
    with progress_bars() as bars:
        bar = bars.add_task(title, total=total, completed=done)
        try:
            for item in items:
                yield item
                bars.advance(bar)
        finally:
            bars.remove_task(bar)
