"""Steering glibc's allocator, whose defaults suit neither large activations nor images of many sizes."""

import ctypes
import platform

_LIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def keep_freed_memory() -> None:
    """By default each large block goes back to the system when freed, and every step pays to fault it in again."""
    if _LIBC is not None:
        _LIBC.mallopt(_M_MMAP_MAX, 0)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def release_freed_memory() -> None:
    """Blocks of ever new sizes leave holes, which would add up over a long run."""
    if _LIBC is not None:
        _LIBC.malloc_trim(0)
