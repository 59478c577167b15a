"""Asking a flagger how suspect the detections or windows of one image are."""

import copy
from dataclasses import dataclass

import numpy as np

from art_od.core.detections import Detections
from art_od.core.identity import source_digest
from art_od.datasets.base import Sample
from art_od.defences.flagging.detections import DetectionFlagger
from art_od.defences.flagging.windows import WindowAutoencoder
from art_od.defences.patches.residual import ColourResidual
from art_od.run.probes import Probe, Subject
from art_od.run.workers.models import Models

WindowFlagger = WindowAutoencoder | ColourResidual


@dataclass(frozen=True, eq=False)
class ScoredDetections:
    found: Detections
    scores: dict[str, np.ndarray]
    """By their names. Each has one value for each detection."""


@dataclass(frozen=True, eq=False)
class ScoreDetections(Probe[ScoredDetections]):
    answer_type = ScoredDetections

    subject: Subject
    """The flagger's detector."""
    flagger: DetectionFlagger

    @property
    def title(self) -> str:
        return "flagging"

    def terms(self) -> object:
        return self.flagger.fingerprint, self.flagger.detector.fingerprint, source_digest([self.flagger])

    def answer(self, sample: Sample, models: Models) -> ScoredDetections:
        own = self.flagger.detector
        flagger = copy.copy(self.flagger)
        # The worker's copy lies on its device, and has the protocol's thresholds in place of the flagger's own.
        flagger.detector = models.get(self.subject.named).with_changes(
            score_threshold=own.score_threshold, max_detections=own.max_detections
        )
        return ScoredDetections(*flagger.score(sample.image))


@dataclass(frozen=True, eq=False)
class ScoredWindows:
    scores: dict[str, np.ndarray]
    """By their names. Each is a grid of windows."""


@dataclass(frozen=True, eq=False)
class ScoreWindows(Probe[ScoredWindows]):
    answer_type = ScoredWindows
    subject = None

    flagger: WindowFlagger

    @property
    def title(self) -> str:
        return "flagging"

    def terms(self) -> object:
        return self.flagger.fingerprint, type(self.flagger), source_digest([self.flagger])

    def answer(self, sample: Sample, models: Models) -> ScoredWindows:
        flagger = self.flagger
        if isinstance(flagger, WindowAutoencoder) and flagger.device != models.device:
            flagger = flagger.to(models.device)
        return ScoredWindows(flagger.score(sample.image))
