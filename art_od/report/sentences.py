"""A page's conclusion, and the phrases that conclusions share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from art_od.core.grouping import distinct
from art_od.report.cells import Ends, between, shown

ADVICE = "What to do next"
_MOST_NAMED = 4


@dataclass
class Conclusion:
    """Plain sentences, made from the figures. In the `advice`, backticks enclose a command."""

    found: list[str] = field(default_factory=list)
    sure: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)

    def __add__(self, other: "Conclusion") -> "Conclusion":
        return Conclusion(
            self.found + other.found, self.sure + other.sure, self.doubts + other.doubts, self.advice + other.advice
        )

    def paragraphs(self) -> dict[str, str]:
        """By their headings."""
        sentences = {
            "What was found": self.found,
            "How sure it is": self.sure,
            "What to doubt": self.doubts,
            ADVICE: self.advice,
        }
        return {heading: shown(" ".join(distinct(own))) for heading, own in sentences.items() if own}


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(names: Iterable[str], most: int = _MOST_NAMED) -> str:
    """The first few, as in a sentence. Where names hold commas themselves, semicolons set them apart."""
    names = distinct(names)
    if len(names) > most + 1:
        names = [*names[:most], f"{len(names) - most} more"]
    separator = "; " if any("," in name for name in names) else ", "
    return " and ".join(filter(None, [separator.join(names[:-1]), *names[-1:]]))


def percent(value: float) -> str:
    return f"{shown(float(value))} %"


def spread(figures: Sequence[tuple[str, float]]) -> str:
    """One percentage, or the lowest and the highest with their names."""
    lowest, low = min(figures, key=lambda each: each[1])
    highest, high = max(figures, key=lambda each: each[1])
    if percent(low) == percent(high):
        return percent(low)
    return f"between {percent(low)} ({lowest}) and {percent(high)} ({highest})"


def how_sure(subject: str, ends: Ends, form: Callable[[Any], str] = shown, unit: str = " %") -> list[str]:
    if not ends:
        return []
    if all(end is None for end in ends):
        return [f"The 95 % interval of {subject} reaches beyond what was measured on both sides."]
    return [f"The 95 % interval of {subject} is {between(ends, form)}{unit}."]


def short_names(labels: Iterable[str]) -> dict[str, str]:
    """Each label without its folders, where that keeps them apart."""
    short = {}
    for label in labels:
        head, comma, options = label.partition(",")
        short[label] = head.replace("\\", "/").rstrip("/").rpartition("/")[2] + comma + options
    return {label: name if list(short.values()).count(name) == 1 else label for label, name in short.items()}


def labelled(title: str, labels: Iterable[str | None]) -> str:
    """A table's title, which says so if any of its references are model-labelled."""
    return f"{title} (model-labelled references)" if "model-labelled" in labels else title
