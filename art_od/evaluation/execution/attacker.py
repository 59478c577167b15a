"""One attack on one metered victim: where the protocol's rules are applied."""

import copy
import functools
import inspect
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from art.attacks.attack import EvasionAttack
from torch import Tensor

from art_od.attacks.bases.attack import Attack, AttackContext
from art_od.attacks.bases.fitting import LearningAttack
from art_od.attacks.bases.published import PublishedAttack
from art_od.attacks.bases.taxonomy import info_of
from art_od.core.detections import Detections
from art_od.core.errors import ProtocolViolation, UsageError
from art_od.core.identity import derive_seed, digest, seeded
from art_od.datasets.base import Sample
from art_od.estimators.meter import Meter
from art_od.estimators.preprocessing import Repeat
from art_od.evaluation.execution.referee import check_constraint, decode, encode, ranges_of, to_eight_bits, views_of
from art_od.evaluation.execution.shipping import pack, unpack
from art_od.evaluation.planning.models import Models
from art_od.evaluation.planning.trials import AttackProfile, Setup, Trial
from art_od.registry.loading import attack_factory


@dataclass(frozen=True, eq=False)
class Attacked:
    image: Tensor
    """The 8-bit image to score."""
    facts: dict[str, Any]


class Attacker:
    """Building one checks that the trial can run, and is cheap. Tuning and fitting wait for the first image."""

    def __init__(self, trial: Trial, setup: Setup, models: Models) -> None:
        self.trial, self._setup, self._models = trial, setup, models
        self._meter, self._surrogate_meter = Meter(), Meter()
        self._victim = models.get(trial.victim)._view(_meter=self._meter)
        self._samples = min(getattr(trial.protocol, "samples", 1), trial.protocol.queries)
        self._fit: dict[str, int] = {}
        self._largest_batch = sys.maxsize
        source = trial.attack.source
        self._factory = attack_factory(source) if isinstance(source, str) else source
        self._info = info_of(self._factory)
        # Our own attacks leave surrogates alone until they run, so a study need not load every pair twice.
        self._is_ours = getattr(getattr(self._factory, "func", None), "__module__", "").startswith("art_od.")
        surrogate = models.outline if self._is_ours else functools.partial(models.get, defended=False)
        self._surrogates = [surrogate(each)._view(_meter=self._surrogate_meter) for each in trial.surrogates]
        held = getattr(source, "surrogates", ()) if isinstance(source, Attack) else ()
        self._own_surrogates: list[Any] = list(held)
        self._detectors = [self._victim, *self._surrogates]
        if self._is_ours and self._info.trains:
            # Its options and surrogates decide whether it must be fitted, and on which detector.
            self._info = replace(self._info, needs=(), trains=False)
        self._check_needs()
        self._attack = self._build()
        if hasattr(self._attack, "info"):
            self._info = info_of(self._attack)
            self._check_needs()
        self._meter.black_box = self._info.black_box
        self._average_over_randomness()

    def profile(self) -> AttackProfile:
        attack, info, models = self._attack, self._info, self._models
        is_known = type(attack).__module__.startswith(("art_od.", "art."))
        uses_none = not info.surrogate_needs and (not info.trains or not hasattr(attack, "surrogates"))
        surrogates = () if is_known and uses_none else self.trial.surrogates
        weights = [models.profile(each).weights for each in surrogates]
        weights += [digest(each.model.state_dict()) for each in self._own_surrogates]
        settings = {name: getattr(attack, name, None) for name in attack.attack_params}
        # Other people's attacks count by their code too, so that editing one never brings back old results.
        code = None if is_known else [self._factory, [f for f in vars(type(attack)).values() if inspect.isfunction(f)]]
        tuned = surrogates if info.black_box else (self.trial.victim, *surrogates)
        is_mixed = self._setup.precision == "auto" and any(models.profile(each).uses_bfloat16 for each in tuned)
        surrogate_keys = [models.profile(each).key for each in surrogates] + self._own_surrogates
        return AttackProfile(
            key=digest(
                type(attack), info.version, settings, getattr(self._factory, "keywords", {}), code, surrogate_keys
            ),
            info=info,
            batch_size=attack.batch_size if isinstance(attack, Attack) else 1,
            changed_share=getattr(attack, "changed_share", None),
            precision="bfloat16" if is_mixed else "float32",
            surrogates=(*(each.label for each in surrogates), *(each.name for each in self._own_surrogates)),
            victim_is_surrogate=models.profile(self.trial.victim).weights in weights,
            own_budget=attack.own_budget if isinstance(attack, PublishedAttack) else None,
            view_ranges=vars(ranges) if (ranges := ranges_of(attack)) else None,
            is_loaded=isinstance(attack, LearningAttack) and attack.is_loaded,
        )

    @property
    def attacks_nms(self) -> bool:
        return "NMS" in self._info.taxonomy.components

    def get_ready(self, fitted: bytes | None = None) -> None:
        """Swap the tuned models in behind the attack's detectors, and fit, unless another worker has."""
        if self._fit:
            return
        if not self._info.black_box:
            self._victim._model = self._models.get(self.trial.victim, tuned=True).model
        if self._info.surrogate_needs or self._info.trains:
            for surrogate, named in zip(self._surrogates, self.trial.surrogates, strict=True):
                surrogate._model = self._models.get(named, tuned=True).model
        if fitted is not None:
            self._attack, self._fit = unpack(fitted, self._detectors)
            return
        if self._info.trains:
            with seeded(derive_seed(self._setup.seed, "fit"), self._victim.device):
                self._attack.fit(self._setup.train_data)
        self._fit = {"fit_victim_queries": self._meter.used, "fit_surrogate_queries": self._surrogate_meter.used}

    def fitted(self) -> bytes:
        self.get_ready()
        return pack((self._attack, self._fit), self._detectors)

    def attack_in_parts(self, samples: Sequence[Sample], references: Sequence[Detections]) -> list[Attacked]:
        """`attack`, in batches that are halved for good whenever the device runs out of memory."""
        results: list[Attacked] = []
        while len(results) < len(samples):
            part = slice(len(results), len(results) + self._largest_batch)
            try:
                results += self.attack(samples[part], references[part])
            except torch.OutOfMemoryError:
                if len(samples[part]) == 1:
                    raise
                self._largest_batch = len(samples[part]) // 2
        return results

    def attack(self, samples: Sequence[Sample], references: Sequence[Detections]) -> list[Attacked]:
        """Attack images of one size, raising if a rule is broken."""
        victim, protocol, count = self._victim, self.trial.protocol, len(samples)
        x = victim.convention.from_inner(torch.stack([sample.image for sample in samples]) / 255).contiguous().numpy()
        seeds = [derive_seed(self._setup.seed, "attack", str(sample.id)) for sample in samples]
        y, keywords = [each.to_dict() for each in references], {"seeds": seeds}
        if not isinstance(self._attack, Attack):
            y, keywords = [{key: each[key] for key in ("boxes", "labels", "scores")} for each in y], {}

        self._meter.reset(protocol.queries * count)
        self._surrogate_meter.reset(None)
        started = time.perf_counter()
        try:
            with seeded(seeds[0], victim.device):
                result = self._attack.generate(x, y, **keywords)
        finally:
            if self._meter.violation:
                raise ProtocolViolation(self._meter.violation)
        facts = {
            "seconds": (time.perf_counter() - started) / count,
            "queries": -(-self._meter.used // count),
            "surrogate_queries": -(-self._surrogate_meter.used // count),
            "gradients_failed": self._meter.gradients_failed,
            **self._fit,
        }
        images = to_eight_bits(result, x.shape, victim.convention)
        goals = (self._attack.goals if isinstance(self._attack, Attack) else None) or [None] * count
        views = views_of(self._attack, count)
        return [self._refereed(*each, facts) for each in zip(samples, images, goals, views, strict=True)]

    def _refereed(self, sample: Sample, image: Tensor, goal: Any, view: Any, facts: dict[str, Any]) -> Attacked:
        protocol = self.trial.protocol
        check_constraint(self._attack, sample.image, image, view, epsilon=protocol.epsilon)
        if view is not None:
            facts = {**facts, "view": vars(view)}
        if protocol.jpeg_quality is not None:
            image = decode(encode(image, "JPEG", quality=protocol.jpeg_quality))
        if goal is not None:
            objects = {"boxes": goal.objects.boxes.tolist(), "labels": goal.objects.labels.tolist()}
            facts = {**facts, "goal": {"objects": objects, "iou": goal.iou, "hidden": goal.hidden}}
        return Attacked(image, facts)

    def _check_needs(self) -> None:
        info, name = self._info, f"the attack {self.trial.attack.label}"
        self._victim.require(*info.needs, needed_by=name)
        if info.surrogate_needs and not self._surrogates and not self._own_surrogates:
            raise UsageError(f"{name} works on other detectors; name at least one with --surrogate")
        for surrogate in self._surrogates:
            surrogate.require(*info.surrogate_needs, needed_by=name)
        if info.trains and self._setup.train_data is None:
            raise UsageError(f"{name} learns from other images first; name them with --train-data")

    def _average_over_randomness(self) -> None:
        """Each of a white-box attack's steps sees several draws of a random defence, and pays a query for each."""
        if self._samples > 1 and not self._info.black_box and self._models.profile(self.trial.victim).is_random:
            self._victim.set_params(
                preprocessing_defences=[Repeat(self._samples), *self._victim.preprocessing_defences]
            )
            self._meter.samples = self._samples
            self._attack = self._build()

    def _build(self) -> EvasionAttack:
        protocol, victim, source = self.trial.protocol, self._victim, self._factory
        if isinstance(source, EvasionAttack):
            # An attack that is already built moves to the metered victim, with any inner attacks that it holds.
            theirs = source.estimator
            victim.set_params(channels_first=theirs.channels_first, clip_values=theirs.clip_values)
            metered = tuple(each._view(_meter=self._surrogate_meter) for each in self._own_surrogates)
            self._detectors += metered
            replaced = {id(getattr(source, "surrogates", None)): metered} if metered else {}
            return copy.deepcopy(source, {**replaced, id(theirs): victim})
        eps = protocol.epsilon / 255 * victim.convention.span
        context = AttackContext(
            eps=eps, queries=protocol.queries // self._meter.samples, surrogates=tuple(self._surrogates)
        )
        with seeded(derive_seed(self._setup.seed, "build"), victim.device):
            attack = source(victim, context=context)
        if not isinstance(attack, EvasionAttack):
            raise TypeError(f"an attack factory must return an ART EvasionAttack, not a {type(attack).__name__}")
        return attack
