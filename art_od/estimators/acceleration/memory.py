"""Steering glibc's allocator, whose defaults suit neither large activations nor images of many sizes."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from art_od.core.scopes import shared_scope

_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = 1, -1, -3, -4
_KEEPING = {_M_MXFAST: 0, _M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: 2**31 - 1}
# Settings cannot be read back. These are glibc's own, with its two thresholds where large blocks drive them anyway.
_USUAL = {_M_MXFAST: 128, _M_MMAP_MAX: 65536, _M_MMAP_THRESHOLD: 2**25, _M_TRIM_THRESHOLD: 2**26}
_SLACK = 1.1
_STATUS = Path("/proc/self/statm")


class _Heap:
    def __init__(self) -> None:
        self._libc: ctypes.CDLL | None = None
        self._needed: int | None = 0

    @contextmanager
    def keeping_freed(self) -> Iterator[None]:
        """By default each large block goes back to the system when freed, and each step pays to fault it in again."""
        if platform.libc_ver()[0] != "glibc" or not _STATUS.exists() or _is_set_by_user():
            yield
            return
        self._libc = libc = ctypes.CDLL(None)
        self._needed = 0
        for setting in _KEEPING.items():
            libc.mallopt(*setting)
        try:
            yield
        finally:
            self._libc = None
            for setting in _USUAL.items():
                libc.mallopt(*setting)
            libc.malloc_trim(0)

    def limit_freed(self) -> None:
        """Call before each pass. Kept blocks leave holes, which are given back once they outgrow what a pass needs."""
        if (libc := self._libc) is None:
            return
        resident = int(_STATUS.read_bytes().split()[1])
        if self._needed is None:
            self._needed = resident
        elif resident > _SLACK * self._needed:
            libc.malloc_trim(0)
            self._needed = None


def _is_set_by_user() -> bool:
    named = any(name.startswith(("MALLOC_MMAP_", "MALLOC_TRIM_")) for name in os.environ)
    return named or "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "")


heap = _Heap()
keeping_freed_memory = shared_scope(heap.keeping_freed)
