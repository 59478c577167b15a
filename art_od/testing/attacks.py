"""`check_attack`."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from art.attacks.attack import EvasionAttack

from art_od.attacks.bases.attack import Attack, AttackContext
from art_od.attacks.bases.taxonomy import info_of
from art_od.core.detections import Detections, joined
from art_od.core.errors import ProtocolViolation
from art_od.core.identity import digest, seeded
from art_od.datasets.base import Dataset
from art_od.datasets.formats.folder import bundled
from art_od.estimators.adapters.wrap import DetectorLike, as_detector
from art_od.estimators.detector import Detector
from art_od.estimators.meter import Meter
from art_od.registry.loading import attack_factory
from art_od.results.protocol import Protocol
from art_od.run.workers.referee import Referee
from art_od.testing.common import case, expect, photographs, untouched
from art_od.testing.toy import ToyDetector, TwoStageToyDetector

_LIMITS = "Size loops from context.queries and steps from context.eps, and return images like x"


def check_attack(
    attack: str | Callable[..., EvasionAttack],
    detector: DetectorLike | None = None,
    *,
    surrogates: Sequence[DetectorLike] = (),
) -> None:
    """Check that an attack, given by spec or factory, keeps the protocol and ART's conventions.

    By default it runs on tiny seeded detectors, which have a second stage if the attack declares that it needs one.
    """
    factory = attack_factory(attack) if isinstance(attack, str) else attack
    needs = {*info_of(factory).needs, *info_of(factory).surrogate_needs}
    toy = ToyDetector if needs.isdisjoint({"proposals", "regions"}) else TwoStageToyDetector
    victim = toy() if detector is None else as_detector(detector)
    bench = _Bench(factory, victim, [as_detector(each) for each in surrogates] or [toy(1), toy(2)])
    x = photographs(107, 161)
    y = [Detections.from_dict({"boxes": [[31, 9, 107, 88]], "labels": [1]}).to_dict() for _ in x]
    with untouched(victim.model):
        first = bench.run("an odd-sized image", x[:1], y[:1])
        if torch.equal(first, bench.as_bytes(x[:1])):  # Some attacks act only on what is found, or on people.
            y = [_found_objects(victim, image) for image in x]
            first = bench.run("an odd-sized image", x[:1], y[:1])
        expect((first != bench.as_bytes(x[:1])).any(), "the attack left the image as it was")
        bench.run("a budget of 1 query at 4/255", x[:1], y[:1], queries=1, epsilon=4)
        bench.run("an image without objects", np.zeros((1, 3, 96, 64), np.float32), [Detections.empty().to_dict()])
        expect(
            torch.equal(first, bench.run("a second run", x[:1], y[:1])),
            "the same seed gave another image; draw from batch.generators, or from the global generators",
        )
        other = bench.run("an NHWC estimator in 0-255", x[:1], y[:1], channels_first=False, high=255)
        sizes = [(each.float() - bench.as_bytes(x[:1])).abs().mean() for each in (first, other)]
        expect(
            0.5 < sizes[1] / sizes[0] < 2,
            "the change has another size in 0-255; context.eps is in the unit of estimator.clip_values",
        )
        together = bench.run("a batch of two", x, y)
        if bench.gives_seeds:
            expect(
                (together[0] != first[0]).float().mean() < 0.1,
                "an image's result changed beside another; draw from its own generator, and normalise per image",
            )


class _Bench:
    def __init__(self, factory: Callable[..., Any], victim: Detector, surrogates: list[Detector]) -> None:
        self._factory, self._victim, self._surrogates = factory, victim, tuple(surrogates)
        self.gives_seeds = False

    @staticmethod
    def as_bytes(x: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.round(x * 255).astype(np.uint8))

    def run(
        self,
        situation: str,
        x: np.ndarray,
        y: list[dict[str, np.ndarray]],
        *,
        queries: int = 10,
        epsilon: int = 10,
        channels_first: bool = True,
        high: float = 1,
    ) -> torch.Tensor:
        meter = Meter()
        victim = self._victim.with_changes(meter=meter)
        victim.set_params(channels_first=channels_first, clip_values=(0, high))
        given = victim.convention.from_inner(torch.from_numpy(x)).contiguous().numpy().copy(), copy.deepcopy(y)
        before = digest(given)
        with case(f"attacking {situation}", _LIMITS), seeded(0, victim.device):
            attack = self._build(
                victim, AttackContext(eps=epsilon / 255 * high, queries=queries, surrogates=self._surrogates)
            )
            info = info_of(attack if hasattr(attack, "info") else self._factory)
            meter.black_box, referee = info.black_box, Referee(Protocol(epsilon=epsilon), attack, info.threats)
            meter.reset(queries * len(x))
            self.gives_seeds = isinstance(attack, Attack)
            result = attack.generate(*given, **({"seeds": range(len(x))} if self.gives_seeds else {}))
            if meter.violation:
                raise ProtocolViolation(meter.violation)
            accepted = referee.accept(attack, list(self.as_bytes(x)), result, given[0].shape, victim.convention)
        expect(digest(given) == before, "the attack changed the caller's x or y; work on copies")
        return torch.stack([each.image for each in accepted])

    def _build(self, victim: Detector, context: AttackContext) -> Any:
        attack = self._factory(victim, context=context)
        expect(isinstance(attack, EvasionAttack), "the factory must return an ART EvasionAttack")
        missing = [name for name in attack.attack_params if not hasattr(attack, name) and isinstance(attack, Attack)]
        expect(not missing, f"store each of attack_params under its own name; missing: {missing}")
        if info_of(attack).trains:
            attack.fit(_training_data(victim))
        return attack


def _found_objects(victim: Detector, image: np.ndarray) -> dict[str, np.ndarray]:
    """The surest detection, and the same box as the first class."""
    with torch.no_grad():
        found = victim.query(torch.from_numpy(image)[None]).predictions()[0][:1].to("cpu")
    return joined([found, replace(found, labels=0 * found.labels)]).to_dict()


def _training_data(victim: Detector) -> Dataset:
    """Two photographs, with made-up boxes of the victim's first classes."""
    truth = Detections.from_dict({"boxes": [[10, 20, 150, 200], [120, 60, 280, 240]], "labels": [0, 1]})
    records = [replace(record, truth=truth) for record in bundled().records[1:3]]
    return Dataset(records, name="training", class_names=victim.class_names)
