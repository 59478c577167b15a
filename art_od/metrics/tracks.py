"""How objects are missed over time. A tracker bridges a short gap, and not a long one."""

from collections.abc import Sequence
from dataclasses import dataclass

from art_od.metrics.outcomes import percentage


@dataclass(frozen=True)
class Misses:
    frames: int
    share: float | None
    runs: list[list[int]]
    """The places of each run of missed frames."""

    @property
    def longest_run(self) -> int:
        return max(map(len, self.runs), default=0)


def misses(seen: Sequence[tuple[int, bool]]) -> Misses:
    """`seen` has each place in the clip at which the object is present, in order, and whether it was found there.

    A run ends where the object is found or absent.
    """
    missed = [place for place, is_found in seen if not is_found]
    runs: list[list[int]] = []
    for place in missed:
        if runs and runs[-1][-1] == place - 1:
            runs[-1].append(place)
        else:
            runs.append([place])
    return Misses(len(seen), percentage(len(missed), len(seen)), runs)
