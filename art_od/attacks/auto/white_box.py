"""`auto`: the white-box attack with nothing to tune."""

from contextlib import nullcontext
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from art_od.attacks.auto.ranks import RankScale
from art_od.attacks.auto.stopping import is_anything_left
from art_od.attacks.auto.survival import THOROUGH, THRIFTY, Aim, ranked_survival
from art_od.attacks.bases.attack import LEVEL, Attack
from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.constraints import LInf, Rms, RoundedRms
from art_od.attacks.bases.loop import Walk
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.soft_backward import SoftBackward
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.core.detections import stacked_objects
from art_od.core.devices import sent
from art_od.core.errors import UsageError
from art_od.estimators.detector import Detector, input_gradient
from art_od.estimators.preprocessing import StraightThrough
from art_od.estimators.query import Query
from art_od.estimators.transforms.base import Rounding
from art_od.estimators.transforms.known import transform_of

_VERSION = 4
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

    It reads only the order of the scores, so their calibration does not matter. Each query is one step, whose size
    falls linearly. The larger the step, the softer the backward pass. An image is finished once a query shows that none
    of its objects can be found. A detector without candidates has its loss raised instead.

    Source: art-od's own.
    Threat: L-inf or RMS; white-box.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.
        version=4: The only one. Name it to get an error, not other figures, once a release changes the attack.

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
        result = batch.images.clone()
        spent = [self.queries] * len(batch.images)
        places = list(range(len(batch.images)))
        victim, allowed = _past_rounding(self.estimator, self._allowed(batch))
        rule = _rule_for(victim, allowed)
        walk = _Search(allowed, rule.momentum)
        for index in range(self.queries):
            size = allowed.reach * (rule.stride if index else 1) * (1 - index / self.queries)
            is_rounded = index >= rule.first_rounded
            shown = (walk.constraint.on_whole_levels(walk.images) if is_rounded else walk.images).detach()
            softness = 0 if isinstance(allowed, Rms) and size < LEVEL else min(1, size / _FULL_STEP)
            with SoftBackward(softness) if softness else nullcontext():
                query = walk.batch.query(victim, shown.requires_grad_())
                if self._capability == "loss":
                    value = -query.loss(walk.batch.references)
                else:
                    query.candidates()  # The pass runs here; the objective keeps its exact gradient.
            going = [True] * len(places)
            if self._capability == "candidates":
                if is_rounded and self.stops_early:
                    going = is_anything_left(query, walk.objects, walk.batch, victim)
                if any(going):
                    value = walk.survival(query, rule.aim)
            for row in (row for row, goes_on in enumerate(going) if not goes_on):
                result[places[row]] = shown.detach()[row]
                spent[places[row]] = index + 1
            if not (kept := [row for row, goes_on in enumerate(going) if goes_on]):
                break
            if is_rounded or not isinstance(allowed, Rms):  # Rounding a faint change loses much: values do not compare.
                walk.note(shown.detach(), value.detach())
            walk.step(input_gradient(value, shown), size)
            walk = walk.only(kept)
            places = [places[row] for row in kept]
        else:
            result[sent(torch.tensor(places), result.device)] = walk.outcome()
        self.queries_spent = [*self.queries_spent, *spent]
        return result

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


def _past_rounding(victim: Detector, allowed: LInf) -> tuple[Detector, LInf]:
    """If the first defence rounds a faint change: a victim whose gradient skips it, and a set that deals with it."""
    steps = victim.preprocessing_operations
    rounding = transform_of(steps[0]) if steps and steps[0].apply_predict else None
    if not isinstance(allowed, Rms) or not isinstance(rounding, Rounding) or allowed.rms > rounding.largest_rms * LEVEL:
        return victim, allowed
    skipping = victim.with_changes(preprocessing_operations=[StraightThrough(steps[0], victim.convention), *steps[1:]])
    return skipping, RoundedRms(allowed.batch, allowed.bound, allowed.rms, rounding)


def _rule_for(victim: Detector, allowed: LInf) -> _Rule:
    if not isinstance(allowed, Rms):
        return _LINF_RULE
    rule = _RMS_RULE
    if victim.uses_nms:  # A file with NMS inside does not tell its own threshold.
        rule = replace(rule, aim=replace(rule.aim, nms=victim.nms_threshold or 0.5))
    if isinstance(allowed, RoundedRms):  # The defence would swallow a change that is not rounded for it.
        rule = replace(rule, first_rounded=1)
    return rule


class _Search(Walk):
    """It also holds the objects of the images that are still being attacked, and the best that each has been."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.objects, self._best = stacked_objects(self.batch.references), self.images
        self._lowest = self.images.new_full((len(self.images),), torch.inf)
        self._is_best = (self._lowest > 0)[:, None, None, None]
        self._scale: RankScale | None = None

    def survival(self, query: Query, aim: Aim) -> Tensor:
        """(N,), to lower. The first query is of the clean images, and sets the scale."""
        if self._scale is None:
            self._scale = RankScale.of(query)
        return ranked_survival(query, self.objects, self._scale, aim)

    def note(self, shown: Tensor, value: Tensor) -> None:
        self._is_best = (value <= self._lowest)[:, None, None, None]
        self._best, self._lowest = shown.where(self._is_best, self._best), torch.fmin(value, self._lowest)

    def outcome(self) -> Tensor:
        """The budget leaves the last step unseen. It is taken on trust if it starts from the best image so far."""
        last = self.images
        if isinstance(self.constraint, RoundedRms):
            last = self.constraint.on_whole_levels(last)
        return last.where(self._is_best, self._best)
