"""Evaporate: a particle swarm that hides objects from a detector's predictions."""

from typing import NamedTuple

import torch
from torch import Tensor

from art_od.attacks.bases.attack import Budget
from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.constraints import Rms
from art_od.attacks.bases.objectives import in_eight_bits, still_found
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.published import QueryingAttack
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.core.draws import Draws
from art_od.core.settings import Count

_INERTIA, _ATTRACTION, _PULL = 0.7, 1.5, 0.05
_START_NOISE = 0.3


class _Visit(NamedTuple):
    rank: tuple[float, float]
    """The summed score of the surviving objects, and then the distance from the clean image."""
    images: Tensor


@with_options
class Evaporate(QueryingAttack):
    """Particles start as heavy noise, and drift towards the clean image as long as the objects stay hidden.

    Each evaluation of a particle is a query. It needs thousands: ten only choose the best of ten noises.

    Source: After Wang et al., An Adversarial Attack on DNN-based Black-box Object Detectors, Journal of Network and
        Computer Applications 2020.
    Threat: L-inf or RMS; black-box.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.
        preset="protocol": `paper` takes the paper's own budget and step rule, which is not standard.
        max_iter=None: The number of queries; by default the budget's.
        particles=10: The size of the swarm.

    Example:
        x_adv = Evaporate(victim).generate(x)
    """

    particles: Count = 10

    paper = Budget(queries=5000)
    info = AttackInfo(
        summary="A particle swarm looks for the nearest image without detections",
        black_box=True,
        citation="Wang et al., An Adversarial Attack on DNN-based Black-box Object Detectors, "
        "Journal of Network and Computer Applications 2020",
        after=True,
        threats=("linf", "rms"),
        taxonomy=Taxonomy(
            outcome="vanishing",
            targeted=True,
            knowledge=("black-box",),
            components=("class confidence",),
            constraints=("L2",),
        ),
    )

    def perturb(self, batch: Batch) -> Tensor:
        clean, inside, draws = batch.images, self._allowed(batch), Draws(batch.generators[0])
        objects = batch.references[0].without_crowds()
        if not len(objects):
            return clean

        def visit(images: Tensor) -> _Visit:
            images = (
                inside.on_whole_levels(images) if isinstance(inside, Rms) else in_eight_bits(inside.project(images))
            )
            found = self.estimator.query(images).predictions()[0].above(self.estimator.confidence)
            return _Visit((float(still_found(found, objects).sum()), float((images - clean).norm())), images)

        count = min(self.particles, self.queries)
        own = [visit(clean + draws.noise(clean, min(_START_NOISE, inside.reach))) for _ in range(count)]
        places, speeds = [each.images for each in own], [torch.zeros_like(clean)] * count
        best, stalled = min(own, key=lambda each: each.rank), 0
        for index in (number % count for number in range(self.queries - count)):
            place = places[index]
            speeds[index] = _INERTIA * speeds[index] + sum(
                _ATTRACTION * draws.uniform(0, 1) * (each.images - place) for each in (own[index], best)
            )
            place = place + speeds[index]
            if stalled >= count:
                mutation = draws.noise(clean, 0.1 * float((best.images - clean).std()) + 1e-3)
                place, stalled = best.images.where(batch.uniform(0, 1) < 0.5, own[index].images) + mutation, 0
            now = visit(place.lerp(clean, _PULL))
            places[index], own[index] = now.images, min(own[index], now, key=lambda each: each.rank)
            best, stalled = (now, 0) if now.rank < best.rank else (best, stalled + 1)
        return inside.project(best.images)
