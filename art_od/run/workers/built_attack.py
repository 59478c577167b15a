"""A trial's attack, built on metered detectors."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from art.attacks.attack import EvasionAttack

from art_od.attacks.auto.patch import AutoPatch
from art_od.attacks.auto.white_box import Auto
from art_od.attacks.bases.attack import Attack, AttackContext
from art_od.attacks.bases.taxonomy import info_of
from art_od.core.batching import largest_batch
from art_od.core.devices import true_float32
from art_od.core.errors import UsageError
from art_od.core.identity import derive_seed, seeded
from art_od.estimators.detector import Detector
from art_od.estimators.masking import views_of
from art_od.estimators.meter import Meter
from art_od.estimators.preprocessing import Repeat
from art_od.registry.loading import attack_factory
from art_od.results.facts import AttackFacts
from art_od.results.protocol import ObliviousProtocol, PaperProtocol, Protocol
from art_od.run.trials import Trial
from art_od.run.workers.models import Models
from art_od.run.workers.profiles import Setup
from art_od.run.workers.referee import Referee

_FREE_DRAWS = 4


class BuiltAttack:
    """Building one checks that the trial can run, and is cheap: nothing is accelerated or fitted yet."""

    def __init__(self, trial: Trial, setup: Setup, models: Models) -> None:
        self.trial = trial
        self.setup = setup
        self.options = setup.options
        self.models = models
        # A faint change is no larger than the rounding of bfloat16, which then misleads the gradient.
        self.precision = "float32" if trial.protocol.rms or trial.protocol.l2 else setup.options.precision
        self._is_oblivious = isinstance(trial.protocol, ObliviousProtocol)
        self.common_facts = AttackFacts()
        """What building, accelerating and fitting showed, which holds for every image."""

        self.meter = Meter()
        self.surrogate_meter = Meter()
        seen = trial.victim.undefended if self._is_oblivious else trial.victim
        self.victim = models.get(seen).with_changes(meter=self.meter)
        self.surrogates = [models.outline(each).with_changes(meter=self.surrogate_meter) for each in trial.surrogates]
        self.detectors = [self.victim, *self.surrogates]

        source = trial.attack.source
        self.factory = attack_factory(source) if isinstance(source, str) else source
        self.info = info_of(self.factory)
        self.own_surrogates: list[Any] = list(getattr(source, "surrogates", ())) if isinstance(source, Attack) else []
        if not self.info.trains:  # Otherwise its options and surrogates decide whether it is fitted, and on what.
            self._check_needs()
        with self.guarding(self.common_facts):
            self.attack = self._build()
            self.info = info_of(self.attack if hasattr(self.attack, "info") else self.factory)
            self._check_needs()
            self.meter.black_box = self.info.black_box
            self._average_over_randomness()
        self.common_facts.shortfall = self.attack.shortfall if isinstance(self.attack, Attack) else None
        self.brought = self._meter_brought_surrogates()
        self.protocol = self._own_protocol()
        self.referee = Referee(self.protocol, self.attack, self.info.threats)
        self.most_images = self._largest_batch()

    @property
    def has_our_generate(self) -> bool:
        """Any other `generate` expects NumPy arrays, as ART's do."""
        return getattr(self.attack.generate, "__func__", None) is Attack.generate

    @property
    def mixes_sizes(self) -> bool:
        return self.has_our_generate and self.attack.takes_mixed_sizes

    @contextmanager
    def guarding(self, facts: AttackFacts) -> Iterator[None]:
        """Undo whatever the attack does to a model's weights, and note it in `facts`."""
        self.models.guard_weights()
        try:
            with true_float32() if self.precision == "float32" else nullcontext():
                yield
        finally:
            if self.models.restore_weights():
                facts.changed_weights = True

    def _check_needs(self) -> None:
        info = self.info
        name = f"the attack {self.trial.attack.label}"
        self.victim.require(*info.needs, needed_by=name)
        if self.trial.protocol.threat.kind == "rms" and "rms" not in info.threats:
            raise UsageError(f"{name} does not work under an RMS or L2 bound; auto, noise and TOG do")
        if info.surrogate_needs and not (self.surrogates or self.own_surrogates or info.brings_surrogates):
            raise UsageError(f"{name} works on other detectors; name at least one with --surrogate")
        for surrogate in self.surrogates:
            surrogate.require(*info.surrogate_needs, needed_by=name)
        if info.trains and self.setup.train_data is None:
            raise UsageError(f"{name} learns from other images first; name them with --train-data")

    def _context(self) -> AttackContext:
        protocol = self.trial.protocol
        span = self.victim.convention.span
        is_rms = protocol.threat.kind == "rms" and "rms" in self.info.threats
        # Without annotations all predictions above the label threshold are scored, and only confident ones attacked.
        aims_at_all = bool(self.setup.class_names) or self.victim.confidence <= protocol.label_threshold
        is_scored_elsewhere = len(self.trial.scorers) > 1 or self._is_oblivious
        is_scored_otherwise = protocol.jpeg_quality or self.options.class_map
        return AttackContext(
            eps=span if is_rms else protocol.epsilon / 255 * span,
            rms=protocol.rms / 255 * span if is_rms and protocol.rms else None,
            l2=protocol.l2 * span if is_rms and protocol.l2 else None,
            queries=protocol.queries // self.meter.samples,
            surrogates=tuple(self.surrogates),
            scored_as_seen=aims_at_all and not is_scored_elsewhere and not is_scored_otherwise,
        )

    def _build(self) -> EvasionAttack:
        if isinstance(self.factory, EvasionAttack):
            return self._moved_to_victim(self.factory)
        with seeded(derive_seed(self.options.seed, "build"), self.victim.device):
            attack = self.factory(self.victim, context=self._context())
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
                eps = built.allowed_bound * self.victim.convention.span
                context = replace(context, eps=eps, queries=built.queries)
            built = copy.copy(built)
            built.context = context
        theirs = built.estimator
        self.victim.set_params(channels_first=theirs.channels_first, clip_values=theirs.clip_values)
        replacements: dict[int, Any] = {id(theirs): self.victim}
        metered = tuple(each.with_changes(meter=self.surrogate_meter) for each in self.own_surrogates)
        if metered:
            self.detectors += metered
            replacements[id(getattr(built, "surrogates", None))] = metered
        return copy.deepcopy(built, replacements)

    def _average_over_randomness(self) -> None:
        """Let each step of a white-box attack see several draws of a random defence.

        Under the adaptive protocol each draw costs a query. Under any other, our own attacks get a few for nothing.
        """
        if self.info.black_box or self._is_oblivious or not self.models.profile(self.trial.victim).is_random:
            return
        protocol = self.trial.protocol
        draws = min(getattr(protocol, "samples", 1), protocol.queries)
        self.meter.samples = draws
        if draws == 1 and isinstance(self.attack, Auto | AutoPatch) and views_of(self.victim) == 1:
            draws = _FREE_DRAWS
        if draws > 1:
            self.victim.set_params(preprocessing_defences=[Repeat(draws), *self.victim.preprocessing_defences])
            self.attack = self._build()

    def _meter_brought_surrogates(self) -> list[Detector]:
        """The detectors that the attack has loaded by itself."""
        held = self.attack.surrogates if self.info.brings_surrogates else ()
        brought = [each for each in held if not any(each is known for known in self.detectors)]
        for each in brought:
            each.meter = self.surrogate_meter
        self.own_surrogates += brought
        return brought

    def _own_protocol(self) -> Protocol:
        """The trial's, unless the attack's preset brings a budget."""
        asked = self.trial.protocol
        budget = getattr(self.attack, "own_budget", None)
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
        own = self.attack.batch_size if isinstance(self.attack, Attack) else 1
        most = largest_batch(self.options.batch_size, self.victim.device)
        is_free = own > 1 and self.has_our_generate and (self.options.batch_size or self.mixes_sizes)
        return most if is_free else min(most, own)
