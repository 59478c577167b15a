"""Hardening a detector into a file, and measuring what that changed."""

from pathlib import Path
from typing import Any

from art_od.api.breaking import breaking_point
from art_od.api.running import Result
from art_od.core.errors import UsageError
from art_od.datasets.base import Dataset
from art_od.defences.hardening.recipe import Recipe
from art_od.estimators.detector import Detector
from art_od.evaluation.planning.models import pinned
from art_od.evaluation.planning.selection import Selection
from art_od.evaluation.planning.trials import Named
from art_od.registry.trained import load_tuned, save_tuned

_HELD_OUT_SHARE, _MOST_HELD_OUT = 5, 50  # One image in five.


def held_out(data: Dataset, test_data: Dataset | None, count: int | None) -> tuple[Dataset, Dataset | None]:
    """The images to train on, and others to test on: `test_data`, or else the last of `data`."""
    if test_data is not None:
        test_data = test_data.select(range(min(len(test_data), _MOST_HELD_OUT if count is None else count)))
        if len(test_data):
            Selection(test_data).check_disjoint(Selection(data), "--data")
        return data, test_data if len(test_data) else None
    count = min(_MOST_HELD_OUT, len(data) // _HELD_OUT_SHARE) if count is None else count
    if count >= len(data):
        raise UsageError(f"--test-images {count} would leave none of the {len(data)} images to train on")
    rest = len(data) - count
    return data.select(range(rest)), data.select(range(rest, len(data))) if count else None


def harden_into(path: Path, victim: str, data: Dataset, recipe: Recipe, device: str) -> None:
    """Write a checkpoint. Until it is whole, the state of the training lies beside it."""
    state = path.with_name(f"{path.stem}.training.safetensors")
    save_tuned(recipe.hardened(pinned(Named.of(victim), data.class_names, device), data, state), path, base=victim)
    state.unlink()


def before_and_after(path: Path, victim: str, data: Dataset, **settings: Any) -> Result:
    """The breaking points of a checkpoint and of the detector that it came from, which is trusted as it just ran."""
    hardened: Detector = load_tuned(str(path), trust=True).with_changes(name=f"tuned:{path}")
    return breaking_point([victim, hardened], data, **settings)
