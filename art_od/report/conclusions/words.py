"""Phrases that the conclusions share."""

from collections.abc import Callable, Sequence
from typing import Any

from art_od.report.cells import Ends, between, shown

_MOST_NAMED = 4


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Sequence[str]) -> str:
    """Names hold commas themselves, so those that do are set apart by semicolons."""
    names = list(dict.fromkeys(names))
    if len(names) > _MOST_NAMED + 1:
        names = [*names[:_MOST_NAMED], f"{len(names) - _MOST_NAMED} more"]
    separator = "; " if any("," in name for name in names) else ", "
    return " and ".join(filter(None, [separator.join(names[:-1]), *names[-1:]]))


def percent(value: float) -> str:
    return f"{shown(float(value))} %"


def spread(figures: Sequence[tuple[str, float]]) -> str:
    """One figure, or the lowest and the highest with their names."""
    (lowest, low), (highest, high) = (pick(figures, key=lambda each: each[1]) for pick in (min, max))
    if percent(low) == percent(high):
        return percent(low)
    return f"between {percent(low)} ({lowest}) and {percent(high)} ({highest})"


def how_sure(subject: str, ends: Ends, form: Callable[[Any], str] = shown, unit: str = " %") -> list[str]:
    if not ends:
        return []
    if None not in ends and form(ends[0]) == form(ends[1]):
        return [f"The 95 % interval of {subject} has no width: every draw of the images gives the same."]
    return [f"The 95 % interval of {subject} is {between(ends, form)}{unit}."]
