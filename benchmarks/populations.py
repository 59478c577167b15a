"""The populations that `make_populations.py` stored, and worse models made from their detections."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from art_od.core.detections import Detections
from art_od.metrics.outcomes import same_class_overlaps


@dataclass(frozen=True)
class Population:
    """One detector's detections in every image of a data set."""

    name: str
    truths: list[Detections]
    clean: list[Detections]
    attacked: dict[int, list[Detections]]
    """By rung of the breaking point's ladder."""
    corrupted: dict[str, list[Detections]]


def read_population(file: Path) -> Population:
    with np.load(file) as stored:
        tables = dict(stored)
    images = int(tables.pop("images"))
    truths = _per_image(tables.pop("truth"), images, "iscrowd")
    found = {name: _per_image(table, images, "scores") for name, table in tables.items()}
    clean = found.pop("clean")
    attacked = {int(name.removeprefix("rung ")): own for name, own in found.items() if name.startswith("rung ")}
    corrupted = {name: own for name, own in found.items() if not name.startswith("rung ")}
    return Population(file.stem, truths, clean, attacked, corrupted)


def _per_image(table: np.ndarray, images: int, last: str) -> list[Detections]:
    parts = np.split(table, np.searchsorted(table[:, 0], np.arange(1, images)))
    return [Detections.from_dict({"boxes": rows[:, 1:5], "labels": rows[:, 5], last: rows[:, 6]}) for rows in parts]


def without_objects(found: list[Detections], truths: list[Detections], share: float) -> list[Detections]:
    """A model that is blind to a share of the objects. A larger share hides the same objects and more."""
    random = np.random.default_rng(0)
    result = []
    for each, truth in zip(found, truths, strict=True):
        hidden = truth[torch.from_numpy(random.random(len(truth)) < share)]
        result.append(each[torch.from_numpy(same_class_overlaps(each, hidden).max(1, initial=0) < 0.3)])
    return result


def with_loose_boxes(found: list[Detections], spread: float) -> list[Detections]:
    """A model whose boxes are moved at random, by about `spread` times their size."""
    random = torch.Generator().manual_seed(0)
    result = []
    for each in found:
        shifts = spread * (each.boxes[:, 2:] - each.boxes[:, :2]) * torch.randn(len(each), 2, generator=random)
        result.append(replace(each, boxes=each.boxes + shifts.repeat(1, 2)))
    return result


def with_noisy_scores(found: list[Detections], spread: float) -> list[Detections]:
    """A model whose logits have noise of this standard deviation."""
    random = torch.Generator().manual_seed(0)
    noises = [spread * torch.randn(len(each), generator=random) for each in found]
    return [
        replace(each, scores=(each.scores.logit(1e-6) + noise).sigmoid())
        for each, noise in zip(found, noises, strict=True)
    ]


def mixed(found: list[Detections], other: list[Detections], share: float) -> list[Detections]:
    """A model that has the `other` detections in a share of the images."""
    is_other = np.random.default_rng(0).random(len(found)) < share
    return [second if chosen else first for first, second, chosen in zip(found, other, is_other, strict=True)]


def slightly_changed(found: list[Detections]) -> list[Detections]:
    """A copy of a model with small errors in every box and score, as quantising makes them."""
    return with_noisy_scores(with_loose_boxes(found, 0.01), 0.1)


def read_pairs(folder: Path) -> list[tuple[Population, Population]]:
    """Each population of a folder with the next one, to which it is compared."""
    populations = [read_population(file) for file in sorted(folder.glob("*.npz"))]
    return list(zip(populations, populations[1:] + populations[:1], strict=True))


def print_table(header: Sequence[str], rows: Mapping[str, Sequence[str]]) -> None:
    """In Markdown."""
    for cells in (header, ["---"] * len(header), *([name, *own] for name, own in rows.items())):
        print(f"| {' | '.join(cells)} |")
    print(flush=True)
