"""The images of a run, checked and identified by content before any model loads."""

import contextlib
import copy
import functools
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from art_od.core.errors import UsageError, abridged
from art_od.core.identity import digest
from art_od.datasets.base import Dataset, Record, Sample, box_notes, content_keys, source_of
from art_od.datasets.video import CutShort, VideoFrame
from art_od.results.currency import mark_as_part
from art_od.results.facts import ImageFacts
from art_od.results.image_set import Frame, ImageSet
from art_od.results.notices import Notice, trained_on
from art_od.results.store import RunStore


@dataclass(frozen=True, eq=False)
class SelectedImage:
    key: str
    """Digests it with its id and annotations."""
    record: Record
    stem: str
    size: tuple[int, int]
    content: str
    """Digests its pixels alone."""

    @classmethod
    def of(cls, dataset: Dataset, record: Record) -> "SelectedImage":
        size, content = dataset.inspect(record)
        annotations = (vars(record.truth), dataset.class_names) if record.truth else record.truth is None
        return cls(digest(str(record.id), content, size, annotations), record, dataset.stem(record), size, content)


class Selection:
    def __init__(
        self, dataset: Dataset, *, skip_bad_images: bool = False, up_to_cuts: bool = False, can_skip: bool = True
    ) -> None:
        """With `up_to_cuts`, a video that is cut short gives its sound frames, and is named in `cuts`.

        `can_skip` says whether the command has the option to skip bad images, which an error then suggests.
        """
        self.dataset = dataset
        self.is_part = False
        self.is_sample = False
        self.notes = [*dataset.notes, *box_notes(dataset, dataset.name)]
        self.images: list[SelectedImage] = []
        self.skipped: list[str] = []
        self.cuts: list[str] = []
        ended_clips = set()
        for record in dataset.records:
            clip = record.source.clip if isinstance(record.source, VideoFrame) else None
            if clip in ended_clips:
                continue
            try:
                image = SelectedImage.of(dataset, record)
                if skip_bad_images:
                    dataset.read(record)
            except UsageError as error:
                if not can_skip:
                    raise
                is_cut = isinstance(error, CutShort)
                if not skip_bad_images and not (is_cut and up_to_cuts):
                    raise UsageError(f"{error}; --skip-bad-images leaves such images out") from error
                if is_cut:
                    ended_clips.add(clip)
                if not skip_bad_images:
                    self.cuts.append(str(error))
                self.skipped.append(str(error))
            else:
                self.images.append(image)
        if not self.images:
            raise UsageError(f"{dataset.name}: no image can be used; the first: {self.skipped[0]}")
        self.notes += self._doubts_of_files()
        self.content_keys = content_keys(image.content for image in self.images)

    def part(self, keys: Collection[str], *, is_sample: bool = False) -> "Selection":
        """The images with these keys. Their rows replace no others. A random sample keeps the name of the whole."""
        part = copy.copy(self)
        vars(part).pop("units", None)
        part.images = [image for image in self.images if image.key in keys]
        part.content_keys = content_keys(image.content for image in part.images)
        part.is_part = not is_sample
        part.is_sample = is_sample
        if not is_sample:
            part.dataset = copy.copy(self.dataset)
            part.dataset.name += f" (part {digest(sorted(keys))[:6]})"
        return part

    def sample(self, image: SelectedImage) -> Sample:
        return Sample(image.record.id, self.dataset.read(image.record), image.record.truth)

    def check_disjoint(self, training: "Selection", option: str = "--train-data") -> None:
        seen = {image.content: image for image in training.images}
        for image in self.images:
            if image.content in seen:
                raise UsageError(
                    f"{option} must not hold images that are evaluated, "
                    f"but {seen[image.content].record.path} is the same as {image.record.path}"
                )

    def trained_on(self, name: str, seen: frozenset[str]) -> list[Notice]:
        """A doubt, if a model or patch has `seen` any of these images. Those are content keys."""
        return trained_on(name, len(seen & self.content_keys), len(self.images))

    @functools.cached_property
    def units(self) -> dict[SelectedImage, int]:
        """For each image, the number of the photograph or clip that counts as one observation."""
        return dict(zip(self.images, self.image_set().units, strict=True))

    def image_set(self) -> ImageSet:
        return ImageSet(
            name=self.dataset.name,
            annotated=self.dataset.annotated,
            class_names=list(self.dataset.class_names),
            class_ids=list(self.dataset.class_ids),
            keys=[image.key for image in self.images],
            frames=[frame_of(image.record) for image in self.images],
            skipped=self.skipped,
            notes=self.notes,
        )

    def save(self, store: RunStore) -> str:
        """Put what the metrics need of these images into the store, and return the key of their set."""
        with store.transaction():
            for image in self.images:
                facts = ImageFacts(image.record.id, image.record.path.name, image.size)
                store.put_image(image.key, facts, image.record.truth)
            key = store.put_image_set(self.image_set())
            if self.is_part:
                mark_as_part(store, key)
        return key

    def _doubts_of_files(self) -> list[str]:
        doubted = defaultdict(list)
        for image in self.images:
            with contextlib.suppress(UsageError):  # A subclass of `Dataset` may have no files.
                doubted[source_of(image.record).doubt()].append(image.record.path.name)
        return [f"these images {doubt}: {abridged(names, 3)}" for doubt, names in doubted.items() if doubt]


def frame_of(record: Record) -> Frame | None:
    moment = record.moment
    return None if moment is None else Frame(moment.clip, moment.number, moment.rate, list(record.tracks))
