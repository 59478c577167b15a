"""The coordinator: it hands out what is not yet in the store, and alone writes the results."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from operator import methodcaller
from pathlib import Path
from typing import Any

from rich.progress import Progress

from art_od.core.detections import Detections
from art_od.core.errors import WorkFailed
from art_od.core.files import slug, write_atomically
from art_od.core.identity import digest
from art_od.datasets.base import Sample
from art_od.evaluation.execution.executors import Executor, Task, read_ahead
from art_od.evaluation.execution.exhibits import offer_exhibit
from art_od.evaluation.execution.faults import FaultLog
from art_od.evaluation.execution.referee import decode
from art_od.evaluation.execution.worker import Crafted, finish
from art_od.evaluation.planning.planner import Plan, Planner, failed_on
from art_od.evaluation.planning.selection import Picked, Selection
from art_od.evaluation.planning.trials import Named
from art_od.evaluation.results.provenance import now
from art_od.evaluation.results.store import CLEAN, REFERENCE, RunStore, StoredRow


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
        self._rows = {plan: [*map(self._dated, planner.rows(plan, selection_key))] for plan in plans}

    def register(self) -> list[str]:
        """Put the rows into the store, clearing earlier failures, and return their slots."""
        self._planner.keys.save(self._store)
        rows = {row.slot: row for row in itertools.chain(*self._rows.values())}
        for row in rows.values():
            self._store.put_row(row)
        return list(rows)

    def run(self, *, save_images: bool) -> None:
        """Craft every plan's images, then score them on each other detector in turn."""
        crafted = []
        for plan in self._rows:
            keep_png = save_images or len(self._rows[plan]) > 1
            if self._attempt(plan, None, functools.partial(self._craft, plan, keep_png)):
                crafted.append(plan)
        transfers = [(scorer, plan) for plan in crafted for scorer in plan.trial.score_on]
        for scorer, plan in sorted(transfers, key=lambda pair: pair[0].label):
            self._attempt(plan, scorer, functools.partial(self._transfer, plan, scorer))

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
        for image, found in self._score(named, images, self._selection.sample, f"{slug(named.label)}: clean", True):
            with self._store.transaction():
                self._store.put_clean(key, image.key, found, confidence)

    def _transfer(self, plan: Plan, scorer: Named) -> None:
        self._score_clean(scorer)
        key = self._planner.identities[scorer.label].key

        def attacked(image: Picked) -> Sample:
            return Sample(image.record.id, decode(self._png_path(plan, image).read_bytes()), None)

        title = f"{slug(scorer.label)}: {plan.trial.attack.label} from {slug(plan.trial.victim.label)}"
        for image, found in self._score(scorer, self._unscored(plan.craft, key), attacked, title, False):
            with self._store.transaction():
                self._store.put_score(plan.craft, key, image.key, found)

    def _score(
        self, named: Named, images: list[Picked], read: Callable[[Picked], Sample], title: str, class_scores: bool
    ) -> Iterator[tuple[Picked, Detections]]:
        calls = (methodcaller("score", named, sample, class_scores=class_scores) for sample in read_ahead(read, images))
        results = self._executor.map(Task([image], call) for image, call in zip(images, calls, strict=True))
        yield from self._tracked(((image, found) for (image,), found in results), title, len(images))

    def _craft(self, plan: Plan, keep_png: bool) -> None:
        trial = plan.trial
        self._score_clean(trial.victim)
        stored = self._store.crafts(plan.craft)
        images = [
            image
            for image in self._selection.images
            if image.key not in stored or (keep_png and not self._has_png(plan, image, stored[image.key]))
        ]
        batches, fitted = _batches(images, plan.attack.batch_size), None
        if images and plan.attack.info.trains:
            step = "fit" if self._executor.workers > 1 else "get_ready"
            ((_, fitted),) = self._executor.map([Task(None, methodcaller(step, plan.craft, trial))])
        reference = functools.partial(self._planner.reference, plan, store=self._store)
        decoded = read_ahead(lambda batch: [self._selection.sample(image) for image in batch], batches)
        tasks = (
            Task(
                batch,
                methodcaller("craft", plan.craft, trial, samples, [*map(reference, batch)], fitted),
                functools.partial(finish, keep_png=keep_png),
            )
            for batch, samples in zip(batches, decoded, strict=True)
        )
        results = (pair for batch, done in self._executor.map(tasks) for pair in zip(batch, done, strict=True))
        for image, crafted in self._tracked(results, f"{slug(trial.victim.label)}: {trial.attack.label}", len(images)):
            self._save(plan, image, crafted)

    def _save(self, plan: Plan, image: Picked, crafted: Crafted) -> None:
        store, facts, label = self._store, crafted.facts, plan.trial.victim.label
        key, confidence = self._planner.identities[label].key, self._planner.detectors[label].confidence
        if crafted.png is not None:
            write_atomically(self._png_path(plan, image), crafted.png)
            facts = {**facts, "png": digest(crafted.png)}
        with store.transaction():
            store.put_craft(plan.craft, image.key, facts)
            store.put_score(plan.craft, key, image.key, crafted.found)
            clean = store.score(REFERENCE, key, image.key)
            offer_exhibit(store, plan.craft, image.key, crafted, clean, confidence)

    def _unscored(self, craft: str, scorer: str) -> list[Picked]:
        done = self._store.scored(craft, scorer)
        return [image for image in self._selection.images if image.key not in done]

    def _png_path(self, plan: Plan, image: Picked) -> Path:
        return self._store.folder / self._planner.folder(plan) / f"{image.stem}.png"

    def _has_png(self, plan: Plan, image: Picked, facts: dict[str, Any]) -> bool:
        path = self._png_path(plan, image)
        return path.is_file() and digest(path.read_bytes()) == facts.get("png")

    def _tracked(self, results: Iterator[Any], title: str, remaining: int) -> Iterator[Any]:
        if not remaining:
            return
        total = len(self._selection.images)
        bar = self._progress.add_task(title, total=total, completed=total - remaining)
        try:
            for result in results:
                yield result
                self._progress.advance(bar)
        finally:
            self._progress.remove_task(bar)


def _batches(images: list[Picked], most: int) -> list[list[Picked]]:
    """Groups of equal-sized images, since padding would change what the detector sees."""
    if most == 1:
        return [[image] for image in images]
    groups = [list(group) for _, group in itertools.groupby(sorted(images, key=lambda i: i.size), lambda i: i.size)]
    return [group[start : start + most] for group in groups for start in range(0, len(group), most)]
