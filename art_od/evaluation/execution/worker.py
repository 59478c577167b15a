"""All the work on models. It touches no file of the run, so it can live in this process or in another."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from art_od.core.detections import Detections
from art_od.core.errors import UsageError
from art_od.core.identity import derive_seed, seeded
from art_od.datasets.base import Sample
from art_od.evaluation.execution.attacker import Attacker
from art_od.evaluation.execution.nms_load import nms_load
from art_od.evaluation.execution.referee import encode
from art_od.evaluation.planning.models import Models
from art_od.evaluation.planning.trials import AttackProfile, DetectorProfile, Named, Setup, Trial
from art_od.evaluation.results.provenance import environment
from art_od.metrics.distortion import distortion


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

    def describe_machine(self) -> dict[str, Any]:
        return environment(str(self._models.device))

    def describe_detector(self, named: Named) -> DetectorProfile:
        self._hold([named])
        return self._models.profile(named)

    def describe_attack(self, trial: Trial) -> AttackProfile:
        self._hold([trial.victim, *trial.surrogates])
        return Attacker(trial, self._setup, self._models).profile()

    def score(self, named: Named, sample: Sample, *, class_scores: bool = False, draw: int = 0) -> Detections:
        """The unmodified float32 model's predictions, one image at a time so that no neighbour can change them.

        Another `draw` seeds any randomness differently.
        """
        self._hold([named])
        return self._predict(named, sample, class_scores=class_scores, draw=draw)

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
        crafted = []
        for sample, result in zip(samples, attacker.attack_in_parts(samples, references), strict=True):
            found, facts = self._predict(trial.victim, sample._replace(image=result.image)), dict(result.facts)
            detector, pair = self._models.get(trial.victim), (sample.image, result.image)
            if alarms := self._models.alarms(trial.victim):
                both = list(zip(pair, (self._predict(trial.victim, sample), found), strict=True))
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

    def _predict(self, named: Named, sample: Sample, *, class_scores: bool = False, draw: int = 0) -> Detections:
        detector = self._models.get(named)
        has_candidates = "candidates" in detector.capabilities
        with torch.no_grad(), seeded(derive_seed(self._setup.seed, "score", str(sample.id)) + draw, detector.device):
            query = detector.query((sample.image[None].to(detector.device) / 255).contiguous())
            found = query.predictions(class_scores=class_scores and has_candidates)[0].to("cpu")
            # A model's own threshold drops NaN scores before they can be seen among its predictions.
            if has_candidates and query.candidates()[0].logits.isnan().any():
                raise UsageError("the detector gave a score that is NaN")
        if not found.boxes.isfinite().all():
            raise UsageError("the detector gave a box that is NaN or infinite")
        return found


def finish(batch: list[Crafted], *, keep_png: bool) -> list[Crafted]:
    """The work on crafted images that needs no model, and so can overlap with the next attack."""
    # Perturbed pixels hardly repeat, so a search for repeats only makes the PNG slower and larger.
    return [
        replace(
            crafted,
            facts={**crafted.facts, **distortion(crafted.original.numpy(), crafted.image.numpy())},
            png=encode(crafted.image, "PNG", compress_type=zlib.Z_RLE) if keep_png else None,
        )
        for crafted in batch
    ]
