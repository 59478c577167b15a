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

from art_od.attacks.auto.patch import AutoPatch
from art_od.attacks.auto.transfer import AutoTransfer
from art_od.attacks.auto.warm_ups import WarmUps
from art_od.attacks.auto.white_box import Auto
from art_od.attacks.bases.attack import Attack, AttackContext
from art_od.attacks.bases.taxonomy import info_of
from art_od.attacks.corruption import Corruption
from art_od.core.batching import FIRST_BATCH, LARGE, AdaptiveBatchSize, Size, in_unit_range, largest_batch, on_canvas
from art_od.core.detections import Detections
from art_od.core.devices import has_bfloat16, sent, true_float32
from art_od.core.errors import ProtocolViolation, UsageError
from art_od.core.identity import derive_seed, digest, seeded, source_digest
from art_od.datasets.base import Sample
from art_od.estimators.detector import Detector, mixes_sizes
from art_od.estimators.excerpts import Excerpt
from art_od.estimators.masking import GradientCheck, straight_through_steps, views_of
from art_od.estimators.meter import Meter
from art_od.estimators.preprocessing import Repeat
from art_od.metrics.outcomes import Goal
from art_od.registry.loading import attack_factory
from art_od.registry.specs import Spec
from art_od.results.facts import AttackFacts, StoredGoal
from art_od.results.protocol import ObliviousProtocol, PaperProtocol, Protocol
from art_od.run.trials import Named, Trial
from art_od.run.workers.models import Models
from art_od.run.workers.profiles import AttackProfile, Setup
from art_od.run.workers.referee import Accepted, Referee, decode, encode
from art_od.run.workers.shipping import pack, unpack
from art_od.threats.linf import LInfThreat
from art_od.threats.rms import RmsThreat

_FREE_DRAWS = 4


@dataclass(frozen=True, eq=False)
class Attacked:
    image: Tensor
    """The 8-bit image to score."""
    facts: AttackFacts


class Attacker:
    """Building one checks that the trial can run, and is cheap. Accelerating and fitting wait for `get_ready`."""

    def __init__(self, trial: Trial, setup: Setup, models: Models) -> None:
        self.trial = trial
        self._setup = setup
        self._options = setup.options
        self._models = models
        self._is_ready = False
        # A faint change is no larger than the rounding of bfloat16, which then misleads the gradient.
        self._precision = "float32" if trial.protocol.rms or trial.protocol.l2 else setup.options.precision
        self._is_oblivious = isinstance(trial.protocol, ObliviousProtocol)
        self._common_facts = AttackFacts()
        """What building, accelerating and fitting showed, which holds for every image."""

        self._meter = Meter()
        self._surrogate_meter = Meter()
        seen = trial.victim.undefended if self._is_oblivious else trial.victim
        self._victim = models.get(seen).with_changes(meter=self._meter)
        self._surrogates = [models.outline(each).with_changes(meter=self._surrogate_meter) for each in trial.surrogates]
        self._detectors = [self._victim, *self._surrogates]

        source = trial.attack.source
        self._factory = attack_factory(source) if isinstance(source, str) else source
        self._info = info_of(self._factory)
        self._own_surrogates: list[Any] = list(getattr(source, "surrogates", ())) if isinstance(source, Attack) else []
        if not self._info.trains:  # Otherwise its options and surrogates decide whether it is fitted, and on what.
            self._check_needs()
        with self._guarding(self._common_facts):
            self._attack = self._build()
            self._info = info_of(self._attack if hasattr(self._attack, "info") else self._factory)
            self._check_needs()
            self._meter.black_box = self._info.black_box
            self._average_over_randomness()
        self._common_facts.shortfall = self._attack.shortfall if isinstance(self._attack, Attack) else None
        self._brought = self._meter_brought_surrogates()
        self._gradient_check = GradientCheck(self._victim)

        self._protocol = self._own_protocol()
        self._referee = Referee(self._protocol, self._attack, self._info.threats)
        self._mixes_sizes = self._has_our_generate and self._attack.takes_mixed_sizes
        self._most_images = self._largest_batch()
        self._batch_size = AdaptiveBatchSize(self._most_images, grows=self._options.batch_size is None)

    def profile(self) -> AttackProfile:
        trial = self.trial
        models = self._models
        is_built = isinstance(self._factory, EvasionAttack)  # It never sees the context.
        used = trial.surrogates if getattr(self._attack, "uses_surrogates", True) and not is_built else ()
        surrogate_weights = {models.profile(each).weights for each in trial.surrogates} - {None}
        surrogate_weights |= {digest(each.model.state_dict()) for each in self._own_surrogates}
        has_victims_weights = models.profile(trial.victim).weights in surrogate_weights
        with_loss = [trial.victim] if "loss" in self._info.needs else []
        if "loss" in self._info.surrogate_needs:
            with_loss += used
        batch_size = self._most_images
        if batch_size == 1:  # What attacks one image at a time is still scored in batches.
            batch_size = min(FIRST_BATCH, self._options.batch_size or FIRST_BATCH)
        return AttackProfile(
            info=self._info,
            protocol=self._protocol,
            threat=self._referee.threat,
            key=self._key(used),
            code=self._code(used),
            batch_size=batch_size,
            precision="bfloat16" if self._uses_bfloat16(used) else "float32",
            surrogates=(*(each.label for each in used), *(each.name for each in self._own_surrogates)),
            victim_is_surrogate=trial.victim.undefended in trial.surrogates or has_victims_weights,
            generic_loss_of=tuple(each.label for each in with_loss if models.profile(each).has_generic_loss),
            is_loaded=getattr(self._attack, "is_loaded", False) is True,
        )

    @property
    def attacks_nms(self) -> bool:
        return "NMS" in self._info.taxonomy.components

    def share(self, warm_ups: WarmUps) -> None:
        if isinstance(self._attack, AutoTransfer) and self.trial.victims_in_all > 1:
            self._attack.share_warm_ups(warm_ups, self.trial.victims_in_all)

    def get_ready(self, fitted: bytes | None = None) -> None:
        """Accelerate the attack's detectors, and fit it, unless another worker has `fitted` it."""
        if self._is_ready:
            return
        self._accelerate()
        if not self._info.black_box and not self._info.control:
            self._common_facts.straight_through = straight_through_steps(self._victim)
        if fitted is not None:
            self._attack, self._common_facts = unpack(fitted, self._detectors)
        else:
            self._fit()
        self._is_ready = True

    def fitted(self) -> bytes:
        self.get_ready()
        return pack((self._attack, self._common_facts), self._detectors)

    def attack_in_parts(self, samples: Sequence[Sample], references: Sequence[Detections]) -> list[Attacked]:
        """`attack`, in batches that suit the attack and the device's memory."""
        sizes = [(sample.image.shape[1], sample.image.shape[2]) for sample in samples]
        if max(map(math.prod, sizes)) > LARGE and self._suits_excerpts:
            return [each for pair in zip(samples, references, strict=True) for each in self._attack_large(*pair)]
        return self._batch_size.in_parts(
            sizes, lambda part: self.attack(samples[part], references[part]), mixed=self._mixes_sizes
        )

    def attack(self, samples: Sequence[Sample], references: Sequence[Detections]) -> list[Attacked]:
        """Attack one batch, raising if a rule is broken."""
        victim = self._victim
        count = len(samples)
        seeds = [derive_seed(self._options.seed, "attack", str(sample.id)) for sample in samples]
        originals = [sample.image for sample in samples]
        levels, sizes = on_canvas(originals)
        if self._has_our_generate:
            levels = sent(levels, victim.device)
        x = victim.convention.from_inner(in_unit_range(levels)).contiguous()

        self._meter.reset(self._protocol.queries * count)
        self._surrogate_meter.reset(None)
        facts = replace(self._common_facts, device=str(victim.device))
        try:
            with seeded(seeds[0], victim.device), self._guarding(facts):
                started = time.perf_counter()
                result = self._generated(x, references, seeds, sizes)
                # Reading the meter also waits for the device, so that the time is true.
                failed = self._meter.usable_gradients < 0.5 or not self._surrogate_meter.usable_gradients
                facts.seconds = (time.perf_counter() - started) / count
        finally:
            if self._meter.violation:
                raise ProtocolViolation(self._meter.violation)
        # With nothing to attack, an objective may rightly have no gradient.
        is_excused = failed and not any(map(len, references))
        if not facts.gradients_failed and not is_excused:
            facts.gradients_failed = failed
        facts.surrogate_queries = math.ceil(self._surrogate_meter.used / count)
        facts.tile = getattr(self._attack, "tile_side", None) or None

        accepted = self._referee.accept(
            self._attack, originals, result, tuple(x.shape), victim.convention, victim.excerpt
        )
        goals = (self._attack.goals if isinstance(self._attack, Attack) else None) or [None] * count
        results = [
            self._finished(image, goal, replace(facts, queries=queries))
            for image, goal, queries in zip(accepted, goals, self._queries_of_each(count), strict=True)
        ]
        if isinstance(self._attack, Auto):
            pairs = zip(originals, references, results, strict=True)
            self._test_gradient([(original, result.facts) for original, reference, result in pairs if len(reference)])
        return results

    def _test_gradient(self, attacked: list[tuple[Tensor, AttackFacts]]) -> None:
        """Verdicts rest on `auto`, so its gradient is tested, unless early wins in most images show it to be sound."""
        unfinished = [
            (original, facts) for original, facts in attacked if facts.queries >= max(2, self._attack.queries)
        ]
        if 2 * len(unfinished) < len(attacked):
            return
        for original, facts in unfinished:
            if not facts.gradients_failed:
                facts.gradients_failed = self._gradient_check.misleads(sent(original, self._victim.device)[None] / 255)

    # Building the attack

    def _check_needs(self) -> None:
        info = self._info
        name = f"the attack {self.trial.attack.label}"
        self._victim.require(*info.needs, needed_by=name)
        if self.trial.protocol.threat.kind == "rms" and "rms" not in info.threats:
            raise UsageError(f"{name} does not work under an RMS or L2 bound; auto, noise and TOG do")
        if info.surrogate_needs and not (self._surrogates or self._own_surrogates or info.brings_surrogates):
            raise UsageError(f"{name} works on other detectors; name at least one with --surrogate")
        for surrogate in self._surrogates:
            surrogate.require(*info.surrogate_needs, needed_by=name)
        if info.trains and self._setup.train_data is None:
            raise UsageError(f"{name} learns from other images first; name them with --train-data")

    def _context(self) -> AttackContext:
        protocol = self.trial.protocol
        span = self._victim.convention.span
        is_rms = protocol.threat.kind == "rms" and "rms" in self._info.threats
        # Without annotations all predictions above the label threshold are scored, and only confident ones attacked.
        aims_at_all = bool(self._setup.class_names) or self._victim.confidence <= protocol.label_threshold
        is_scored_elsewhere = len(self.trial.scorers) > 1 or self._is_oblivious
        is_scored_otherwise = protocol.jpeg_quality or self._options.class_map
        return AttackContext(
            eps=span if is_rms else protocol.epsilon / 255 * span,
            rms=protocol.rms / 255 * span if is_rms and protocol.rms else None,
            l2=protocol.l2 * span if is_rms and protocol.l2 else None,
            queries=protocol.queries // self._meter.samples,
            surrogates=tuple(self._surrogates),
            scored_as_seen=aims_at_all and not is_scored_elsewhere and not is_scored_otherwise,
        )

    def _build(self) -> EvasionAttack:
        if isinstance(self._factory, EvasionAttack):
            return self._moved_to_victim(self._factory)
        with seeded(derive_seed(self._options.seed, "build"), self._victim.device):
            attack = self._factory(self._victim, context=self._context())
        if not isinstance(attack, EvasionAttack):
            raise TypeError(f"an attack factory must return an ART EvasionAttack, not a {type(attack).__name__}")
        return attack

    def _moved_to_victim(self, built: EvasionAttack) -> EvasionAttack:
        """A copy of an attack that is already built, and of any inner attacks that it holds, on the metered victim."""
        context = replace(self._context(), surrogates=())
        is_rms = bool(context.rms or context.l2)
        if isinstance(built, Attack) and (is_rms or (built.stops_early and not context.scored_as_seen)):
            # It could not have known the threat, or how its images are scored.
            if not is_rms:
                eps = built.allowed_bound * self._victim.convention.span
                context = replace(context, eps=eps, queries=built.queries)
            built = copy.copy(built)
            built.context = context
        theirs = built.estimator
        self._victim.set_params(channels_first=theirs.channels_first, clip_values=theirs.clip_values)
        replacements: dict[int, Any] = {id(theirs): self._victim}
        metered = tuple(each.with_changes(meter=self._surrogate_meter) for each in self._own_surrogates)
        if metered:
            self._detectors += metered
            replacements[id(getattr(built, "surrogates", None))] = metered
        return copy.deepcopy(built, replacements)

    def _average_over_randomness(self) -> None:
        """Let each step of a white-box attack see several draws of a random defence.

        Under the adaptive protocol each draw costs a query. Under any other, our own attacks get a few for nothing.
        """
        if self._info.black_box or self._is_oblivious or not self._models.profile(self.trial.victim).is_random:
            return
        protocol = self.trial.protocol
        draws = min(getattr(protocol, "samples", 1), protocol.queries)
        self._meter.samples = draws
        if draws == 1 and isinstance(self._attack, Auto | AutoPatch) and views_of(self._victim) == 1:
            draws = _FREE_DRAWS
        if draws > 1:
            self._victim.set_params(preprocessing_defences=[Repeat(draws), *self._victim.preprocessing_defences])
            self._attack = self._build()

    def _meter_brought_surrogates(self) -> list[Detector]:
        """The detectors that the attack has loaded by itself."""
        held = self._attack.surrogates if self._info.brings_surrogates else ()
        brought = [each for each in held if not any(each is known for known in self._detectors)]
        for each in brought:
            each.meter = self._surrogate_meter
        self._own_surrogates += brought
        return brought

    def _own_protocol(self) -> Protocol:
        """The trial's, unless the attack's preset brings a budget."""
        asked = self.trial.protocol
        budget = getattr(self._attack, "own_budget", None)
        if not budget:
            return asked
        if self._is_oblivious:
            raise UsageError(f"{self.trial.attack.label} brings its own protocol, so it cannot take the oblivious one")
        return PaperProtocol(
            queries=budget.queries,
            epsilon=budget.levels,
            jpeg_quality=asked.jpeg_quality,
            max_detections=asked.max_detections,
        )

    def _largest_batch(self) -> int:
        own = self._attack.batch_size if isinstance(self._attack, Attack) else 1
        most = largest_batch(self._options.batch_size, self._victim.device)
        is_free = own > 1 and self._has_our_generate and (self._options.batch_size or self._mixes_sizes)
        return most if is_free else min(most, own)

    # Its profile

    def _key(self, surrogates: Sequence[Named]) -> str:
        attack = self._attack
        settings = {name: getattr(attack, name, None) for name in attack.attack_params}
        options = getattr(self._factory, "keywords", {})
        stops_early = isinstance(attack, Attack) and attack.stops_early
        fingerprints = [self._models.profile(each).fingerprint for each in surrogates]
        surrogate_keys = [*fingerprints, *self._own_surrogates]
        return digest(type(attack), self._info.version, settings, options, stops_early, surrogate_keys)

    def _code(self, surrogates: Sequence[Named]) -> str | None:
        named = self.trial.attack
        profiles = [self._models.profile(each) for each in surrogates]
        if named.spec is None or not all(each.weights and each.code for each in profiles):
            return None
        functions = [self._attack.made_by] if isinstance(self._attack, Corruption) else []
        source = source_digest([self._attack, self._factory, *functions])
        return digest(source, named.files(), [each.code for each in profiles], Spec.parse(named.spec).target)

    def _uses_bfloat16(self, surrogates: Sequence[Named]) -> bool:
        if self._precision != "auto":
            return False
        if self._options.acceleration and any(has_bfloat16(each.device) for each in self._brought):
            return True
        with_gradients = surrogates if self._info.black_box else (self.trial.victim, *surrogates)
        return any(self._models.profile(each).uses_bfloat16 for each in with_gradients)

    # Getting ready

    def _accelerate(self) -> None:
        """Swap the accelerated models in behind the attack's detectors."""
        named = [] if self._info.black_box else [(self._victim, self.trial.victim)]
        if self._info.surrogate_needs or self._info.trains:
            named += zip(self._surrogates, self.trial.surrogates, strict=True)
        pairs = [(detector, self._models.get(name, precision=self._precision)) for detector, name in named]
        if self._options.acceleration:
            pairs += [(detector, detector.accelerated(self._precision)) for detector in self._brought]
        for detector, fast in pairs:
            detector.use_model(fast.model)
        causes = [fast.not_accelerated for _, fast in pairs if fast.not_accelerated]
        self._common_facts.not_accelerated = causes
        self._common_facts.is_plain = 0 < len(causes) == len(pairs)

    def _fit(self) -> None:
        facts = self._common_facts
        if self._info.trains:
            with seeded(derive_seed(self._options.seed, "fit"), self._victim.device), self._guarding(facts):
                self._attack.fit(self._setup.train_data)
            if not (self._meter.usable_gradients and self._surrogate_meter.usable_gradients):
                facts.gradients_failed = True
        facts.fit_victim_queries = self._meter.used
        facts.fit_surrogate_queries = self._surrogate_meter.used

    # Attacking

    @property
    def _has_our_generate(self) -> bool:
        """Any other `generate` expects NumPy arrays, as ART's do."""
        return getattr(self._attack.generate, "__func__", None) is Attack.generate

    @property
    def _suits_excerpts(self) -> bool:
        is_ours = self._has_our_generate and self._attack.suits_excerpts and mixes_sizes(self._victim)
        return is_ours and type(self._referee.threat) in (LInfThreat, RmsThreat)

    def _attack_large(self, sample: Sample, reference: Detections) -> list[Attacked]:
        excerpt = Excerpt.of(self._victim, sample.image)
        if excerpt is None:
            return self.attack([sample], [reference])
        self._victim.excerpt = excerpt
        try:
            return self.attack([sample._replace(image=excerpt.image)], [excerpt.inward(reference)])
        finally:
            self._victim.excerpt = None

    def _generated(
        self, x: Tensor, references: Sequence[Detections], seeds: list[int], sizes: list[Size] | None
    ) -> Any:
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
            return [math.ceil(meter.used / count)] * count
        if max(told) > self._protocol.queries:
            meter.refuse(f"the attack went over its query budget: {max(told)} queries for one image")
        return told

    def _finished(self, accepted: Accepted, goal: Goal | None, facts: AttackFacts) -> Attacked:
        image = accepted.image
        if self._protocol.jpeg_quality is not None:
            image = decode(encode(image, "JPEG", quality=self._protocol.jpeg_quality))
        facts.evidence = dict(accepted.evidence)
        facts.left_own_limit = accepted.left_own_limit
        if goal is not None:
            excerpt = self._victim.excerpt
            objects = excerpt.outward(goal.objects) if excerpt else goal.objects
            columns = {"boxes": objects.boxes.tolist(), "labels": objects.labels.tolist()}
            facts.goal = StoredGoal(columns, goal.iou, goal.hidden)
        return Attacked(image, facts)

    @contextmanager
    def _guarding(self, facts: AttackFacts) -> Iterator[None]:
        """Undo whatever the attack does to a model's weights, and note it in `facts`."""
        self._models.guard_weights()
        try:
            with true_float32() if self._precision == "float32" else nullcontext():
                yield
        finally:
            if self._models.restore_weights():
                facts.changed_weights = True
