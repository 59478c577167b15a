"""From a list of trials to a run folder and its results."""

import math
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import torch

from art_od.api.reporting import write_derived
from art_od.core.batching import LARGE
from art_od.core.errors import FAULTS, UsageError, import_extra, unknown_name
from art_od.core.progress import progress_bars
from art_od.core.settings import Count, Seed, Share, checked
from art_od.datasets.base import Dataset
from art_od.datasets.spellings import merged
from art_od.estimators.acceleration.memory import keeping_freed_memory
from art_od.estimators.detector import PRECISIONS
from art_od.evaluation.execution.cluster import ray_session
from art_od.evaluation.execution.executors import Executor, LocalExecutor
from art_od.evaluation.execution.faults import FaultLog
from art_od.evaluation.execution.ray_executor import RayExecutor
from art_od.evaluation.execution.runner import Runner
from art_od.evaluation.execution.worker import Worker
from art_od.evaluation.planning.models import pinned
from art_od.evaluation.planning.planner import Planner
from art_od.evaluation.planning.selection import Selection
from art_od.evaluation.planning.trials import Named, Setup, Trial, check_names
from art_od.evaluation.results.combining import collect
from art_od.evaluation.results.store import FILE_NAME, RunStore, open_store
from art_od.report.runs import STUDIES

_BY_NAME = ("per_class", "class_support", "relative_robustness", "tracks")  # By class, detector or track.


@dataclass(frozen=True, kw_only=True)
class Result:
    """The content of `results.json`. Earlier rows of the same run folder are in it too.

    Args:
        rows: One for each victim, attack and budget.
        worst_cases: One for each setting.
        protocol: The terms that all rows share; the others are `None`.
        environment: Versions and hardware.
        out: The run folder.
        requested: The rows that this call asked for.
        breaking_points: One for each finished search, the sturdiest detector first.
        corruptions: The mean performance under corruption, for each detector.
        scorecards: An audit's figures, for each detector.
        remedies: What a study of remedies found, one for each remedy and attack.

    Example:
        result = evaluate(victim, "auto", data)
        drop = result.requested[0]["ap50_drop"]
    """

    rows: list[dict[str, Any]]
    worst_cases: list[dict[str, Any]]
    protocol: dict[str, Any]
    environment: dict[str, Any]
    out: Path | None
    requested: list[dict[str, Any]]
    breaking_points: list[dict[str, Any]] = field(default_factory=list)
    corruptions: list[dict[str, Any]] = field(default_factory=list)
    scorecards: list[dict[str, Any]] = field(default_factory=list)
    remedies: list[dict[str, Any]] = field(default_factory=list)

    @property
    def failed(self) -> list[dict[str, Any]]:
        """The requested rows that have no scores; each has its `error`."""
        return [row for row in self.requested if row["status"] != "ok"]

    def to_dataframe(self) -> Any:
        """`rows` as a pandas table, with nested figures in columns such as `clean_ap50`."""
        rows = [{key: value for key, value in row.items() if key not in _BY_NAME} for row in self.rows]
        return import_extra("pandas", extra="pandas").json_normalize(rows, sep="_")


@torch.inference_mode(False)
def run_trials(
    trials: Sequence[Trial],
    dataset: Dataset,
    *,
    defences: tuple[Named, ...] = (),
    train_data: Dataset | None = None,
    class_map: Mapping[str, str] | None = None,
    classes: str | Sequence[str] | None = None,
    confidence: float | None = None,
    skip_bad_images: bool = False,
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
    acceleration: bool = True,
    batch_size: int | None = None,
    workers: int | None = None,
    ray_address: str | None = None,
    save_images: bool = False,
    out: str | os.PathLike[str] | None = None,
    progress: bool = False,
    debug: bool = False,
    study: dict[str, Any] | None = None,
    with_report: bool = True,
    follow_up: Callable[[RunStore, list[str]], Sequence[Trial]] = lambda store, slots: (),
) -> Result:
    """Run `trials` and write the run folder. A `study` gets its `rows`, and goes into the store for the tables.

    `follow_up` gets the slots of the rows so far, and names further trials of the same detectors and attacks.
    """
    check_names(trials)
    if precision not in PRECISIONS:
        raise unknown_name("precision", precision, PRECISIONS)
    if seed < 0:
        raise UsageError(f"--seed must not be negative, and is {seed}")
    checked("seed", int(seed), Seed)
    if workers is not None and workers < 1:
        raise UsageError(f"--workers must be at least 1, not {workers}")
    if save_images and out is None:
        raise UsageError("save_images needs out, the folder to save them in")
    if len(caps := {trial.protocol.max_detections for trial in trials}) > 1:
        raise UsageError("the protocols of one run must have the same max_detections")
    scorers = {each for trial in trials for each in (trial.victim, *trial.score_on)}
    if dataset.spellings:  # Rare, so that loading a detector once more costs little on the whole.
        dataset = merged(dataset, *map(_class_names, scorers))
    selection = Selection(dataset, skip_bad_images=skip_bad_images, up_to_cuts=out is not None)
    training = None if train_data is None else Selection(train_data)
    if training is not None:
        selection.check_disjoint(training)
    setup = Setup(
        class_names=dataset.class_names,
        max_detections=caps.pop(),
        class_map=dict(class_map or {}),
        classes=_class_list(classes),
        confidence=None if confidence is None else checked("--confidence", confidence, Share),
        defences=defences,
        scorers=frozenset(each.label for each in scorers),
        train_data=train_data,
        seed=seed,
        device=str(device),
        precision=precision,
        acceleration=acceleration,
        batch_size=None if batch_size is None else checked("--batch-size", batch_size, Count),
    )
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()) if out is None else out)
        if max(math.prod(image.size) for image in selection.images) <= LARGE:  # Copies of those would leave holes.
            stack.enter_context(keeping_freed_memory())
        executor = stack.enter_context(_executor(setup, trials, workers, ray_address))
        bars = stack.enter_context(progress_bars(shown=progress))
        # A new folder is made only once the plan stands, so that a mistake leaves nothing behind.
        earlier = stack.enter_context(open_store(folder)) if (folder / FILE_NAME).is_file() else None
        planner, waiting = Planner(setup, selection, training, executor, earlier), bars.add_task("loading", total=None)
        plans = planner.plan(trials)
        bars.remove_task(waiting)

        store = earlier or stack.enter_context(open_store(folder, create=True))
        faults = FaultLog(folder, on_screen=debug)
        runner = Runner(planner, plans, selection, executor, store, bars, faults)
        with store.transaction():
            slots = runner.register()
            store.put_document("environment", {**executor.call(Worker.describe_machine), "workers": executor.workers})
            if study is not None:
                study.update(rows=slots, unsuited=planner.unsuited)
                store.put_document(STUDIES, {**(store.document(STUDIES) or {}), study["title"]: study})
        runner.run(save_images=save_images)
        while trials := follow_up(store, slots):
            runner = Runner(planner, planner.plan(trials), selection, executor, store, bars, faults)
            with store.transaction():
                slots += runner.register()
            runner.run(save_images=save_images)
        bars.add_task("scoring", total=None)
        results = write_derived(store).results if out is not None and with_report else collect(store)
    if selection.cuts:
        kept = f"the results of the sound frames are kept in {folder}, and --skip-bad-images accepts them"
        raise UsageError(f"{selection.cuts[0]}; {kept}")
    return result_of(results, slots, None if out is None else folder)


def result_of(results: dict[str, Any], slots: Sequence[str], folder: Path | None) -> Result:
    """From the content of `results.json`, and the slots of the rows that were asked for."""
    by_slot, keys = {row["id"]: row for row in results["rows"]}, {each.name for each in fields(Result)} & results.keys()
    return Result(**{key: results[key] for key in keys}, out=folder, requested=[by_slot[slot] for slot in slots])


def _class_names(named: Named) -> Sequence[str]:
    try:
        return pinned(named, (), "cpu").class_names
    except FAULTS:  # The planner will meet the fault too, and report it.
        return ()


def _class_list(classes: str | Sequence[str] | None) -> tuple[str, ...]:
    names = tuple(filter(None, map(str.strip, classes.split(",") if isinstance(classes, str) else classes or ())))
    if classes is not None and not names:
        raise UsageError("--classes takes names such as person,car; leave it out for all")
    return names


@contextmanager
def _executor(setup: Setup, trials: Sequence[Trial], workers: int | None, address: str | None) -> Iterator[Executor]:
    if address is None and workers in (None, 1):
        with closing(LocalExecutor(setup)) as local:
            yield local
    else:
        with (
            ray_session(address) as (ray, is_joined),
            closing(RayExecutor(ray, setup, trials, workers, joined=is_joined)) as remote,
        ):
            yield remote
