"""Steering glibc's allocator, whose defaults suit neither large activations nor images of many sizes."""

import ctypes
import platform
from pathlib import Path

_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_MAX = 1, -1, -4
_SLACK = 1.1
_STATUS = Path("/proc/self/statm")


class _Heap:
    def __init__(self) -> None:
        self._libc: ctypes.CDLL | None = None
        self._needed: int | None = 0

    def keep_freed(self) -> None:
        """By default each large block goes back to the system when freed, and each step pays to fault it in again."""
        if self._libc is None and platform.libc_ver()[0] == "glibc" and _STATUS.exists():
            self._libc = ctypes.CDLL(None)
            for setting, value in ((_M_MXFAST, 0), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, 2**31 - 1)):
                self._libc.mallopt(setting, value)

    def limit_freed(self) -> None:
        """Call before each pass. Kept blocks leave holes, which are given back once they outgrow what a pass needs."""
        if self._libc is None:
            return
        resident = int(_STATUS.read_bytes().split()[1])
        if self._needed is None:
            self._needed = resident
        elif resident > _SLACK * self._needed:
            self._libc.malloc_trim(0)
            self._needed = None


heap = _Heap()
