"""`auto`: the white-box attack with nothing to tune."""

from contextlib import nullcontext
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from art_od.attacks.auto.survival import THOROUGH, THRIFTY, Aim, may_be_found, survival
from art_od.attacks.bases.attack import LEVEL, Attack
from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.constraints import Rms
from art_od.attacks.bases.loop import Walk
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.soft_backward import SoftBackward
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.core.constants import constant
from art_od.core.detections import stacked_objects
from art_od.core.devices import sent
from art_od.core.errors import UsageError
from art_od.estimators.capabilities import stacked_candidates
from art_od.estimators.detector import input_gradient
from art_od.estimators.query import Query

_VERSION = 2
_FULL_STEP = 10 * LEVEL


@dataclass(frozen=True, kw_only=True)
class _Rule:
    aim: Aim
    momentum: float
    stride: float = 1
    """Lengthens every step but the first."""
    first_rounded: int
    """The first query that sees the image on whole levels, as it would be scored, and so may end the attack. The very
    first never does, since a step's false detections outrank other images' objects too."""


# After the first step, a value has to cross the whole bound to change sides.
_LINF_RULE = _Rule(aim=THOROUGH, momentum=0.75, stride=1.5, first_rounded=1)
_RMS_RULE = _Rule(aim=THRIFTY, momentum=0, first_rounded=3)


@with_options
class Auto(Attack):
    """Lowers AP itself: it hides or moves each object's detections, and raises false ones that outrank the rest.

    Each query is one step, whose size falls linearly. The larger the step, the softer the backward pass. An image is
    finished once a query shows that none of its objects can be found. A detector without candidates has its loss
    raised instead.

    Source: art-od's own.
    Threat: L-inf or RMS; white-box.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.
        version=2: The only one. Name it to get an error, not other figures, once a release changes the attack.

    Example:
        x_adv = Auto(victim).generate(x)
    """

    version: int = _VERSION

    info = AttackInfo(
        summary="Aims at AP itself, with nothing to tune; needs candidates, or else the loss",
        uses_annotations=True,
        threats=("linf", "rms"),
        version=f"auto-v{_VERSION}",
        taxonomy=Taxonomy(components=("class confidence", "objectness", "shape regression")),
    )
    attack_params = ["eps", "seed"]  # noqa: RUF012 - `info` has the version.
    batch_size = 8
    mixes_sizes = True
    uses_surrogates = False
    _takes_only_image_gradients = True

    def perturb(self, batch: Batch) -> Tensor:
        result, spent, allowed = batch.images.clone(), [self.queries] * len(batch.images), self._allowed(batch)
        rule = _RMS_RULE if isinstance(allowed, Rms) else _LINF_RULE
        aim, victim = rule.aim, self.estimator
        if rule is _RMS_RULE and victim.uses_nms:
            aim = replace(aim, nms=victim.nms_threshold or 0.5)  # A file with NMS inside does not tell its own.
        walk, places = _Search(allowed, rule.momentum), list(range(len(batch.images)))
        for index in range(self.queries):
            size = allowed.reach * (rule.stride if index else 1) * (1 - index / self.queries)
            is_rounded = index >= rule.first_rounded
            shown = (walk.constraint.on_whole_levels(walk.images) if is_rounded else walk.images).detach()
            softness = 0 if rule is _RMS_RULE and size < LEVEL else min(1, size / _FULL_STEP)
            value, is_left = self._look(walk, shown.requires_grad_(), aim, softness, is_rounded and self.stops_early)
            going = [True] * len(places) if is_left is None else is_left.tolist()
            for row in (row for row, goes_on in enumerate(going) if not goes_on):
                result[places[row]], spent[places[row]] = shown.detach()[row], index + 1
            if not (kept := [row for row, goes_on in enumerate(going) if goes_on]):
                break
            if is_rounded or rule is not _RMS_RULE:  # Rounding a faint change loses much, so the values do not compare.
                walk.note(shown.detach(), value.detach())
            walk.step(input_gradient(value, shown), size)
            walk, places = walk.only(kept), [places[row] for row in kept]
        else:
            result[sent(torch.tensor(places), result.device)] = walk.outcome()
        self.queries_spent = [*self.queries_spent, *spent]
        return result

    def _look(
        self, walk: "_Search", images: Tensor, aim: Aim, softness: float, judged: bool
    ) -> tuple[Tensor, Tensor | None]:
        """One query: the objective, and if `judged` whether each image has anything left to win."""
        batch = walk.batch
        with SoftBackward(softness) if softness else nullcontext():
            query = batch.query(self.estimator, images)
            if self._capability == "loss":
                return -query.loss(batch.references), None
            candidates = query.candidates()  # The pass runs here; the objective keeps its exact gradient.

        def survivors(own: Query) -> Tensor:
            return survival(stacked_candidates(own.candidates()), walk.objects, aim).sum(1)

        if not judged:
            return query.mean(survivors), None
        corners = constant((side for size in batch._own_sizes for side in size[::-1] * 2), images).view(-1, 4)
        is_left = may_be_found(stacked_candidates(candidates), walk.objects, corners, self.estimator)
        return survivors(query), is_left.any(1)

    @property
    def stops_early(self) -> bool:
        """A defence may be random or vote, and a quantised twin rounds otherwise than its file."""
        victim = self.estimator
        is_plain = not victim.preprocessing_defences and not victim.rounds_inside
        is_plain &= victim.excerpt is None or victim.excerpt.is_exact
        return is_plain and (self.context is None or self.context.scored_as_seen)

    @property
    def _capability(self) -> str:
        return "candidates" if "candidates" in self.estimator.capabilities else "loss"

    def _check_params(self) -> None:
        if self.version != _VERSION:
            raise UsageError(f"this art-od has only version {_VERSION} of auto; leave out version={self.version}")
        self._describe(Auto.info, replace(Auto.info, needs=(self._capability,)))
        super()._check_params()


class _Search(Walk):
    """It also holds the objects of the images that are still being attacked, and the best that each has been."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.objects, self._best = stacked_objects(self.batch.references), self.images
        self._lowest = self.images.new_full((len(self.images),), torch.inf)
        self._is_best = (self._lowest > 0)[:, None, None, None]

    def note(self, shown: Tensor, value: Tensor) -> None:
        self._is_best = (value <= self._lowest)[:, None, None, None]
        self._best, self._lowest = shown.where(self._is_best, self._best), torch.fmin(value, self._lowest)

    def outcome(self) -> Tensor:
        """The budget leaves the last step unseen. It is taken on trust if it starts from the best image so far."""
        return self.images.where(self._is_best, self._best)
