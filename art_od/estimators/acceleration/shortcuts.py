"""Whether the accelerated path may take shortcuts that are right only for a first derivative in the image."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

shortcuts_allowed = ContextVar("shortcuts_allowed", default=False)


@contextmanager
def allowing_shortcuts(allowed: bool = True) -> Iterator[None]:
    """Inside, the gradients in a network's inner maps may be overwritten, or never reach autograd."""
    before = shortcuts_allowed.set(allowed)
    try:
        yield
    finally:
        shortcuts_allowed.reset(before)
