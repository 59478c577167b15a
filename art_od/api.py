"""Evaluating detectors: from the user's arguments to a run folder and its results."""

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from art_od.core.errors import UsageError, unknown_name
from art_od.datasets.base import Dataset
from art_od.datasets.folder import bundled
from art_od.estimators.detector import PRECISIONS
from art_od.evaluation.executors import LocalExecutor
from art_od.evaluation.planning import Planner
from art_od.evaluation.protocol import Protocol
from art_od.evaluation.results import collect, environment
from art_od.evaluation.runner import Runner
from art_od.evaluation.selection import Selection
from art_od.evaluation.store import RunStore, open_store, write_atomically
from art_od.evaluation.trials import Named, Setup, Trial, check_names, name_all
from art_od.registry.loading import load_dataset

DEFAULT_VICTIM = "hf:facebook/detr-resnet-50"
DEFAULT_ATTACK = "tog-untargeted"


@dataclass(frozen=True, kw_only=True)
class Result:
    """The content of `results.json`. Earlier rows of the same run folder are in it too."""

    rows: list[dict[str, Any]]
    worst_cases: list[dict[str, Any]]
    protocol: dict[str, Any]
    environment: dict[str, Any]
    out: Path | None
    failed: list[dict[str, Any]] = field(default_factory=list)
    """The rows of this call that have no scores; each has its `error`."""


def evaluate(
    victim: Any = DEFAULT_VICTIM,
    attacks: Any = DEFAULT_ATTACK,
    data: Any = None,
    *,
    protocol: Protocol | None = None,
    surrogates: Any = (),
    score_on: Any = (),
    defences: Any = (),
    train_data: Any = None,
    class_map: Mapping[str, str] | None = None,
    limit: int | None = None,
    skip_bad_images: bool = False,
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
    save_images: bool = False,
    out: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> Result:
    """Attack each victim with each attack under the protocol, and score the results.

    Detectors are specs or anything that `as_detector` takes. Attacks are specs, factories or built attacks, and
    defences are specs or ART preprocessors. Each of these may be one or a list. `data` is a `Dataset` or a path; by
    default, the photographs that scikit-image bundles. With `out`, results are stored there, and a second call resumes.
    """
    victims, surrogate_list, scorers = name_all(victim, surrogates, score_on)
    (attack_list,) = name_all(attacks)
    trials = [
        Trial(victim=each, attack=attack, protocol=protocol or Protocol(), surrogates=surrogate_list, score_on=scorers)
        for each in dict.fromkeys(victims)
        for attack in dict.fromkeys(attack_list)
    ]
    return run_trials(
        trials,
        first_images(as_dataset(data), limit),
        defences=name_all(defences)[0],
        train_data=None if train_data is None else as_dataset(train_data),
        class_map=class_map,
        skip_bad_images=skip_bad_images,
        seed=seed,
        device=device,
        precision=precision,
        save_images=save_images,
        out=out,
        progress=progress,
    )


def as_dataset(data: Any) -> Dataset:
    return bundled() if data is None else data if isinstance(data, Dataset) else load_dataset(data)


def first_images(dataset: Dataset, limit: int | None) -> Dataset:
    if limit is not None and limit < 1:
        raise UsageError(f"--limit must be at least 1, not {limit}")
    return dataset.select(range(len(dataset))[:limit])


def run_trials(
    trials: Sequence[Trial],
    dataset: Dataset,
    *,
    defences: tuple[Named, ...] = (),
    train_data: Dataset | None = None,
    class_map: Mapping[str, str] | None = None,
    skip_bad_images: bool = False,
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
    save_images: bool = False,
    out: str | os.PathLike[str] | None = None,
    progress: bool = False,
    documents: Mapping[str, Any] | None = None,
) -> Result:
    """Run `trials` and write the run folder. `documents` go into its store, for the report to use."""
    check_names(trials)
    if precision not in PRECISIONS:
        raise unknown_name("precision", precision, PRECISIONS)
    if seed < 0:
        raise UsageError(f"--seed must not be negative, and is {seed}")
    if save_images and out is None:
        raise UsageError("save_images needs out, the folder to save them in")
    selection = Selection(dataset, skip_bad_images=skip_bad_images)
    training = None if train_data is None else Selection(train_data)
    if training is not None:
        selection.check_disjoint(training)
    setup = Setup(
        class_names=dataset.class_names,
        class_map=dict(class_map or {}),
        defences=defences,
        train_data=train_data,
        seed=seed,
        device=str(device),
        precision=precision,
    )
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()) if out is None else out)
        executor = stack.enter_context(closing(LocalExecutor(setup)))
        bars = stack.enter_context(_progress_bars(shown=progress))
        planner, waiting = Planner(setup, selection, training, executor), bars.add_task("loading", total=None)
        plans = planner.plan(trials)
        bars.remove_task(waiting)

        store = stack.enter_context(open_store(folder, create=True))
        used_device = planner.detectors[trials[0].victim.label].device
        about = {"protocol": asdict(trials[0].protocol), "environment": environment(used_device), **(documents or {})}
        with store.transaction():
            for key, body in about.items():
                store.put_document(key, body)
        slots = Runner(planner, selection, executor, store, bars).run(plans, save_images=save_images)
        bars.add_task("scoring", total=None)
        results = collect(store) if out is None else write_results(store)
    return Result(
        **{key: results[key] for key in ("rows", "worst_cases", "protocol", "environment")},
        out=None if out is None else folder,
        failed=[row for row in results["rows"] if row["id"] in slots and row["status"] != "ok"],
    )


def write_results(store: RunStore) -> dict[str, Any]:
    results = collect(store)
    write_atomically(store.folder / "results.json", json.dumps(results, indent=1, allow_nan=False).encode())
    return results


def _progress_bars(*, shown: bool) -> Progress:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    console = Console(stderr=True)
    return Progress(*columns, console=console, transient=True, disable=not (shown and console.is_terminal))
