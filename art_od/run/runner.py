"""Carrying out plans: it hands out what is not yet in the store, and alone writes the results."""

import functools
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import methodcaller
from pathlib import Path

from art_od.core.detections import Detections
from art_od.core.errors import WorkFailed, printable
from art_od.core.files import slug, write_atomically
from art_od.core.grouping import distinct
from art_od.core.identity import digest
from art_od.core.progress import tracked
from art_od.datasets.base import Sample
from art_od.results.facts import AttackFacts, RowFacts
from art_od.results.provenance import now
from art_od.results.store import CLEAN, REFERENCE, RunStore
from art_od.run.feeding import Feeder, Read
from art_od.run.gallery import CLIP_FRAMES, keep_frame, offer_to_gallery
from art_od.run.options import RunOptions
from art_od.run.planner import Plan, Planner, failed_on
from art_od.run.selection import SelectedImage, Selection
from art_od.run.trials import Named
from art_od.run.workers.executors import Task
from art_od.run.workers.referee import decode
from art_od.run.workers.worker import ScoredImage, finish


@dataclass(frozen=True)
class _FirstAsked:
    created: str
    device: str | None


class Runner:
    def __init__(
        self, options: RunOptions, planner: Planner, selection: Selection, feeder: Feeder, store: RunStore
    ) -> None:
        self._options = options
        self._planner = planner
        self._selection = selection
        self._feeder = feeder
        self._store = store
        self.image_set_key = selection.save(store)
        self._rows: dict[tuple[Plan, Named], RowFacts] = {}
        clips = [(image, image.record.moment.clip) for image in selection.images if image.record.moment]
        self._shown_frames = {image for image, clip in clips[:CLIP_FRAMES] if clip == clips[0][1]}

    def register(self, plans: Sequence[Plan]) -> list[str]:
        """Put their rows into the store, clearing earlier failures, and return the ids."""
        row_ids = []
        with self._store.transaction():
            self._planner.keys.save(self._store)
            for plan in plans:
                for named in plan.trial.scorers:
                    row = self._dated(self._planner.row(plan, named, self.image_set_key))
                    self._store.put_row(row)
                    self._rows[plan, named] = row
                    row_ids.append(row.id)
        return distinct(row_ids)

    def run(self, plans: Sequence[Plan]) -> None:
        """Attack the images of every plan, and then score them on each other detector in turn."""
        transfers = []
        for plan in tracked(plans, "all attacks", len(plans)) if len(plans) > 1 else plans:
            if plan.trial.is_shared:
                self._run_shared(plan)
            elif self._try_attack(plan, awaited=set(self._selection.images if len(plan.trial.scorers) > 1 else ())):
                transfers += [(plan, named) for named in plan.trial.score_on]
        for plan, named in sorted(transfers, key=lambda pair: pair[1].label):
            self._try_transfer(plan, named)

    def _dated(self, row: RowFacts) -> RowFacts:
        """The row with the time and device of the first run that asked for these results, and the present time."""
        name = digest(row.attack_key, row.scorer_key, row.image_set_key)
        first = self._store.document("first asked", name, _FirstAsked)
        if first is None:
            first = _FirstAsked(now(), row.device)
            self._store.put_document("first asked", name, first)
        return replace(row, created=first.created, last_asked=now(), device=first.device)

    def _run_shared(self, plan: Plan) -> None:
        """There are many such plans, so each one's images stay on disk only until every detector has seen them."""
        awaited = {image for named in plan.trial.score_on for image in self._unscored(plan.attack_key, named)}
        if not self._try_attack(plan, awaited=awaited):
            return
        for named in plan.trial.score_on:
            self._try_transfer(plan, named)
        if awaited and not self._options.save_images:
            shutil.rmtree(self._store.folder / self._planner.folder(plan))

    def _try_attack(self, plan: Plan, *, awaited: set[SelectedImage]) -> bool:
        """Another detector is to score the `awaited` images, so they are written to disk."""
        needing_pngs = set(self._selection.images) if self._options.save_images else awaited
        work = functools.partial(self._attack, plan, needing_pngs)
        return self._try(work, plan, plan.trial.scorers, plan.failure)

    def _try_transfer(self, plan: Plan, named: Named) -> None:
        self._try(functools.partial(self._transfer, plan, named), plan, [named], self._planner.scorer(named).failure)

    def _try(self, work: Callable[[], None], plan: Plan, scorers: list[Named], failure: WorkFailed | None) -> bool:
        """Do `work`, unless it has a `failure` already. If a model or an attack raises, the rows of `scorers` fail."""
        if failure is None:
            try:
                work()
                return True
            except WorkFailed as raised:
                failure = failed_on(raised.tag or (), raised)  # type: ignore[arg-type]
        subject = f"{plan.trial.attack.label} on {scorers[0].label}"
        log_failure(self._store.folder, subject, failure, on_screen=self._options.debug)
        with self._store.transaction():
            for named in scorers:
                self._store.put_row(replace(self._rows[plan, named], error=printable(str(failure))))
        return False

    def score_clean(self, named: Named) -> None:
        """Store the detector's predictions on those clean images that it has not scored yet."""
        scorer = self._planner.scorer(named)
        for batch in self._scored(named, CLEAN, self._selection.sample, "clean"):
            with self._store.transaction():
                for image, found in batch:
                    self._store.put_clean(scorer.identity.key, image.key, found, scorer.profile.confidence)

    def _transfer(self, plan: Plan, named: Named) -> None:
        def read(image: SelectedImage) -> Sample:
            return Sample(image.record.id, decode(self._png_path(plan, image).read_bytes()), None)

        self.score_clean(named)
        scorer_key = self._planner.scorer(named).identity.key
        subject = f"{plan.trial.attack.label} from {slug(plan.trial.victim.label)}"
        for batch in self._scored(named, plan.attack_key, read, subject):
            with self._store.transaction():
                for image, found in batch:
                    self._store.put_score(plan.attack_key, scorer_key, image.key, found)

    def _scored(
        self, named: Named, attack_key: str, read: Read, subject: str
    ) -> Iterator[list[tuple[SelectedImage, Detections]]]:
        """A detector's predictions on those images of `attack_key` that it has not scored yet."""

        def task(batch: list[SelectedImage], samples: list[Sample]) -> Task:
            return Task(batch, methodcaller("score", named, samples, class_scores=attack_key == CLEAN))

        return self._feeder.results(
            self._unscored(attack_key, named),
            read,
            task,
            batch_size=self._planner.batch_size(named),
            title=f"{slug(named.label)}: {subject}",
            total=len(self._selection.images),
        )

    def _attack(self, plan: Plan, needing_pngs: set[SelectedImage]) -> None:
        trial = plan.trial
        executor = self._feeder.executor
        self.score_clean(trial.victim)
        stored = self._store.attacked(plan.attack_key)
        images = [
            image
            for image in self._selection.images
            if image.key not in stored or (image in needing_pngs and not self._has_png(plan, image, stored[image.key]))
        ]
        fitted = None
        if images and plan.attack.info.trains:
            step = "fit" if executor.workers > 1 else "get_ready"
            ((_, fitted),) = executor.map([Task(None, methodcaller(step, plan.attack_key, trial))])

        def task(batch: list[SelectedImage], samples: list[Sample]) -> Task:
            references = [self._planner.reference(plan, image, self._store) for image in batch]
            call = methodcaller("attack", plan.attack_key, trial, samples, references, fitted)
            return Task(batch, call, functools.partial(finish, keep_png=bool(needing_pngs)))

        batches = self._feeder.results(
            images,
            self._selection.sample,
            task,
            batch_size=plan.attack.batch_size,
            title=f"{slug(trial.victim.label)}: {trial.attack.label}",
            total=len(self._selection.images),
        )
        for batch in batches:
            with self._store.transaction():
                for image, result in batch:
                    self._save(plan, image, result)

    def _save(self, plan: Plan, image: SelectedImage, result: ScoredImage) -> None:
        store = self._store
        victim = self._planner.scorer(plan.trial.victim)
        facts = result.facts
        if result.png is not None:
            write_atomically(self._png_path(plan, image), result.png)
            facts = replace(facts, png=digest(result.png))
        store.put_attacked(plan.attack_key, image.key, facts)
        store.put_score(plan.attack_key, victim.identity.key, image.key, result.found)
        clean = store.score(REFERENCE, victim.identity.key, image.key)
        offer_to_gallery(store, plan.attack_key, image.key, result, clean, victim.profile.confidence)
        if image in self._shown_frames:
            keep_frame(store, plan.attack_key, image.key, result)

    def _unscored(self, attack_key: str, named: Named) -> list[SelectedImage]:
        done = self._store.scored(attack_key, self._planner.scorer(named).identity.key)
        return [image for image in self._selection.images if image.key not in done]

    def _png_path(self, plan: Plan, image: SelectedImage) -> Path:
        return self._store.folder / self._planner.folder(plan) / f"{image.stem}.png"

    def _has_png(self, plan: Plan, image: SelectedImage, facts: AttackFacts) -> bool:
        path = self._png_path(plan, image)
        return path.is_file() and digest(path.read_bytes()) == facts.png


def log_failure(folder: Path, subject: str, failure: WorkFailed, *, on_screen: bool) -> None:
    """Add the traceback to the run's log."""
    entry = printable(f"{now()} {subject}: {failure}\n{failure.trace}\n")
    with (folder / "run.log").open("a", encoding="utf-8") as log:
        log.write(entry)
    if on_screen:
        print(entry, file=sys.stderr)
