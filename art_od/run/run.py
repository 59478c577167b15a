"""`Run`: the one object through which every command measures."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from operator import methodcaller
from pathlib import Path
from typing import TypeVar

import torch

from art_od.core.batching import LARGE
from art_od.core.detections import Detections
from art_od.core.errors import FAULTS, UsageError, WorkFailed, unknown_name
from art_od.core.files import Scratch
from art_od.core.identity import digest
from art_od.core.progress import progress_bars
from art_od.datasets.base import Dataset
from art_od.datasets.spellings import merged
from art_od.estimators.acceleration.memory import keeping_freed_memory
from art_od.results.conditions import LOOKS, save_tags
from art_od.results.protocol import Protocol
from art_od.results.provenance import Environment
from art_od.results.row import Row, read_rows
from art_od.results.store import CLEAN, FolderKind, RunStore, check_not_an_evaluation, is_run_folder, open_store
from art_od.run.conditions import DataTags, look_at
from art_od.run.feeding import Feeder
from art_od.run.gallery import chosen_picture, keep_chosen
from art_od.run.guesses import Guesses
from art_od.run.inputs import Data, WorkKeywords, as_dataset, check_limit
from art_od.run.keys import Keys
from art_od.run.observer import Observer
from art_od.run.options import RunOptions
from art_od.run.planner import Plan, Planner, Unsuited
from art_od.run.probes import Probe, Subject
from art_od.run.runner import Runner
from art_od.run.selection import SelectedImage, Selection
from art_od.run.trials import Named, Trial, check_detectors, check_trials, name_all
from art_od.run.workers.cluster import ray_session
from art_od.run.workers.executors import Executor, LocalExecutor
from art_od.run.workers.models import load_for_protocol
from art_od.run.workers.profiles import Setup
from art_od.run.workers.ray_executor import RayExecutor
from art_od.run.workers.worker import Worker

T = TypeVar("T")


@dataclass(frozen=True)
class Work:
    """Trials that have been checked, and whose rows are in the store."""

    plans: list[Plan]
    row_ids: list[str]
    unsuited: list[Unsuited]


class Run:
    """The options, data, workers and store of one run folder. Open one with `open_run`.

    Each of its parts starts on first use, so that a mistake is found early and leaves no folder behind.
    """

    def __init__(
        self,
        stack: ExitStack,
        data: Data,
        detectors: Sequence[Named],
        options: RunOptions,
        kind: FolderKind,
        prompts: Sequence[str] | None,
    ) -> None:
        if kind is not FolderKind.EVALUATION and options.out is not None:
            check_not_an_evaluation(options.out)
        self.options = options
        check_limit(options.limit)
        self._all_data = as_dataset(data)
        self.train_data = None if options.train_data is None else as_dataset(options.train_data)
        self.protocol = Protocol(max_detections=options.max_detections)
        """The standard one, with this run's cap on detections."""
        self.requested: dict[str, None] = {}
        """The ids of the rows that it has been asked for, in order."""
        check_detectors(detectors)
        if self._all_data.spellings:  # Rare, so that loading a detector once more costs little on the whole.
            self._all_data = merged(self._all_data, *map(_class_names, detectors))
        self.dataset = as_dataset(self._all_data, options.limit)
        self.tags = DataTags(self._all_data, options.tags)
        (self._defences,) = name_all(options.defences)
        self._stack = stack
        self.kind = kind
        self._prompts = self.dataset.class_names if prompts is None else tuple(prompts)
        self._further_images: list[SelectedImage] = []
        self._named = [*detectors, *self._defences]
        self.scratch = Scratch() if options.out is None else None
        self.folder = self.scratch.path if self.scratch else Path(options.out or "")
        self.progress = stack.enter_context(progress_bars(shown=options.progress))

    def rows(self, trials: Sequence[Trial]) -> list[Row]:
        """The rows of `trials`, behind the run's defences. Only what the store lacks is measured."""
        return self.measure(self.plan(trials))

    def plan(self, trials: Sequence[Trial]) -> Work:
        """The first half of `rows`. It raises for a user's mistake."""
        plans = self.check(trials)
        row_ids = self._runner.register(plans)
        self.requested |= dict.fromkeys(row_ids)
        return Work(plans, row_ids, self._planner.unsuited)

    def check(self, trials: Sequence[Trial]) -> list[Plan]:
        """Raise for a user's mistake in `trials`, and store nothing."""
        check_trials(trials)
        self._named += [each for trial in trials for each in (trial.attack, *trial.surrogates)]
        with self.waiting("loading"):
            return self._planner.plan([trial.behind(self._defences) for trial in trials])

    def part(self, keys: Collection[str], classes: Sequence[str] = (), *, is_sample: bool = False) -> Run:
        """A run of only the images with these keys, and of only these classes, in the same store and workers."""
        is_whole = len(keys) == len(self.selection.images)
        if is_whole and not classes:
            return self
        part = copy.copy(self)
        part.options = replace(self.options, classes=classes or None)
        for name in ("store", "training", "_executor", "_guesses", "_keys", "_feeder"):
            vars(part)[name] = getattr(self, name)
        for name in ("_planner", "_runner"):
            vars(part).pop(name, None)
        part.selection = self.selection if is_whole else self.selection.part(keys, is_sample=is_sample)
        return part

    @contextmanager
    def until(self, deadline: float) -> Iterator[None]:
        """Inside, work raises `OutOfTime` once `time.monotonic` has passed `deadline`. What is done stays stored."""
        self._feeder.deadline = deadline
        try:
            yield
        finally:
            self._feeder.deadline = math.inf

    def measure(self, work: Work) -> list[Row]:
        """The second half of `rows`."""
        self._runner.run(work.plans)
        return read_rows(self.store, work.row_ids)

    def rehearse(self, trial: Trial, images: list[SelectedImage]) -> list[Detections] | None:
        """What is found in a few attacked images, in the data's labels, without making a row. `None` if that fails."""
        (plan,) = self.check([trial])
        scorer = self._planner.scorer(plan.trial.victim)
        key = digest("rehearsal", plan.attack_key, scorer.identity.key)
        done = self.store.observed(key)
        for image in (each for each in images if each.key not in done):
            self._feeder.check_time()
            reference = self._planner.reference(plan, image, self.store)
            call = methodcaller("repeat", plan.attack_key, plan.trial, self.selection.sample(image), reference)
            try:
                with self.waiting(f"checking with {trial.attack.label}"):
                    _, found = self._executor.call(call)
            except WorkFailed:
                return None
            with self.store.transaction():
                self.store.put_observation(key, image.key, found)
        table = torch.tensor(scorer.classes.labels)
        return [self.store.observation(key, image.key, Detections).relabelled(table) for image in images]

    def keep_pictures(self, keys: Collection[str], trial: Trial | None = None) -> None:
        """Store small pictures of these images for a report: clean, and also as `trial` has changed them.

        An attacked image is made again from its seed. One that fails to is left out.
        """
        images = [image for image in self.selection.images if image.key in keys]
        for image in images:
            if not chosen_picture(self.store, CLEAN, image.key):
                keep_chosen(self.store, CLEAN, image.key, self.selection.sample(image).image)
        for plan in self.check([trial]) if trial and images else ():
            for image in (each for each in images if not chosen_picture(self.store, plan.attack_key, each.key)):
                samples = [self.selection.sample(image)]
                references = [self._planner.reference(plan, image, self.store)]
                with suppress(WorkFailed), self.waiting("making pictures"):
                    call = methodcaller("attack", plan.attack_key, plan.trial, samples, references)
                    keep_chosen(self.store, plan.attack_key, image.key, self._executor.call(call)[0].image)

    def look_at_pictures(self) -> None:
        """Store the brightness, contrast and sharpness of those that the store lacks."""
        done = self.store.observed(LOOKS)
        with self.store.transaction():
            for image in (each for each in self.selection.images if each.key not in done):
                self.store.put_observation(LOOKS, image.key, look_at(self.selection.sample(image).image))

    def clean_predictions(self, named: Named) -> list[Detections] | None:
        """For each image, in the data's labels. `None` if the detector fails, which its rows will then report."""
        named = named.behind(self._defences)
        with self.waiting("loading"):
            scorer = self._planner.scorer(named)
        if scorer.failure:
            return None
        runner = self._runner
        runner.register([])
        try:
            runner.score_clean(named)
        except WorkFailed:
            return None
        table = torch.tensor(scorer.classes.labels)
        return [
            self.store.score(CLEAN, scorer.identity.key, each.key).relabelled(table) for each in self.selection.images
        ]

    def ask(self, question: Callable[..., T], *detectors: Named) -> T:
        """Call `question` with these detectors, on a worker that has loaded them."""
        for named in detectors:
            self._guesses.profile(named)
        return self._executor.call(methodcaller("ask", question, detectors))

    def subject(self, named: Named) -> Subject:
        """Load and identify a detector, so that probes can ask it. It raises for a user's mistake."""
        with self.waiting("loading"):
            return self._planner.subject(named)

    def observe(
        self, probe: Probe[T], selection: Selection | None = None, only: list[SelectedImage] | None = None
    ) -> list[T]:
        """The answer for each image of `selection`, by default the run's own. Only what the store lacks is asked."""
        selection = selection or self.selection
        planner = self._planner
        with self.store.transaction():
            planner.keys.save(self.store)
        observer = Observer(self.options, self._feeder, self.store)
        return observer.answers(probe, selection.dataset, selection.images if only is None else only)

    def select(self, dataset: Dataset) -> Selection:
        """The images of further data, for `observe`. Call it before any work."""
        selection = Selection(dataset, can_skip=False)
        self._further_images += selection.images
        return selection

    def share(self, *things: object) -> None:
        """Send large parts of probes to each worker once, and not with every image. Call it before any work."""
        self._named += map(Named.of, things)

    @functools.cached_property
    def environment(self) -> Environment:
        """That of a worker."""
        return self._executor.call(Worker.describe_machine)

    @contextmanager
    def waiting(self, title: str) -> Iterator[None]:
        """Show a progress bar without an end."""
        bar = self.progress.add_task(title, total=None)
        try:
            yield
        finally:
            self.progress.remove_task(bar)

    @functools.cached_property
    def selection(self) -> Selection:
        options = self.options
        if self.kind is not FolderKind.EVALUATION:
            return Selection(self.dataset, can_skip=False)
        return Selection(self.dataset, skip_bad_images=options.skip_bad_images, up_to_cuts=options.out is not None)

    @functools.cached_property
    def training(self) -> Selection | None:
        """The images of `train_data`, none of which is evaluated."""
        if self.train_data is None:
            return None
        training = Selection(self.train_data)
        self.selection.check_disjoint(training)
        return training

    @functools.cached_property
    def store(self) -> RunStore:
        return self._stack.enter_context(open_store(self.folder, create=True, kind=self.kind))

    @functools.cached_property
    def _planner(self) -> Planner:
        training = self.training
        keys = self._keys
        return Planner(self.options, self.selection, training, self._executor, self._guesses, keys)

    @functools.cached_property
    def _keys(self) -> Keys:
        """Parts share them, so that they find the results of any of the run's images."""
        selection = self.selection
        return Keys(self.store if is_run_folder(self.folder) else None, selection)

    @functools.cached_property
    def _feeder(self) -> Feeder:
        return Feeder(self._executor, self.progress)

    @functools.cached_property
    def _guesses(self) -> Guesses:
        return Guesses(self._executor, self._all_data, self.options.class_map)

    @functools.cached_property
    def _runner(self) -> Runner:
        machine = {**self.environment, "workers": self._executor.workers}
        runner = Runner(self.options, self._planner, self.selection, self._feeder, self.store)
        with self.store.transaction():
            self.store.put_document("environment", "", machine)
            save_tags(self.store, runner.image_set_key, self.tags.of(self.selection))
        return runner

    @functools.cached_property
    def _executor(self) -> Executor:
        largest = max(math.prod(image.size) for image in (*self.selection.images, *self._further_images))
        if largest <= LARGE:  # Copies of larger ones would leave holes.
            self._stack.enter_context(keeping_freed_memory())
        # Workers get the training data as it was read, and the defences with each detector.
        options = replace(self.options, train_data=None, defences=())
        setup = Setup(class_names=self._prompts, options=options, train_data=self.train_data)
        if not options.uses_ray:
            return self._stack.enter_context(closing(LocalExecutor(setup)))
        ray, is_joined = self._stack.enter_context(ray_session(options.ray_address))
        return self._stack.enter_context(closing(RayExecutor(ray, setup, self._named, joined=is_joined)))


@contextmanager
def open_run(
    data: Data,
    detectors: Sequence[Named],
    options: RunOptions,
    *,
    kind: FolderKind = FolderKind.EVALUATION,
    prompts: Sequence[str] | None = None,
) -> Iterator[Run]:
    """A run of `detectors` on `data`, in the folder `options.out` or else in a temporary one.

    An open-vocabulary detector looks for `prompts`, by default the data's classes.
    """
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        run = Run(stack, data, detectors, options, kind, prompts)
        yield run
    if run.selection.cuts:
        kept = f"the results of the sound frames are kept in {run.folder}, and --skip-bad-images accepts them"
        raise UsageError(f"{run.selection.cuts[0]}; {kept}")


def open_probe_run(
    kind: FolderKind,
    data: Data,
    detectors: Sequence[Named],
    keywords: WorkKeywords,
    *,
    seed: int = RunOptions.seed,
    prompts: Sequence[str] | None = None,
) -> AbstractContextManager[Run]:
    """A run that only observes. It refuses the options of an evaluation, which would have no effect."""
    for name in keywords:
        if name not in WorkKeywords.__annotations__:
            raise unknown_name("option", name, WorkKeywords.__annotations__)
    return open_run(data, detectors, RunOptions(seed=seed, **keywords), kind=kind, prompts=prompts)


def _class_names(named: Named) -> Sequence[str]:
    try:
        return load_for_protocol(named, (), "cpu").class_names
    except FAULTS:  # The planner will meet the fault too, and report it.
        return ()
