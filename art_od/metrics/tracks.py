"""How objects are missed over time. A tracker bridges a short gap, and not a long one."""

from collections.abc import Iterable
from dataclasses import dataclass

from art_od.metrics.outcomes import percentage


@dataclass(frozen=True)
class Misses:
    frames: int
    share: float | None
    longest_run: int


def misses(seen: Iterable[tuple[int, bool]]) -> Misses:
    """`seen` has each place in the clip at which the object is present, in order, and whether it was found there.

    A run ends where the object is found or absent.
    """
    frames = missed = longest = run = 0
    last = None
    for place, is_found in seen:
        run = 0 if is_found else run + 1 if place - 1 == last else 1
        frames, missed, longest, last = frames + 1, missed + (not is_found), max(longest, run), place
    return Misses(frames, percentage(missed, frames), longest)
