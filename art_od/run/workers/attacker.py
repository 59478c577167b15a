"""One attack on one metered victim: where the protocol's rules are applied."""

import copy
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from art_od.attacks.auto.transfer import AutoTransfer
from art_od.attacks.auto.warm_ups import WarmUps
from art_od.attacks.auto.white_box import Auto
from art_od.attacks.bases.attack import Attack
from art_od.core.batching import LARGE, AdaptiveBatchSize, Size, in_unit_range, on_canvas
from art_od.core.detections import Detections
from art_od.core.devices import sent
from art_od.core.errors import ProtocolViolation
from art_od.core.identity import derive_seed, seeded
from art_od.datasets.base import Sample
from art_od.estimators.detector import mixes_sizes
from art_od.estimators.excerpts import Excerpt
from art_od.estimators.masking import GradientCheck, straight_through_steps
from art_od.metrics.outcomes import Goal
from art_od.results.facts import AttackFacts, StoredGoal
from art_od.run.workers.built_attack import BuiltAttack
from art_od.run.workers.referee import Accepted, decode, encode
from art_od.run.workers.shipping import pack, unpack
from art_od.threats.linf import LInfThreat
from art_od.threats.rms import RmsThreat


@dataclass(frozen=True, eq=False)
class Attacked:
    image: Tensor
    """The 8-bit image to score."""
    facts: AttackFacts


class Attacker:
    """Accelerating and fitting wait for `get_ready`."""

    def __init__(self, built: BuiltAttack) -> None:
        self.trial = built.trial
        self._built = built
        self._is_ready = False
        self._gradient_check = GradientCheck(built.victim)
        self._batch_size = AdaptiveBatchSize(built.most_images, grows=built.options.batch_size is None)

    @property
    def attacks_nms(self) -> bool:
        return "NMS" in self._built.info.taxonomy.components

    def share(self, warm_ups: WarmUps) -> None:
        built = self._built
        if isinstance(built.attack, AutoTransfer) and self.trial.victims_in_all > 1:
            built.attack.share_warm_ups(warm_ups, self.trial.victims_in_all)

    def get_ready(self, fitted: bytes | None = None) -> None:
        """Accelerate the attack's detectors, and fit it, unless another worker has `fitted` it."""
        built = self._built
        if self._is_ready:
            return
        self._accelerate()
        if not built.info.black_box and not built.info.control:
            built.common_facts.straight_through = straight_through_steps(built.victim)
        if fitted is not None:
            built.attack, built.common_facts = unpack(fitted, built.detectors)
        else:
            self._fit()
        self._is_ready = True

    def fitted(self) -> bytes:
        built = self._built
        self.get_ready()
        return pack((built.attack, built.common_facts), built.detectors)

    def attack_in_parts(self, samples: Sequence[Sample], references: Sequence[Detections]) -> list[Attacked]:
        """`attack`, in batches that suit the attack and the device's memory."""
        sizes = [(sample.image.shape[1], sample.image.shape[2]) for sample in samples]
        if max(map(math.prod, sizes)) > LARGE and self._suits_excerpts:
            return [each for pair in zip(samples, references, strict=True) for each in self._attack_large(*pair)]
        return self._batch_size.in_parts(
            sizes, lambda part: self.attack(samples[part], references[part]), mixed=self._built.mixes_sizes
        )

    def attack(self, samples: Sequence[Sample], references: Sequence[Detections]) -> list[Attacked]:
        """Attack one batch, raising if a rule is broken."""
        built = self._built
        victim = built.victim
        count = len(samples)
        seeds = [derive_seed(built.options.seed, "attack", str(sample.id)) for sample in samples]
        originals = [sample.image for sample in samples]
        levels, sizes = on_canvas(originals)
        if built.has_our_generate:
            levels = sent(levels, victim.device)
        x = victim.convention.from_inner(in_unit_range(levels)).contiguous()

        built.meter.reset(built.protocol.queries * count)
        built.surrogate_meter.reset(None)
        facts = replace(built.common_facts, device=str(victim.device))
        try:
            with seeded(seeds[0], victim.device), built.guarding(facts):
                started = time.perf_counter()
                result = self._generated(x, references, seeds, sizes)
                # Reading the meter also waits for the device, so that the time is true.
                failed = built.meter.usable_gradients < 0.5 or not built.surrogate_meter.usable_gradients
                facts.seconds = (time.perf_counter() - started) / count
        finally:
            if built.meter.violation:
                raise ProtocolViolation(built.meter.violation)
        # With nothing to attack, an objective may rightly have no gradient.
        is_excused = failed and not any(map(len, references))
        if not facts.gradients_failed and not is_excused:
            facts.gradients_failed = failed
        facts.surrogate_queries = math.ceil(built.surrogate_meter.used / count)
        facts.tile = getattr(built.attack, "tile_side", None) or None

        accepted = built.referee.accept(
            built.attack, originals, result, tuple(x.shape), victim.convention, victim.excerpt
        )
        goals = (built.attack.goals if isinstance(built.attack, Attack) else None) or [None] * count
        results = [
            self._finished(image, goal, replace(facts, queries=queries))
            for image, goal, queries in zip(accepted, goals, self._queries_of_each(count), strict=True)
        ]
        if isinstance(built.attack, Auto):
            pairs = zip(originals, references, results, strict=True)
            self._test_gradient([(original, result.facts) for original, reference, result in pairs if len(reference)])
        return results

    def _test_gradient(self, attacked: list[tuple[Tensor, AttackFacts]]) -> None:
        """Verdicts rest on `auto`, so its gradient is tested, unless early wins in most images show it to be sound."""
        unfinished = [
            (original, facts) for original, facts in attacked if facts.queries >= max(2, self._built.attack.queries)
        ]
        if 2 * len(unfinished) < len(attacked):
            return
        for original, facts in unfinished:
            if not facts.gradients_failed:
                image = sent(original, self._built.victim.device)[None] / 255
                facts.gradients_failed = self._gradient_check.misleads(image)

    # Getting ready

    def _accelerate(self) -> None:
        """Swap the accelerated models in behind the attack's detectors."""
        built = self._built
        named = [] if built.info.black_box else [(built.victim, self.trial.victim)]
        if built.info.surrogate_needs or built.info.trains:
            named += zip(built.surrogates, self.trial.surrogates, strict=True)
        pairs = [(detector, built.models.get(name, precision=built.precision)) for detector, name in named]
        if built.options.acceleration:
            pairs += [(detector, detector.accelerated(built.precision)) for detector in built.brought]
        for detector, fast in pairs:
            detector.use_model(fast.model)
        causes = [fast.not_accelerated for _, fast in pairs if fast.not_accelerated]
        built.common_facts.not_accelerated = causes
        built.common_facts.is_plain = 0 < len(causes) == len(pairs)

    def _fit(self) -> None:
        built = self._built
        facts = built.common_facts
        if built.info.trains:
            with seeded(derive_seed(built.options.seed, "fit"), built.victim.device), built.guarding(facts):
                built.attack.fit(built.setup.train_data)
            if not (built.meter.usable_gradients and built.surrogate_meter.usable_gradients):
                facts.gradients_failed = True
        facts.fit_victim_queries = built.meter.used
        facts.fit_surrogate_queries = built.surrogate_meter.used

    # Attacking

    @property
    def _suits_excerpts(self) -> bool:
        built = self._built
        is_ours = built.has_our_generate and built.attack.suits_excerpts and mixes_sizes(built.victim)
        return is_ours and type(built.referee.threat) in (LInfThreat, RmsThreat)

    def _attack_large(self, sample: Sample, reference: Detections) -> list[Attacked]:
        built = self._built
        excerpt = Excerpt.of(built.victim, sample.image)
        if excerpt is None:
            return self.attack([sample], [reference])
        built.victim.excerpt = excerpt
        try:
            return self.attack([sample._replace(image=excerpt.image)], [excerpt.inward(reference)])
        finally:
            built.victim.excerpt = None

    def _generated(
        self, x: Tensor, references: Sequence[Detections], seeds: list[int], sizes: list[Size] | None
    ) -> Any:
        attack = self._built.attack
        if self._built.has_our_generate:
            return attack.generate(x, copy.deepcopy(list(references)), seeds=seeds, canvas_sizes=sizes)
        y = [each.to_dict() for each in references]
        if isinstance(attack, Attack):
            return attack.generate(x.numpy(), y, seeds=seeds)
        return attack.generate(x.numpy(), [{key: each[key] for key in ("boxes", "labels", "scores")} for each in y])

    def _queries_of_each(self, count: int) -> list[int]:
        """The meter sees only batches, so the attack's own list is taken where it adds up to what was counted."""
        built = self._built
        meter = built.meter
        told = [meter.samples * each for each in getattr(built.attack, "queries_spent", ())]
        if len(told) != count or sum(told) != meter.used:
            return [math.ceil(meter.used / count)] * count
        if max(told) > built.protocol.queries:
            meter.refuse(f"the attack went over its query budget: {max(told)} queries for one image")
        return told

    def _finished(self, accepted: Accepted, goal: Goal | None, facts: AttackFacts) -> Attacked:
        built = self._built
        image = accepted.image
        if built.protocol.jpeg_quality is not None:
            image = decode(encode(image, "JPEG", quality=built.protocol.jpeg_quality))
        facts.evidence = dict(accepted.evidence)
        facts.left_own_limit = accepted.left_own_limit
        if goal is not None:
            excerpt = built.victim.excerpt
            objects = excerpt.outward(goal.objects) if excerpt else goal.objects
            columns = {"boxes": objects.boxes.tolist(), "labels": objects.labels.tolist()}
            facts.goal = StoredGoal(columns, goal.iou, goal.hidden)
        return Attacked(image, facts)
