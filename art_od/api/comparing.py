"""`compare`: whether a model got worse."""

import math
import os
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from art_od.core.settings import Weight, checked
from art_od.evaluation.checks import FEW_IMAGES
from art_od.evaluation.results.differences import Pairing
from art_od.evaluation.results.provenance import envelope, environment
from art_od.evaluation.results.store import open_store
from art_od.report.differences import as_markdown


@dataclass(frozen=True, kw_only=True)
class Comparison:
    differences: list[dict[str, Any]]
    """The worst first. Each is new minus old: in points of AP, or for a breaking point in percent of the old one."""
    notes: list[str]
    fail_if_worse: float | None

    @property
    def failed(self) -> list[dict[str, Any]]:
        """The differences that are real, and worse by more than `fail_if_worse`."""
        return [each for each in self.differences if each["fails"]]

    def to_dict(self) -> dict[str, Any]:
        return envelope("comparison", environment("cpu"), {"passed": not self.failed, **asdict(self)})

    def to_markdown(self) -> str:
        return as_markdown(self.differences, self.notes, self.fail_if_worse)


def compare(
    old: str | os.PathLike[str], new: str | os.PathLike[str], *, fail_if_worse: float | None = None
) -> Comparison:
    """Pair two run folders image by image: victims by their labels, and rows by attack, threat and budget.

    The result has `differences`, `notes`, `failed`, `to_dict()` and `to_markdown()`. Runs that cannot be compared
    raise `UsageError`, which says why.
    """
    allowed = None if fail_if_worse is None else checked("--fail-if-worse", fail_if_worse, Weight)
    is_same = Path(old).resolve() == Path(new).resolve()
    with open_store(Path(old)) as before, nullcontext(before) if is_same else open_store(Path(new)) as after:
        pairing = Pairing(before, after)
    differences = [
        {**each, "fails": allowed is not None and each["real"] and each["difference"] < -allowed}
        for each in pairing.differences()
    ]
    differences.sort(key=lambda each: (not each["fails"], not each["real"], each["difference"]))
    return Comparison(
        differences=differences, notes=pairing.notes + _too_few(differences, allowed), fail_if_worse=allowed
    )


def _too_few(differences: list[dict[str, Any]], allowed: float | None) -> list[str]:
    """An interval narrows with the root of the number of images."""
    notes = []
    for subject, unit, is_ratio in (("AP", "points", False), ("breaking point", "%", True)):
        own = [each for each in differences if (each["figure"] == "breaking_point") == is_ratio]
        margin, images = max(
            ((each["difference"] - each["interval"][0], each["images"]) for each in own), default=(0, 0)
        )
        if allowed and margin > allowed:
            needed = math.ceil(images * (margin / allowed) ** 2)
            notes.append(
                f"There are too few images to see a change of {allowed:g} {unit} in every {subject}: with {images}, "
                f"one of {margin:.1f} can pass as chance. That would take about {needed:,}."
            )
    fewest = min(each["images"] for each in differences)
    return notes or [f"{fewest} images are too few for steady intervals; use {FEW_IMAGES} or more."] * (
        fewest < FEW_IMAGES
    )
