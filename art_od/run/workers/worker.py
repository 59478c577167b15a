"""All the work on models. It touches no file of the run, so it can live in this process or in another."""

import os
import zlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from art_od.attacks.auto.warm_ups import WarmUps
from art_od.core.batching import AdaptiveBatchSize, in_unit_range, largest_batch, on_canvas
from art_od.core.detections import Detections, moved
from art_od.core.devices import sent, true_float32
from art_od.core.errors import UsageError
from art_od.core.identity import derive_seed, seeded
from art_od.datasets.base import Sample
from art_od.estimators.detector import Detector, mixes_sizes
from art_od.estimators.excerpts import Excerpt
from art_od.metrics.distortion import distortion
from art_od.results.facts import AttackFacts
from art_od.results.provenance import Environment, environment
from art_od.run.probes import Probe
from art_od.run.trials import Named, Trial
from art_od.run.workers.attacker import Attacker
from art_od.run.workers.built_attack import BuiltAttack
from art_od.run.workers.describing import profile_of
from art_od.run.workers.models import Models
from art_od.run.workers.nms_load import nms_load
from art_od.run.workers.profiles import AttackProfile, DetectorProfile, Setup
from art_od.run.workers.referee import encode

T = TypeVar("T")

HOST_THREADS = min(os.cpu_count() or 1, 12)
"""For decoding, encoding and measuring, which run outside Python's lock."""


@dataclass(frozen=True, kw_only=True, eq=False)
class ScoredImage:
    """An attacked image, with what the victim finds in it."""

    original: Tensor
    image: Tensor
    found: Detections
    facts: AttackFacts
    png: bytes | None = None


class Worker:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._models = Models(setup)
        self._attacker: Attacker | None = None
        self._attack_key = ""
        self._warm_ups = WarmUps()
        self._batch_sizes: dict[Named, AdaptiveBatchSize] = {}

    def describe_machine(self) -> Environment:
        return environment(str(self._models.device))

    def describe_detector(self, named: Named) -> DetectorProfile:
        self._hold([named])
        return self._models.profile(named)

    def correct(self, named: Named, options: Mapping[str, str]) -> None:
        self._models.correct(named, options)

    def describe_attack(self, trial: Trial) -> AttackProfile:
        self._hold([trial.victim, *trial.surrogates])
        return profile_of(BuiltAttack(trial, self._setup, self._models))

    def ask(self, question: Callable[..., T], detectors: Sequence[Named]) -> T:
        self._hold(detectors)
        return question(*map(self._models.get, detectors))

    def score(
        self, named: Named, samples: Sequence[Sample], *, class_scores: bool = False, draw: int = 0
    ) -> list[Detections]:
        """The unmodified model's predictions. Another `draw` seeds any randomness differently."""
        self._hold([named])
        return self._predict(named, samples, class_scores=class_scores, draw=draw)

    def observe(self, probe: Probe[T], samples: Sequence[Sample]) -> list[T]:
        self._hold([probe.subject.named] if probe.subject else [])
        if probe.subject:
            self._models.get(probe.subject.named)  # Loading may draw random numbers, and only the first image would.
        answers = []
        for sample in samples:
            seed = derive_seed(self._setup.options.seed, str(sample.id))
            with torch.no_grad(), true_float32(), seeded(seed, self._models.device):
                answers.append(probe.answer(sample, self._models))
        return answers

    def repeat(self, key: str, trial: Trial, sample: Sample, reference: Detections) -> tuple[AttackFacts, Detections]:
        """The facts and predictions of one attacked image, to compare with stored ones."""
        (result,) = finish(self.attack(key, trial, [sample], [reference]), keep_png=False)
        self._attacker = None
        return result.facts, result.found

    def get_ready(self, key: str, trial: Trial) -> None:
        self._attacker_for(key, trial).get_ready()

    def fit(self, key: str, trial: Trial) -> bytes:
        """The attack after its training, for `attack` on other workers."""
        return self._attacker_for(key, trial).fitted()

    def attack(
        self,
        key: str,
        trial: Trial,
        samples: Sequence[Sample],
        references: Sequence[Detections],
        fitted: bytes | None = None,
    ) -> list[ScoredImage]:
        attacker = self._attacker_for(key, trial)
        attacker.get_ready(fitted)
        attacked = attacker.attack_in_parts(samples, references)
        changed = [sample._replace(image=each.image) for sample, each in zip(samples, attacked, strict=True)]
        results = [
            ScoredImage(original=sample.image, image=each.image, found=found, facts=each.facts)
            for sample, each, found in zip(samples, attacked, self._predict(trial.victim, changed), strict=True)
        ]
        self._ask_alarms(trial.victim, samples, results)
        detector = self._models.get(trial.victim)
        if attacker.attacks_nms and "candidates" in detector.capabilities:
            for result in results:
                result.facts.nms = [nms_load(detector, result.original), nms_load(detector, result.image)]
        return results

    def _ask_alarms(self, named: Named, samples: Sequence[Sample], results: Sequence[ScoredImage]) -> None:
        alarms = self._models.alarms(named)
        if not alarms:
            return
        confidence = self._models.get(named).confidence
        for result, clean in zip(results, self._predict(named, samples), strict=True):
            sides = [(result.original, clean.above(confidence)), (result.image, result.found.above(confidence))]
            result.facts.alarms = {label: [alarm.sounds(*side) for side in sides] for label, alarm in alarms.items()}

    def _attacker_for(self, key: str, trial: Trial) -> Attacker:
        if self._attacker is None or self._attack_key != key:
            self._hold([trial.victim, *trial.surrogates])
            self._attacker = Attacker(BuiltAttack(trial, self._setup, self._models))
            self._attacker.share(self._warm_ups)
            self._attack_key = key
        return self._attacker

    def _hold(self, needed: Sequence[Named]) -> None:
        self._attacker = None
        self._models.keep_only(needed)

    def _predict(
        self, named: Named, samples: Sequence[Sample], *, class_scores: bool = False, draw: int = 0
    ) -> list[Detections]:
        options = self._setup.options
        detector = self._models.get(named)
        if named not in self._batch_sizes:
            most = largest_batch(options.batch_size, detector.device)
            self._batch_sizes[named] = AdaptiveBatchSize(most, grows=options.batch_size is None)

        def predicted(part: slice) -> list[Detections]:
            seed = derive_seed(options.seed, "score", str(samples[part][0].id)) + draw
            with torch.no_grad(), true_float32(), seeded(seed, detector.device):
                return _predictions(detector, [sample.image for sample in samples[part]], class_scores)

        sizes = [(sample.image.shape[1], sample.image.shape[2]) for sample in samples]
        return self._batch_sizes[named].in_parts(sizes, predicted, mixed=mixes_sizes(detector))


def _predictions(detector: Detector, images: list[Tensor], class_scores: bool) -> list[Detections]:
    excerpt = Excerpt.of(detector, images[0], only_exact=True) if len(images) == 1 and mixes_sizes(detector) else None
    if excerpt is None:
        return _checked_predictions(detector, images, class_scores)
    (found,) = _checked_predictions(detector.with_changes(excerpt=excerpt), [excerpt.image], class_scores)
    return [excerpt.outward(found)]


def _checked_predictions(detector: Detector, images: list[Tensor], class_scores: bool) -> list[Detections]:
    has_candidates = "candidates" in detector.capabilities
    levels, sizes = on_canvas(images)
    query = detector.query(in_unit_range(sent(levels, detector.device)), sizes)
    found = moved(query.predictions(class_scores=class_scores and has_candidates), "cpu")
    # A model's own threshold drops NaN scores before they can be seen among its predictions.
    if has_candidates and torch.cat([each.logits for each in query.candidates()]).isnan().any():
        raise UsageError("the detector gave a score that is NaN")
    if not all(each.boxes.isfinite().all() for each in found):
        raise UsageError("the detector gave a box that is NaN or infinite")
    return found


def finish(batch: list[ScoredImage], *, keep_png: bool) -> list[ScoredImage]:
    """The work on attacked images that needs no model. It overlaps with the next attack, and spreads over the cores."""

    def finished(result: ScoredImage) -> ScoredImage:
        # Perturbed pixels hardly repeat, so a search for repeats only makes the PNG slower and larger.
        png = encode(result.image, "PNG", compress_type=zlib.Z_RLE) if keep_png else None
        measures: dict[str, Any] = distortion(result.original.contiguous().numpy(), result.image.numpy())
        return replace(result, facts=replace(result.facts, **measures), png=png)

    with ThreadPoolExecutor(HOST_THREADS) as threads:
        return list(threads.map(finished, batch))
