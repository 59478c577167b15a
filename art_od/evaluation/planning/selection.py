"""The images of a run, checked and identified by content before any model loads."""

import contextlib
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from art_od.core.errors import UsageError, abridged
from art_od.core.identity import digest
from art_od.datasets.base import Dataset, Record, Sample, box_notes, source_of
from art_od.datasets.video import CutShort, VideoFrame
from art_od.evaluation.results.store import RunStore


@dataclass(frozen=True, eq=False)
class Picked:
    key: str
    record: Record
    stem: str
    size: tuple[int, int]
    content: str


def pick(dataset: Dataset, record: Record) -> Picked:
    size, content = dataset.inspect(record)
    truth = record.truth and (vars(record.truth), dataset.class_names)
    key = digest(str(record.id), content, size, truth or record.truth is None)
    return Picked(key, record, dataset.stem(record), size, content)


class Selection:
    def __init__(self, dataset: Dataset, *, skip_bad_images: bool = False, up_to_cuts: bool = False) -> None:
        """With `up_to_cuts`, a video that is cut short gives its sound frames, and is named in `cuts`."""
        self.dataset, self.notes = dataset, [*dataset.notes, *box_notes(dataset, dataset.name)]
        self.images: list[Picked] = []
        self.skipped: list[str] = []
        self.cuts: list[str] = []
        ended, doubted = set(), defaultdict(list)
        for record in dataset.records:
            if (clip := record.source.clip if isinstance(record.source, VideoFrame) else None) in ended:
                continue
            try:
                picked = pick(dataset, record)
                if skip_bad_images:
                    dataset.read(record)
            except UsageError as error:
                if isinstance(error, CutShort) and (up_to_cuts or skip_bad_images):
                    ended.add(clip)
                    self.cuts += [str(error)] * (not skip_bad_images)
                elif not skip_bad_images:
                    raise UsageError(f"{error}; --skip-bad-images leaves such images out") from error
                self.skipped.append(str(error))
                continue
            self.images.append(picked)
            with contextlib.suppress(UsageError):  # A subclass of `Dataset` may have no files.
                doubted[source_of(record).doubt()].append(record.path.name)
        self.notes += [f"these images {doubt}: {abridged(names, 3)}" for doubt, names in doubted.items() if doubt]
        if not self.images:
            raise UsageError(f"{dataset.name}: no image can be used; the first: {self.skipped[0]}")

    def sample(self, image: Picked) -> Sample:
        return Sample(image.record.id, self.dataset.read(image.record), image.record.truth)

    def check_disjoint(self, training: "Selection", option: str = "--train-data") -> None:
        seen = {image.content: image for image in training.images}
        for image in self.images:
            if image.content in seen:
                raise UsageError(
                    f"{option} must not hold images that are evaluated, "
                    f"but {seen[image.content].record.path} is the same as {image.record.path}"
                )

    def save(self, store: RunStore) -> str:
        """Put what the metrics need of these images into the store, and return the key of their list."""
        dataset = self.dataset
        document: dict[str, Any] = {
            "name": dataset.name,
            "annotated": dataset.annotated,
            "class_names": dataset.class_names,
            "class_ids": dataset.class_ids,
            "images": [image.key for image in self.images],
            "skipped": self.skipped,
            "notes": self.notes,
        }
        if any(image.record.moment for image in self.images):
            records = (image.record for image in self.images)
            document["frames"] = [each.moment and {**each.moment._asdict(), "tracks": each.tracks} for each in records]
        key = f"selection:{digest(document)}"
        with store.transaction():
            for image in self.images:
                facts = {"id": image.record.id, "file": image.record.path.name, "size": image.size}
                store.put_image(image.key, facts, image.record.truth)
            store.put_document(key, document)
        return key
