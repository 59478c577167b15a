"""Changes to the whole process that must last only while art-od works."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any


def shared_scope(change: Callable[[], AbstractContextManager[Any]]) -> Callable[[], Any]:
    """A context manager and decorator that enters `change` for its first user, and leaves it after the last."""
    lock, entered, users = threading.Lock(), ExitStack(), 0

    @contextmanager
    def scope() -> Iterator[None]:
        nonlocal users
        with lock:
            if not users:
                entered.enter_context(change())
            users += 1
        try:
            yield
        finally:
            with lock:
                users -= 1
                if not users:
                    entered.close()

    return scope
