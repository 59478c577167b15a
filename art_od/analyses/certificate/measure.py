"""The share of objects that median smoothing finds, and the share that it is certain to find."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor
from torchvision.ops import box_iou

from art_od.core.classes import scored_as
from art_od.core.detections import Detections
from art_od.core.identity import source_digest
from art_od.datasets.base import Sample
from art_od.datasets.spellings import merged
from art_od.defences.median_smoothing import Certificate, MedianSmoothing
from art_od.estimators.preprocessing import declared
from art_od.metrics.outcomes import MATCH_IOU
from art_od.results.notices import Notice
from art_od.run.probes import Probe, Subject
from art_od.run.run import Run
from art_od.run.trials import Named
from art_od.run.workers.models import Models


@dataclass(frozen=True, eq=False)
class Certify(Probe[Certificate]):
    """The smoothed boxes of one image, with their bounds."""

    answer_type = Certificate

    subject: Subject
    smoothing: MedianSmoothing
    radius: float

    @property
    def title(self) -> str:
        return "certifying"

    def terms(self) -> object:
        return declared(self.smoothing), source_digest([self.smoothing]), self.radius

    def answer(self, sample: Sample, models: Models) -> Certificate:
        return self.smoothing.certify(models.get(self.subject.named), sample.image / 255, radius=self.radius)


class Counts(NamedTuple):
    objects: int
    found: int
    certified: int


@dataclass(frozen=True, kw_only=True, eq=False)
class CertifiedRecall:
    victim: Subject
    smoothing: MedianSmoothing
    radius: float
    by_image: list[Counts]
    notices: list[Notice]

    @property
    def total(self) -> Counts:
        return Counts(*map(sum, zip(*self.by_image, strict=True)))

    @property
    def recall(self) -> float:
        return self.total.found / max(self.total.objects, 1)

    @property
    def certified_recall(self) -> float:
        return self.total.certified / max(self.total.objects, 1)


def measure(run: Run, named: Named, smoothing: MedianSmoothing, radius: float) -> CertifiedRecall:
    """The run's data must be annotated."""
    victim = run.subject(named)
    certificates = run.observe(Certify(victim, smoothing, radius))
    dataset = merged(run.dataset, victim.class_names)
    class_table = scored_as(victim.class_names, dataset.class_names)
    by_image = []
    for certificate, record in zip(certificates, dataset.records, strict=True):
        assert record.truth is not None
        by_image.append(_counts(certificate, record.truth.without_crowds(), class_table))
    return CertifiedRecall(
        victim=victim,
        smoothing=smoothing,
        radius=radius,
        by_image=by_image,
        notices=run.selection.trained_on(victim.name, victim.trained_on),
    )


def _counts(certificate: Certificate, truth: Detections, class_table: Tensor) -> Counts:
    is_same_class = class_table[certificate.found.labels][:, None] == truth.labels

    def matched(overlaps: Tensor) -> int:
        return int(((overlaps >= MATCH_IOU) & is_same_class).any(0).sum())

    return Counts(
        objects=len(truth),
        found=matched(box_iou(certificate.found.boxes, truth.boxes)),
        certified=matched(certificate.worst_iou(truth.boxes)),
    )
