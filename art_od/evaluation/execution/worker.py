"""All the work on models. It touches no file of the run, so it can live in this process or in another."""

import os
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from art_od.core.batching import AdaptiveBatchSize, in_unit_range, largest_batch, on_canvas
from art_od.core.detections import Detections, moved
from art_od.core.devices import sent, true_float32
from art_od.core.errors import UsageError
from art_od.core.identity import derive_seed, seeded
from art_od.datasets.base import Sample
from art_od.estimators.detector import Detector, mixes_sizes
from art_od.estimators.excerpts import Excerpt
from art_od.evaluation.execution.attacker import Attacker
from art_od.evaluation.execution.nms_load import nms_load
from art_od.evaluation.execution.referee import encode
from art_od.evaluation.planning.models import Models
from art_od.evaluation.planning.trials import AttackProfile, DetectorProfile, Named, Setup, Trial
from art_od.evaluation.results.provenance import environment
from art_od.metrics.distortion import distortion

HOST_THREADS = min(os.cpu_count() or 1, 12)
"""For decoding, encoding and measuring, which run outside Python's lock."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Crafted:
    original: Tensor
    image: Tensor
    found: Detections
    """The victim's predictions on `image`."""
    facts: dict[str, Any]
    png: bytes | None = None


class Worker:
    def __init__(self, setup: Setup) -> None:
        self._setup, self._models = setup, Models(setup)
        self._attacker: tuple[str, Attacker] | None = None
        self._rooms: dict[str, AdaptiveBatchSize] = {}

    def describe_machine(self) -> dict[str, Any]:
        return environment(str(self._models.device))

    def describe_detector(self, named: Named) -> DetectorProfile:
        self._hold([named])
        return self._models.profile(named)

    def describe_attack(self, trial: Trial) -> AttackProfile:
        self._hold([trial.victim, *trial.surrogates])
        return Attacker(trial, self._setup, self._models).profile()

    def score(
        self, named: Named, samples: Sequence[Sample], *, class_scores: bool = False, draw: int = 0
    ) -> list[Detections]:
        """The unmodified float32 model's predictions. Another `draw` seeds any randomness differently."""
        self._hold([named])
        return self._predict(named, samples, class_scores=class_scores, draw=draw)

    def repeat(self, key: str, trial: Trial, sample: Sample, reference: Detections) -> tuple[Any, Detections]:
        """The facts and predictions of one attacked image, to compare with stored ones."""
        (crafted,) = finish(self.craft(key, trial, [sample], [reference]), keep_png=False)
        self._attacker = None
        return crafted.facts, crafted.found

    def get_ready(self, key: str, trial: Trial) -> None:
        self._attacker_for(key, trial).get_ready()

    def fit(self, key: str, trial: Trial) -> bytes:
        """The attack after its training, for `craft` on other workers."""
        return self._attacker_for(key, trial).fitted()

    def craft(
        self,
        key: str,
        trial: Trial,
        samples: Sequence[Sample],
        references: Sequence[Detections],
        fitted: bytes | None = None,
    ) -> list[Crafted]:
        attacker = self._attacker_for(key, trial)
        attacker.get_ready(fitted)
        results, detector = attacker.attack_in_parts(samples, references), self._models.get(trial.victim)
        attacked = [sample._replace(image=result.image) for sample, result in zip(samples, results, strict=True)]
        predictions, alarms = self._predict(trial.victim, attacked), self._models.alarms(trial.victim)
        clean, crafted = self._predict(trial.victim, samples) if alarms else predictions, []
        for sample, result, before, found in zip(samples, results, clean, predictions, strict=True):
            facts, pair = dict(result.facts), (sample.image, result.image)
            if alarms:
                both = list(zip(pair, (before, found), strict=True))
                facts["alarms"] = {
                    label: [alarm.sounds(image, each.above(detector.confidence)) for image, each in both]
                    for label, alarm in alarms.items()
                }
            if attacker.attacks_nms and "candidates" in detector.capabilities:
                facts["nms"] = [nms_load(detector, image) for image in pair]
            crafted.append(Crafted(original=sample.image, image=result.image, found=found, facts=facts))
        return crafted

    def _attacker_for(self, key: str, trial: Trial) -> Attacker:
        if self._attacker is None or self._attacker[0] != key:
            self._hold([trial.victim, *trial.surrogates])
            self._attacker = key, Attacker(trial, self._setup, self._models)
        return self._attacker[1]

    def _hold(self, needed: Sequence[Named]) -> None:
        self._attacker = None
        self._models.keep_only(needed)

    def _predict(
        self, named: Named, samples: Sequence[Sample], *, class_scores: bool = False, draw: int = 0
    ) -> list[Detections]:
        detector, asked = self._models.get(named), self._setup.batch_size
        room = self._rooms.setdefault(
            named.label, AdaptiveBatchSize(largest_batch(asked, detector.device), grows=asked is None)
        )

        def predicted(part: slice) -> list[Detections]:
            seed = derive_seed(self._setup.seed, "score", str(samples[part][0].id)) + draw
            with torch.no_grad(), true_float32(), seeded(seed, detector.device):
                return _predictions(detector, [sample.image for sample in samples[part]], class_scores)

        sizes = [(sample.image.shape[1], sample.image.shape[2]) for sample in samples]
        return room.in_parts(sizes, predicted, mixed=mixes_sizes(detector))


def _predictions(detector: Detector, images: list[Tensor], class_scores: bool) -> list[Detections]:
    if len(images) == 1 and mixes_sizes(detector) and (excerpt := Excerpt.of(detector, images[0], only_exact=True)):
        return [*map(excerpt.outward, _answers(detector.with_changes(excerpt=excerpt), [excerpt.image], class_scores))]
    return _answers(detector, images, class_scores)


def _answers(detector: Detector, images: list[Tensor], class_scores: bool) -> list[Detections]:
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


def finish(batch: list[Crafted], *, keep_png: bool) -> list[Crafted]:
    """The work on crafted images that needs no model. It overlaps with the next attack, and spreads over the cores."""

    def finished(crafted: Crafted) -> Crafted:
        # Perturbed pixels hardly repeat, so a search for repeats only makes the PNG slower and larger.
        png = encode(crafted.image, "PNG", compress_type=zlib.Z_RLE) if keep_png else None
        measures = distortion(crafted.original.contiguous().numpy(), crafted.image.numpy())
        return replace(crafted, facts={**crafted.facts, **measures}, png=png)

    with ThreadPoolExecutor(HOST_THREADS) as threads:
        return list(threads.map(finished, batch))
