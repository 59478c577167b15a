"""Sorting things into groups."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


def grouped(items: Iterable[T], key: Callable[[T], object]) -> list[list[T]]:
    """The items that share a key, in the order in which they first appear. A key may hold lists."""
    groups = defaultdict(list)
    for item in items:
        groups[repr(key(item))].append(item)
    return list(groups.values())


def varies(items: Iterable[T], key: Callable[[T], object]) -> bool:
    """Whether the items differ in `key`."""
    return len(grouped(items, key)) > 1


def distinct(items: Iterable[T]) -> list[T]:
    """Each item once, in order."""
    return list(dict.fromkeys(items))
