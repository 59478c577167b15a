"""One attack on one metered victim: where the protocol's rules are applied."""

import copy
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from art.attacks.attack import EvasionAttack
from torch import Tensor

from art_od.attacks.bases.attack import Attack, AttackContext
from art_od.attacks.bases.taxonomy import info_of
from art_od.core.batching import FIRST_BATCH, LARGE, AdaptiveBatchSize, in_unit_range, largest_batch, on_canvas
from art_od.core.detections import Detections
from art_od.core.devices import has_bfloat16, sent, true_float32
from art_od.core.errors import ProtocolViolation, UsageError
from art_od.core.identity import derive_seed, digest, seeded, source_digest
from art_od.datasets.base import Sample
from art_od.estimators.detector import mixes_sizes
from art_od.estimators.excerpts import Excerpt
from art_od.estimators.meter import Meter
from art_od.estimators.preprocessing import Repeat
from art_od.evaluation.execution.referee import Referee, decode, encode
from art_od.evaluation.execution.shipping import pack, unpack
from art_od.evaluation.planning.models import Models
from art_od.evaluation.planning.trials import AttackProfile, Setup, Trial
from art_od.evaluation.protocol import ObliviousProtocol, PaperProtocol
from art_od.registry.loading import attack_factory
from art_od.registry.specs import Spec
from art_od.threats.linf import LInfThreat
from art_od.threats.rms import RmsThreat


@dataclass(frozen=True, eq=False)
class Attacked:
    image: Tensor
    """The 8-bit image to score."""
    facts: dict[str, Any]


class Attacker:
    """Building one checks that the trial can run, and is cheap. Accelerating and fitting wait for `get_ready`."""

    def __init__(self, trial: Trial, setup: Setup, models: Models) -> None:
        self.trial, self._setup, self._models = trial, setup, models
        self._meter, self._surrogate_meter = Meter(), Meter()
        self._is_oblivious = isinstance(trial.protocol, ObliviousProtocol)
        self._victim = models.get(trial.victim, defended=not self._is_oblivious).with_changes(meter=self._meter)
        self._samples = min(getattr(trial.protocol, "samples", 1), trial.protocol.queries)
        self._fit: dict[str, int] = {}
        self._findings: dict[str, Any] = {}
        """What building, accelerating and fitting showed, which holds for every image."""
        source = trial.attack.source
        self._factory = attack_factory(source) if isinstance(source, str) else source
        self._info = info_of(self._factory)
        self._surrogates = [models.outline(each).with_changes(meter=self._surrogate_meter) for each in trial.surrogates]
        held = getattr(source, "surrogates", ()) if isinstance(source, Attack) else ()
        self._own_surrogates: list[Any] = list(held)
        self._detectors = [self._victim, *self._surrogates]
        if not self._info.trains:  # Otherwise its options and surrogates decide whether it is fitted, and on what.
            self._check_needs()
        with self._guarding(self._findings):
            self._attack = self._build()
            self._info = info_of(self._attack if hasattr(self._attack, "info") else self._factory)
            self._check_needs()
            self._meter.black_box = self._info.black_box
            self._average_over_randomness()
        if shortfall := getattr(self._attack, "shortfall", None):
            self._findings["shortfall"] = shortfall
        held = self._attack.surrogates if self._info.brings_surrogates else ()
        self._brought = [each for each in held if not any(each is known for known in self._detectors)]
        for each in self._brought:
            each.meter = self._surrogate_meter
        self._own_surrogates += self._brought
        self._protocol = trial.protocol
        if budget := getattr(self._attack, "own_budget", None):
            if self._is_oblivious:
                raise UsageError(f"{trial.attack.label} brings its own protocol, so it cannot take the oblivious one")
            terms = {"queries": budget.queries, "epsilon": budget.levels, "jpeg_quality": trial.protocol.jpeg_quality}
            self._protocol = PaperProtocol(**terms, max_detections=trial.protocol.max_detections)
        self._referee = Referee(self._protocol, self._attack, self._info.threats)
        self._mixes_sizes = (
            isinstance(self._attack, Attack) and self._attack.takes_mixed_sizes and self._has_our_generate
        )
        self._most = self._largest_batch()
        self._room = AdaptiveBatchSize(self._most, grows=setup.batch_size is None)

    def profile(self) -> AttackProfile:
        attack, info, models, trial = self._attack, self._info, self._models, self.trial
        is_built = isinstance(self._factory, EvasionAttack)  # It never sees the context.
        named = trial.surrogates if getattr(attack, "uses_surrogates", True) and not is_built else ()
        victim, surrogates = models.profile(trial.victim), [models.profile(each) for each in named]
        weights = [models.profile(each).weights for each in trial.surrogates]
        weights += [digest(each.model.state_dict()) for each in self._own_surrogates]
        settings = {name: getattr(attack, name, None) for name in attack.attack_params}
        options, surrogate_keys = getattr(self._factory, "keywords", {}), [each.fingerprint for each in surrogates]
        is_readable = isinstance(trial.attack.source, str) and all(each.weights and each.code for each in surrogates)
        code: list[Any] = [
            source_digest([attack, self._factory]),
            trial.attack.files(),
            [each.code for each in surrogates],
        ]
        code.append(Spec.parse(trial.attack.source).target if is_readable else None)
        is_mixed = any(each.uses_bfloat16 for each in (surrogates if info.black_box else (victim, *surrogates)))
        is_mixed |= self._setup.acceleration and any(has_bfloat16(each.device) for each in self._brought)
        with_loss = [*[trial.victim] * ("loss" in info.needs), *named * ("loss" in info.surrogate_needs)]
        if isinstance(attack, Attack) and attack.stops_early:
            settings["stops early"] = True
        return AttackProfile(
            generic_loss_of=tuple(each.label for each in with_loss if models.profile(each).has_generic_loss),
            info=info,
            protocol=self._protocol,
            threat=self._referee.threat,
            key=digest(type(attack), info.version, settings, options, None, surrogate_keys + self._own_surrogates),
            code=digest(code) if is_readable else None,
            # What attacks one image at a time is still scored in batches.
            batch_size=self._most if self._most > 1 else min(FIRST_BATCH, self._setup.batch_size or FIRST_BATCH),
            precision="bfloat16" if is_mixed and self._setup.precision == "auto" else "float32",
            surrogates=(*(each.label for each in named), *(each.name for each in self._own_surrogates)),
            victim_is_surrogate=trial.victim in trial.surrogates or victim.weights in set(weights) - {None},
            is_loaded=getattr(attack, "is_loaded", False) is True,
        )

    @property
    def attacks_nms(self) -> bool:
        return "NMS" in self._info.taxonomy.components

    def get_ready(self, fitted: bytes | None = None) -> None:
        """Swap the accelerated models in behind the attack's detectors, and fit, unless another worker has."""
        if self._fit:
            return
        pairs = [(self._victim, self.trial.victim)] * (not self._info.black_box)
        if self._info.surrogate_needs or self._info.trains:
            pairs += zip(self._surrogates, self.trial.surrogates, strict=True)
        notes = []
        for detector, named in pairs:
            fast = self._models.get(named, accelerated=True, defended=detector is self._victim)
            detector.use_model(fast.model)
            notes.append(fast.not_accelerated)
        for detector in self._brought if self._setup.acceleration else ():
            fast = detector.accelerated(self._setup.precision)
            detector.use_model(fast.model)
            notes.append(fast.not_accelerated)
        if any(notes):
            self._findings |= {"not_accelerated": list(filter(None, notes)), "is_plain": all(notes)}
        if fitted is not None:
            self._attack, self._fit, self._findings = unpack(fitted, self._detectors)
            return
        if self._info.trains:
            with seeded(derive_seed(self._setup.seed, "fit"), self._victim.device), self._guarding(self._findings):
                self._attack.fit(self._setup.train_data)
            if not (self._meter.usable_gradients and self._surrogate_meter.usable_gradients):
                self._findings["gradients_failed"] = True
        self._fit = {"fit_victim_queries": self._meter.used, "fit_surrogate_queries": self._surrogate_meter.used}

    def fitted(self) -> bytes:
        self.get_ready()
        return pack((self._attack, self._fit, self._findings), self._detectors)

    def attack_in_parts(self, samples: Sequence[Sample], references: Sequence[Detections]) -> list[Attacked]:
        """`attack`, in batches that suit the attack and the device's memory."""
        sizes = [(sample.image.shape[1], sample.image.shape[2]) for sample in samples]
        if max(map(math.prod, sizes)) > LARGE and self._suits_excerpts:
            return [each for pair in zip(samples, references, strict=True) for each in self._attack_large(*pair)]
        return self._room.in_parts(
            sizes, lambda part: self.attack(samples[part], references[part]), mixed=self._mixes_sizes
        )

    def attack(self, samples: Sequence[Sample], references: Sequence[Detections]) -> list[Attacked]:
        """Attack one batch, raising if a rule is broken."""
        victim, protocol, count, attack = self._victim, self._protocol, len(samples), self._attack
        seeds = [derive_seed(self._setup.seed, "attack", str(sample.id)) for sample in samples]
        originals = [sample.image for sample in samples]
        levels, sizes = on_canvas(originals)
        levels = sent(levels, victim.device) if self._has_our_generate else levels
        x = victim.convention.from_inner(in_unit_range(levels)).contiguous()

        self._meter.reset(protocol.queries * count)
        self._surrogate_meter.reset(None)
        facts: dict[str, Any] = {"device": str(victim.device)}
        try:
            with seeded(seeds[0], victim.device), self._guarding(facts):
                started = time.perf_counter()
                result = self._generated(x, references, seeds, sizes)
                # Reading the meter also waits for the device, so that the time is true.
                failed = self._meter.usable_gradients < 0.5 or not self._surrogate_meter.usable_gradients
                facts["seconds"] = (time.perf_counter() - started) / count
        finally:
            if self._meter.violation:
                raise ProtocolViolation(self._meter.violation)
        facts |= {
            "surrogate_queries": -(-self._surrogate_meter.used // count),
            # With nothing to attack, an objective may rightly have no gradient.
            "gradients_failed": None if failed and not any(map(len, references)) else failed,
            **({"tile": tile} if (tile := getattr(attack, "tile_side", None)) else {}),
            **self._fit,
            **self._findings,
        }
        judged = self._referee.judged(attack, originals, result, tuple(x.shape), victim.convention, victim.excerpt)
        goals = (attack.goals if isinstance(attack, Attack) else None) or [None] * count
        return [
            self._finished(image, goal, {**facts, "queries": queries, **own})
            for (image, own), goal, queries in zip(judged, goals, self._queries_of_each(count), strict=True)
        ]

    def _attack_large(self, sample: Sample, reference: Detections) -> list[Attacked]:
        if (excerpt := Excerpt.of(self._victim, sample.image)) is None:
            return self.attack([sample], [reference])
        self._victim.excerpt = excerpt
        try:
            return self.attack([sample._replace(image=excerpt.image)], [excerpt.inward(reference)])
        finally:
            self._victim.excerpt = None

    @property
    def _suits_excerpts(self) -> bool:
        is_ours = self._has_our_generate and self._attack.suits_excerpts and mixes_sizes(self._victim)
        return is_ours and type(self._referee.threat) in (LInfThreat, RmsThreat)

    @property
    def _has_our_generate(self) -> bool:
        """Any other `generate` expects NumPy arrays, as ART's do."""
        return getattr(self._attack.generate, "__func__", None) is Attack.generate

    def _generated(self, x: Tensor, references: Sequence[Detections], seeds: list[int], sizes: Any) -> Any:
        attack = self._attack
        if self._has_our_generate:
            return attack.generate(x, copy.deepcopy(list(references)), seeds=seeds, canvas_sizes=sizes)
        y = [each.to_dict() for each in references]
        if isinstance(attack, Attack):
            return attack.generate(x.numpy(), y, seeds=seeds)
        return attack.generate(x.numpy(), [{key: each[key] for key in ("boxes", "labels", "scores")} for each in y])

    def _queries_of_each(self, count: int) -> list[int]:
        """The meter sees only batches, so the attack's own list is taken where it adds up to what was counted."""
        meter = self._meter
        told = [meter.samples * each for each in getattr(self._attack, "queries_spent", ())]
        if len(told) != count or sum(told) != meter.used:
            return [-(-meter.used // count)] * count
        if max(told) > self._protocol.queries:
            meter.refuse(f"the attack went over its query budget: {max(told)} queries for one image")
        return told

    def _largest_batch(self) -> int:
        own = self._attack.batch_size if isinstance(self._attack, Attack) else 1
        most = largest_batch(self._setup.batch_size, self._victim.device)
        is_free = own > 1 and self._has_our_generate and (self._setup.batch_size or self._mixes_sizes)
        return most if is_free else min(most, own)

    def _finished(self, image: Tensor, goal: Any, facts: dict[str, Any]) -> Attacked:
        if (quality := self._protocol.jpeg_quality) is not None:
            image = decode(encode(image, "JPEG", quality=quality))
        if goal is not None:
            boxes = (self._victim.excerpt.outward(goal.objects) if self._victim.excerpt else goal.objects).boxes
            objects = {"boxes": boxes.tolist(), "labels": goal.objects.labels.tolist()}
            facts["goal"] = {"objects": objects, "iou": goal.iou, "hidden": goal.hidden}
        return Attacked(image, facts)

    @contextmanager
    def _guarding(self, facts: dict[str, Any]) -> Iterator[None]:
        """Whatever the attack does to a model's weights is undone, and noted in `facts`."""
        self._models.guard_weights()
        try:
            with true_float32() if self._setup.precision == "float32" else nullcontext():
                yield
        finally:
            if self._models.restore_weights():
                facts["changed_weights"] = True

    def _check_needs(self) -> None:
        info, name = self._info, f"the attack {self.trial.attack.label}"
        self._victim.require(*info.needs, needed_by=name)
        if self.trial.protocol.threat.kind == "rms" and "rms" not in info.threats:
            raise UsageError(f"{name} does not work under an RMS or L2 bound; auto, noise and TOG do")
        if info.surrogate_needs and not (self._surrogates or self._own_surrogates or info.brings_surrogates):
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
        span, is_rms = victim.convention.span, protocol.threat.kind == "rms" and "rms" in self._info.threats
        # Without annotations all predictions above the label threshold are scored, and only confident ones attacked.
        aims_at_all = bool(self._setup.class_names) or victim.confidence <= protocol.label_threshold
        others = set(self.trial.score_on) - {self.trial.victim} or self._is_oblivious
        context = AttackContext(
            eps=span if is_rms else protocol.epsilon / 255 * span,
            rms=protocol.rms / 255 * span if is_rms and protocol.rms else None,
            l2=protocol.l2 * span if is_rms and protocol.l2 else None,
            queries=protocol.queries // self._meter.samples,
            surrogates=tuple(self._surrogates),
            scored_as_seen=aims_at_all and not (protocol.jpeg_quality or self._setup.class_map or others),
        )
        if isinstance(source, EvasionAttack):
            # An attack that is already built moves to the metered victim, with any inner attacks that it holds.
            if isinstance(source, Attack) and (is_rms or (source.stops_early and not context.scored_as_seen)):
                source = copy.copy(source)  # It could not have known the threat, or how its images are scored.
                own = {} if is_rms else {"eps": source.allowed_bound * span, "queries": source.queries}
                source.context = replace(context, surrogates=(), **own)  # type: ignore[arg-type]
            theirs = source.estimator
            victim.set_params(channels_first=theirs.channels_first, clip_values=theirs.clip_values)
            metered = tuple(each.with_changes(meter=self._surrogate_meter) for each in self._own_surrogates)
            self._detectors += metered
            replaced = {id(getattr(source, "surrogates", None)): metered} if metered else {}
            return copy.deepcopy(source, {**replaced, id(theirs): victim})
        with seeded(derive_seed(self._setup.seed, "build"), victim.device):
            attack = source(victim, context=context)
        if not isinstance(attack, EvasionAttack):
            raise TypeError(f"an attack factory must return an ART EvasionAttack, not a {type(attack).__name__}")
        return attack
