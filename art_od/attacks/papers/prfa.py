"""PRFA: the parallel rectangle flip attack."""

import bisect
import math

import torch
from torch import Tensor

from art_od.attacks.bases.attack import Budget
from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.constraints import LInf
from art_od.attacks.bases.objectives import in_eight_bits, still_found, surviving_scores
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.published import QueryingAttack
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.core.boxes import coverage

_FIRST_SHARE = 0.05
_HALVINGS = (20, 100, 400, 1000, 2000, 4000, 8000)
_SMALLEST_PRIOR = 10_000

Square = tuple[slice, slice, Tensor]


@with_options
class PRFA(QueryingAttack):
    """A random search from vertical stripes: it tries squares on the objects, and then each half of them negated.

    Source: Liang et al., Parallel Rectangle Flip Attack: A Query-based Black-box Attack against Object Detection, ICCV
        2021.
    Threat: L-inf or RMS; black-box.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.
        preset="protocol": `paper` takes the paper's own budget and step rule, which is not standard.
        max_iter=None: The number of queries; by default the budget's.

    Example:
        x_adv = PRFA(victim).generate(x)
    """

    paper = Budget(queries=10_000, levels=13)
    info = AttackInfo(
        summary="A random search with squares and their flipped halves",
        black_box=True,
        threats=("linf", "rms"),
        citation="Liang et al., Parallel Rectangle Flip Attack: A Query-based Black-box Attack against Object "
        "Detection, ICCV 2021",
        taxonomy=Taxonomy(
            knowledge=("black-box",),
            components=("class confidence", "shape regression"),
            constraints=("Lp",),
            region="on-object",
            locality="patch",
        ),
    )

    def perturb(self, batch: Batch) -> Tensor:
        (generator,), objects, size = batch.generators, batch.references[0].without_crowds(), batch.images.shape[-2:]
        if not len(objects):
            return batch.images
        reach = self._allowed(batch).reach  # Every value moves equally far, so the RMS is that distance.
        inside = LInf(batch, reach)
        prior = coverage(objects.boxes.cpu(), size) > 0
        places = (prior if prior.sum() > _SMALLEST_PRIOR else torch.ones_like(prior)).nonzero()

        def with_signs(signs: Tensor) -> Tensor:
            return inside.project(batch.images + reach * signs.to(batch.images.device))

        best, lowest, squares = _signs((3, 1, size[1]), generator).expand(3, *size), math.inf, []
        for number in range(self.queries):
            signs, half = best.clone(), (number - 1) % 3
            if number and not half:
                squares = _squares(number, places, size, generator)
            for rows, columns, colour in squares:
                signs[:, rows, columns] = colour
                middle = (rows.start + rows.stop) // 2
                signs[:, (slice(0), slice(middle, rows.stop), slice(rows.start, middle))[half], columns] *= -1
            found = self.estimator.query(in_eight_bits(with_signs(signs))).predictions()[0]
            if not still_found(found.above(self.estimator.confidence), objects).any():
                return with_signs(signs)
            if (value := float(surviving_scores(found, objects).sum())) < lowest:
                best, lowest = signs, value
        return with_signs(best)


def _signs(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return torch.randint(2, shape, generator=generator) * 2.0 - 1


def _squares(number: int, places: Tensor, size: torch.Size, generator: torch.Generator) -> list[Square]:
    """They get smaller and fewer as the search goes on."""
    share = _FIRST_SHARE / 2 ** bisect.bisect_left(_HALVINGS, number)
    side, count = min(max(2, round(math.sqrt(share * size[0] * size[1]))), *size), 4 >> (number > 100) + (number > 1000)
    corners = (places[torch.randint(len(places), (count,), generator=generator)] - side // 2).clamp(min=0)
    return [
        (slice(top, top + side), slice(left, left + side), _signs((3, 1, 1), generator))
        for top, left in corners.minimum(torch.tensor(size) - side).tolist()
    ]
