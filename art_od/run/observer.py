"""Carrying out probes: it hands out the images that have no answer in the store, and alone writes the answers."""

from dataclasses import dataclass
from operator import methodcaller

from art_od.core.errors import UsageError, WorkFailed
from art_od.datasets.base import Dataset, Sample
from art_od.results.store import RunStore
from art_od.run.feeding import Feeder
from art_od.run.options import RunOptions
from art_od.run.planner import failed_on
from art_od.run.probes import Answer, Probe
from art_od.run.runner import log_failure
from art_od.run.selection import SelectedImage
from art_od.run.workers.executors import Task


@dataclass(frozen=True)
class Observer:
    options: RunOptions
    feeder: Feeder
    store: RunStore

    def answers(self, probe: Probe[Answer], dataset: Dataset, images: list[SelectedImage]) -> list[Answer]:
        """One for each of `images`. A figure needs them all, so a model that raises ends the run."""
        key = probe.key(self.options.seed)
        try:
            self._ask(probe, key, dataset, images)
        except WorkFailed as raised:
            failure = failed_on(raised.tag or (), raised)  # type: ignore[arg-type]
            log_failure(self.store.folder, probe.title, failure, on_screen=self.options.debug)
            raise UsageError(f"{probe.title} failed on {failure}") from raised
        return [self.store.observation(key, image.key, probe.answer_type) for image in images]

    def _ask(self, probe: Probe[Answer], key: str, dataset: Dataset, images: list[SelectedImage]) -> None:
        def read(image: SelectedImage) -> Sample:
            return Sample(image.record.id, dataset.read(image.record), probe.annotations(dataset, image.record))

        def task(batch: list[SelectedImage], samples: list[Sample]) -> Task:
            return Task(batch, methodcaller("observe", probe, samples))

        done = self.store.observed(key)
        missing = [image for image in images if image.key not in done]
        for batch in self.feeder.results(missing, read, task, batch_size=1, title=probe.title, total=len(images)):
            with self.store.transaction():
                for image, answer in batch:
                    self.store.put_observation(key, image.key, answer)
