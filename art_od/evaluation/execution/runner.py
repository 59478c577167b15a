"""The coordinator: it hands out what is not yet in the store, and alone writes the results."""

import functools
import itertools
import math
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from operator import methodcaller
from pathlib import Path
from typing import Any

from rich.progress import Progress

from art_od.core.command import COMMAND
from art_od.core.detections import Detections
from art_od.core.errors import WorkFailed
from art_od.core.files import slug, write_atomically
from art_od.core.identity import digest
from art_od.core.progress import tracked
from art_od.datasets.base import Sample
from art_od.datasets.video import VideoFrame
from art_od.evaluation.execution.executors import Executor, Task, read_ahead
from art_od.evaluation.execution.exhibits import CLIP_FRAMES, keep_frame, offer_exhibit
from art_od.evaluation.execution.faults import FaultLog
from art_od.evaluation.execution.referee import decode
from art_od.evaluation.execution.worker import Crafted, finish
from art_od.evaluation.planning.planner import Plan, Planner, failed_on
from art_od.evaluation.planning.selection import Picked, Selection
from art_od.evaluation.planning.trials import Named
from art_od.evaluation.results.provenance import about_data, about_key, now
from art_od.evaluation.results.store import CLEAN, REFERENCE, RunStore, StoredRow

_MOST_PIXELS = 2**25  # In a batch. A few batches wait in the host's memory.


class Runner:
    def __init__(
        self,
        planner: Planner,
        plans: Sequence[Plan],
        selection: Selection,
        executor: Executor,
        store: RunStore,
        progress: Progress,
        faults: FaultLog,
    ) -> None:
        self._planner, self._selection, self._executor = planner, selection, executor
        self._store, self._progress, self._faults = store, progress, faults
        selection_key = selection.save(store)
        clips = [(image, image.record.moment.clip) for image in selection.images if image.record.moment]
        self._shown_frames = {image for image, clip in clips[:CLIP_FRAMES] if clip == clips[0][1]}
        self._rows = {plan: [*map(self._dated, planner.rows(plan, selection_key))] for plan in plans}

    def register(self) -> list[str]:
        """Put the rows into the store, clearing earlier failures, and return their slots."""
        self._planner.keys.save(self._store)
        rows = {row.slot: row for row in itertools.chain(*self._rows.values())}
        for row in rows.values():
            self._store.put_row(row)
        for plan, own in self._rows.items():
            detectors, info = {each.label: each for each in (plan.trial.victim, *plan.trial.score_on)}, plan.attack.info
            about = {"command": COMMAND.get(), "attack": info.summary, "citation": info.citation, "after": info.after}
            about |= about_data(self._selection.dataset)
            for row in own:
                self._store.put_document(about_key(row.slot), {**about, "spec": detectors[row.facts["victim"]].spec})
        return list(rows)

    def run(self, *, save_images: bool) -> None:
        """Craft every plan's images, then score them on each other detector in turn."""
        crafted = []
        for plan in tracked(self._rows, "all attacks", len(self._rows)) if len(self._rows) > 1 else self._rows:
            keep_png = save_images or len(self._rows[plan]) > 1
            if plan.trial.is_shared:
                self._share(plan, save_images)
            elif self._attempt(plan, None, functools.partial(self._craft, plan, keep_png)):
                crafted.append(plan)
        transfers = [(scorer, plan) for plan in crafted for scorer in plan.trial.score_on]
        for scorer, plan in sorted(transfers, key=lambda pair: pair[0].label):
            self._attempt(plan, scorer, functools.partial(self._transfer, plan, scorer))

    def _share(self, plan: Plan, save_images: bool) -> None:
        """There are many such plans, so each one's images stay on disk only until every detector has seen them."""
        identities = self._planner.identities
        waiting = [each for each in plan.trial.score_on if self._unscored(plan.craft, identities[each.label].key)]
        if not self._attempt(plan, None, functools.partial(self._craft, plan, save_images or bool(waiting))):
            return
        for scorer in plan.trial.score_on:
            self._attempt(plan, scorer, functools.partial(self._transfer, plan, scorer))
        if waiting and not save_images:
            shutil.rmtree(self._store.folder / self._planner.folder(plan))

    def _dated(self, row: StoredRow) -> StoredRow:
        """The row with the time and device of the first run that asked for these very results."""
        key = f"made:{digest(row.craft, row.scorer, row.selection)}"
        if not (made := self._store.document(key)):
            self._store.put_document(key, made := {"created": now(), "device": row.facts["device"]})
        return replace(row, facts=row.facts | made)

    def _attempt(self, plan: Plan, scorer: Named | None, work: Callable[[], None]) -> bool:
        """Do `work`; if a model or attack raises, fail the scorer's row, or without a scorer all of the plan's."""
        failure = self._planner.failures.get(scorer.label) if scorer else plan.failure
        try:
            if failure is None:
                work()
                return True
        except WorkFailed as raised:
            failure = failed_on(raised.tag or (), raised)  # type: ignore[arg-type]
        self._faults.write(f"{plan.trial.attack.label} on {(scorer or plan.trial.victim).label}", failure)
        with self._store.transaction():
            for row in self._rows[plan]:
                if scorer is None or row.facts["victim"] == scorer.label:
                    self._store.put_row(replace(row, error=str(failure)))
        return False

    def _score_clean(self, named: Named) -> None:
        key, confidence = self._planner.identities[named.label].key, self._planner.detectors[named.label].confidence
        images = self._unscored(CLEAN, key)
        for batch in self._score(named, images, self._selection.sample, f"{slug(named.label)}: clean", True):
            with self._store.transaction():
                for image, found in batch:
                    self._store.put_clean(key, image.key, found, confidence)

    def _transfer(self, plan: Plan, scorer: Named) -> None:
        self._score_clean(scorer)
        key = self._planner.identities[scorer.label].key

        def attacked(image: Picked) -> Sample:
            return Sample(image.record.id, decode(self._png_path(plan, image).read_bytes()), None)

        title = f"{slug(scorer.label)}: {plan.trial.attack.label} from {slug(plan.trial.victim.label)}"
        for batch in self._score(scorer, self._unscored(plan.craft, key), attacked, title, False):
            with self._store.transaction():
                for image, found in batch:
                    self._store.put_score(plan.craft, key, image.key, found)

    def _score(
        self, named: Named, images: list[Picked], read: Callable[[Picked], Sample], title: str, class_scores: bool
    ) -> Iterator[list[tuple[Picked, Detections]]]:
        def task(batch: list[Picked], samples: list[Sample]) -> Task:
            return Task(batch, methodcaller("score", named, samples, class_scores=class_scores))

        return self._done(images, self._planner.batch_size(named), read, task, title)

    def _craft(self, plan: Plan, keep_png: bool) -> None:
        trial = plan.trial
        self._score_clean(trial.victim)
        stored = self._store.crafts(plan.craft)
        images = [
            image
            for image in self._selection.images
            if image.key not in stored or (keep_png and not self._has_png(plan, image, stored[image.key]))
        ]
        fitted = None
        if images and plan.attack.info.trains:
            step = "fit" if self._executor.workers > 1 else "get_ready"
            ((_, fitted),) = self._executor.map([Task(None, methodcaller(step, plan.craft, trial))])

        def task(batch: list[Picked], samples: list[Sample]) -> Task:
            references = [self._planner.reference(plan, image, self._store) for image in batch]
            call = methodcaller("craft", plan.craft, trial, samples, references, fitted)
            return Task(batch, call, functools.partial(finish, keep_png=keep_png))

        title = f"{slug(trial.victim.label)}: {trial.attack.label}"
        for batch in self._done(images, plan.attack.batch_size, self._selection.sample, task, title):
            with self._store.transaction():
                for image, crafted in batch:
                    self._save(plan, image, crafted)

    def _save(self, plan: Plan, image: Picked, crafted: Crafted) -> None:
        store, facts, label = self._store, crafted.facts, plan.trial.victim.label
        key, confidence = self._planner.identities[label].key, self._planner.detectors[label].confidence
        if crafted.png is not None:
            write_atomically(self._png_path(plan, image), crafted.png)
            facts = {**facts, "png": digest(crafted.png)}
        store.put_craft(plan.craft, image.key, facts)
        store.put_score(plan.craft, key, image.key, crafted.found)
        offer_exhibit(store, plan.craft, image.key, crafted, store.score(REFERENCE, key, image.key), confidence)
        if image in self._shown_frames:
            keep_frame(store, plan.craft, image.key, crafted)

    def _unscored(self, craft: str, scorer: str) -> list[Picked]:
        done = self._store.scored(craft, scorer)
        return [image for image in self._selection.images if image.key not in done]

    def _png_path(self, plan: Plan, image: Picked) -> Path:
        return self._store.folder / self._planner.folder(plan) / f"{image.stem}.png"

    def _has_png(self, plan: Plan, image: Picked, facts: dict[str, Any]) -> bool:
        path = self._png_path(plan, image)
        return path.is_file() and digest(path.read_bytes()) == facts.get("png")

    def _done(
        self,
        images: list[Picked],
        most: int,
        read: Callable[[Picked], Sample],
        task: Callable[[list[Picked], list[Sample]], Task],
        title: str,
    ) -> Iterator[list[tuple[Picked, Any]]]:
        """Each batch of `images`, paired with the results of its `task`."""
        if not images:
            return
        batches, total = (
            _batches(images, min(most, -(-len(images) // self._executor.workers))),
            len(self._selection.images),
        )
        depth = min(2 * most, 2 * _MOST_PIXELS // max(math.prod(each.size) for each in images) - 1)
        is_video = any(isinstance(each.record.source, VideoFrame) for each in images)  # Going back means a seek.
        samples = read_ahead(lambda each: _by_channel(read(each)), itertools.chain(*batches), depth, in_order=is_video)
        bar = self._progress.add_task(title, total=total, completed=total - len(images))
        try:
            for batch, results in self._executor.map(task(each, [next(samples) for _ in each]) for each in batches):
                yield list(zip(batch, results, strict=True))
                self._progress.advance(bar, len(batch))
        except WorkFailed as failure:
            if isinstance(failure.tag, list) and len(failure.tag) > 1:  # One at a time, to name the image at fault.
                for _ in self._executor.map(task([image], [read(image)]) for image in failure.tag):
                    pass
            raise
        finally:
            self._progress.remove_task(bar)


def _by_channel(sample: Sample) -> Sample:
    """Pictures are decoded pixel by pixel, and everything that follows is several times faster channel by channel."""
    return sample._replace(image=sample.image.contiguous())


def _batches(images: list[Picked], most: int) -> list[list[Picked]]:
    """Images of like shape side by side, since those that a network resizes to the same size share a pass."""
    batches: list[list[Picked]] = []
    for image in images if most == 1 else sorted(images, key=lambda each: (each.size[0] / each.size[1], each.size)):
        if not batches or len(batches[-1]) == most or sum(math.prod(each.size) for each in batches[-1]) > _MOST_PIXELS:
            batches.append([])
        batches[-1].append(image)
    return batches
