"""Choosing the images to train and to test on, and training."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from art_od.core.errors import UsageError
from art_od.datasets.base import Dataset
from art_od.defences.hardening.recipe import Recipe
from art_od.registry.trained import save_tuned
from art_od.run.class_tables import class_table
from art_od.run.guesses import corrected
from art_od.run.options import RunOptions
from art_od.run.selection import Selection
from art_od.run.trials import Named
from art_od.run.workers.models import load_for_protocol

_ONE_HELD_OUT_IN = 5
_MOST_HELD_OUT = 50


class Split(NamedTuple):
    training: Dataset
    test: Dataset | None


def held_out(data: Dataset, test_data: Dataset | None, count: int | None) -> Split:
    """The images to train on, and `count` others to test on: the first of `test_data`, or else the last of `data`."""
    if count == 0:
        return Split(data, None)
    if test_data is not None:
        test = test_data.select(range(min(len(test_data), count or _MOST_HELD_OUT)))
        Selection(test, can_skip=False).check_disjoint(Selection(data, can_skip=False), "--data")
        return Split(data, test)
    if count is None:
        count = min(_MOST_HELD_OUT, len(data) // _ONE_HELD_OUT_IN)
    if count >= len(data):
        raise UsageError(f"--test-images {count} would leave none of the {len(data)} images to train on")
    rest = len(data) - count
    return Split(data.select(range(rest)), data.select(range(rest, len(data))) if count else None)


def check_testable(victim_spec: str, test: Dataset, classes: Sequence[str] | None) -> None:
    """Raise now for what would stop the test after hours of training."""
    Selection(test, can_skip=False)
    names = load_for_protocol(Named.of(victim_spec), test.class_names, "cpu").class_names
    if max(class_table(names, test, RunOptions(classes=classes)).labels) < 0:
        raise UsageError(
            f"{Named.of(victim_spec).label} has none of the classes to test; give it its class names with classes="
        )


def harden_into(path: Path, victim_spec: str, data: Dataset, recipe: Recipe, device: str) -> None:
    """Write a checkpoint. Until it is whole, the state of the training lies beside it."""
    state = path.with_name(f"{path.stem}.training.safetensors")
    detector, options = corrected(load_for_protocol(Named.of(victim_spec), data.class_names, device), data)
    save_tuned(recipe.hardened(detector, data, state), path, base=victim_spec + options)
    state.unlink()
