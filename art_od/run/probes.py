"""Questions about single images that are not attacks, such as what a detector sees once a patch is pasted in."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from torch import Tensor

from art_od.core.detections import Detections
from art_od.core.identity import digest
from art_od.datasets.base import Dataset, Record, Sample
from art_od.estimators.detector import Detector
from art_od.run.trials import Named
from art_od.run.workers.models import Models

Answer = TypeVar("Answer")


@dataclass(frozen=True, kw_only=True)
class Subject:
    """A detector that probes may ask, as `Run.subject` has identified it."""

    named: Named
    key: str
    """It changes when the detector's weights, settings or behaviour do."""
    digest: str
    """What results know it by."""
    class_names: tuple[str, ...]
    confidence: float
    trained_on: frozenset[str]
    device: str

    @property
    def name(self) -> str:
        return self.named.label


class Probe(ABC, Generic[Answer]):
    """A question that a worker answers for one image at a time. `Run.observe` asks it, and stores the answers.

    It travels to the workers, so it must be small and can be pickled. `Run.share` takes what is large.
    """

    answer_type: ClassVar[type]
    """A dataclass of plain values, lists, dictionaries, bytes, arrays, tensors and further dataclasses."""
    version: ClassVar[int] = 1
    """Raise it when the same question would get another answer."""

    subject: Subject | None
    """The detector that it asks, if any."""

    @property
    @abstractmethod
    def title(self) -> str:
        """For the progress bar and for errors."""

    @abstractmethod
    def answer(self, sample: Sample, models: Models) -> Answer:
        """Runs on a worker, without gradients, and with the random generators seeded for this image."""

    def terms(self) -> object:
        """All that an answer depends on, besides the subject, the image with its annotations, and the run's seed."""
        return None

    def annotations(self, dataset: Dataset, record: Record) -> Detections | None:
        """What `answer` gets as the sample's `truth`."""
        return None

    def key(self, seed: int) -> str:
        """Of its answers in the store."""
        return digest(type(self), self.version, self.subject and self.subject.key, seed, self.terms())


@dataclass(frozen=True)
class Predictions(Probe[Detections]):
    """What a detector finds in an image as it is."""

    answer_type = Detections

    subject: Subject

    @property
    def title(self) -> str:
        return f"{self.subject.name}: predictions"

    def answer(self, sample: Sample, models: Models) -> Detections:
        return predicted(models.get(self.subject.named), sample.image / 255)


def predicted(detector: Detector, image: Tensor) -> Detections:
    """What it finds in `image`, (3, H, W) in [0, 1], once that is rounded to 8 bits."""
    return detector.query((image[None] * 255).round() / 255).predictions()[0].to("cpu")
