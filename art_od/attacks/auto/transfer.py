"""`auto-transfer`: the black-box attack with nothing to tune."""

import functools
import itertools
import warnings
from dataclasses import replace
from typing import NamedTuple, cast

import torch
from torch import Tensor
from torchvision.ops import box_area

from art_od.attacks.auto.stripes import STRIPES, Stripes
from art_od.attacks.auto.survival import class_weights
from art_od.attacks.auto.warm_ups import WarmUp, WarmUps
from art_od.attacks.bases.attack import LEVEL
from art_od.attacks.bases.batch import Batch
from art_od.attacks.bases.constraints import LInf
from art_od.attacks.bases.loop import Walk
from art_od.attacks.bases.objectives import feature_likeness, in_eight_bits, still_found
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.soft_backward import SoftBackward
from art_od.attacks.bases.surrogates import SurrogateAttack
from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy
from art_od.attacks.bases.views import Crop
from art_od.core.batching import off_canvas
from art_od.core.detections import Detections, moved
from art_od.core.devices import sent
from art_od.core.draws import Draws
from art_od.core.errors import UsageError
from art_od.core.identity import digest
from art_od.estimators.adapters.wrap import DetectorLike
from art_od.estimators.backbones import fetched
from art_od.estimators.detector import Detector, input_gradient
from art_od.estimators.meter import Meter
from art_od.estimators.resizing import resize

_VERSION = 4
_STEPS = 400
_STEPS_FOR_EACH = 50
"""With the backbones, so many for each surrogate, up to `_STEPS`."""
# Each lacks its last stage, which transfers less.
_BACKBONES = (("timm/resnet18.a1_in1k", 224, 4), ("timm/resnet50.a1_in1k", 224, 4))
"""With the side of their input and the stages kept. The last stage tells classes apart, and transfers less."""
_STEP_SHARE = 0.25  # Of the bound.
_MOMENTUM = 0.9
_CROP_SHARES = (0.5, 1.1)
_VIEW_SIDE = 320
_NOISE = 4 * LEVEL
_SOFTNESS = 0.75
_CLEAR_LEAD = 0.7
"""Stripes are given up once the surrogates leave less than this share of what the best stripes leave."""


class _Attempt(NamedTuple):
    image: Tensor
    scores: Tensor
    """How sure the victim still is of each object."""
    is_striped: bool


class _Search:
    """What is known of the image at one place of the batch. All but its pixels are on the host."""

    def __init__(self, place: int, objects: Detections, draws: Draws) -> None:
        self.place, self.objects, self.draws = place, objects, draws
        self.weights = self.focus = class_weights(objects)
        self.attempts: list[_Attempt] = []
        self.favourite = 0
        """Counts through the surrogates, and rests on one while the queries show a gain."""

    def left(self, attempt: _Attempt) -> float:
        return float(attempt.scores @ self.weights)

    def learn_from_last_attempt(self) -> None:
        self.focus = self.weights * (torch.stack([each.scores for each in self.attempts]).amin(0) + 0.02)
        transferred = self._left_by(striped=False)
        if not self.attempts[-1].is_striped and len(transferred) > 1 and transferred[-1] >= transferred[-2]:
            self.favourite += 1

    def next_stripes(self) -> Stripes | None:
        """The stripes that the next query should try, if any. The first query is the surrogates'."""
        striped = self._left_by(striped=True)
        if not self.attempts or len(striped) == len(STRIPES):
            return None
        if striped and min(self._left_by(striped=False)) < _CLEAR_LEAD * min(striped):
            return None
        return STRIPES[len(striped)]

    def _left_by(self, *, striped: bool) -> list[float]:
        return [self.left(each) for each in self.attempts if each.is_striped == striped]


@with_options
class AutoTransfer(SurrogateAttack):
    """Turns the surrogates' features away from the clean image's, under random crops, flips and noise.

    It brings ImageNet backbones from the model hub, and adds them to any surrogates that it is given. The queries look
    at the victim along the way, and steer the work towards the objects that it still finds and the surrogate that
    gains. They also try stripes, for as long as those do nearly as well, as on objects that the surrogates do not
    know. The last one tries an image that takes each object's region from the attempt that hid it best.

    Source: art-od's own.
    Threat: L-inf; black-box.

    Args:
        estimator, eps=None, seed=None, context=None: As in `Attack`.
        surrogates=None: Further detectors to work on; by default the context's.
        backbones=True: Without them it downloads nothing, and takes 400 steps on the surrogates given, each in turn.
        version=4: The only one. Name it to get an error, not other figures, once a release changes the attack.

    Example:
        x_adv = AutoTransfer(victim).generate(x)
    """

    backbones: bool = True
    version: int = _VERSION

    info = AttackInfo(
        summary="Distorts the surrogates' features; the queries steer it and combine the best regions",
        black_box=True,
        surrogate_needs=("features",),
        brings_surrogates=True,
        uses_annotations=True,
        version=f"auto-transfer-v{_VERSION}",
        taxonomy=Taxonomy(knowledge=("black-box",), components=("features",)),
    )
    attack_params = ["eps", "seed"]  # noqa: RUF012 - `info` has the version.
    batch_size = 8
    mixes_sizes = True
    _takes_only_image_gradients = True
    _warm_ups = cast(WarmUps | None, None)
    _other_victims = 0

    def __post_init__(self, estimator: DetectorLike) -> None:
        super().__post_init__(estimator)
        if not self.info.brings_surrogates:
            return
        try:
            brought = [fetched(*each).to(self.estimator.device).with_changes() for each in _BACKBONES]
        except UsageError as error:
            if not self._surrogates:
                raise UsageError(
                    f"{error}; auto-transfer needs the model hub once, or a surrogate in `art-od evaluate --surrogate`"
                ) from error
            # Given surrogates of its own, it must also run without the hub.
            self.shortfall = (
                f"auto-transfer ran without its backbones, which is weaker, since it could not load {error}"
            )
            warnings.warn(self.shortfall, stacklevel=3)
            self.backbones = False
            self._check_params()
        else:
            self.surrogates = (*self._surrogates, *brought)

    def perturb(self, batch: Batch) -> Tensor:
        result = batch.images.clone()
        count = min(_STEPS, _STEPS_FOR_EACH * len(self._surrogates)) if self.backbones else _STEPS
        searches = [
            _Search(place, objects.without_crowds(), Draws(generator))
            for place, (objects, generator) in enumerate(
                zip(moved(batch.references, "cpu"), batch.generators, strict=True)
            )
        ]
        going = [search for search in searches if len(search.objects)]
        # The first half only warms up. One query could choose nothing, so it is not spent.
        looks = set(torch.linspace(count, count // 2, self.queries - 1).int().tolist())
        walk = Walk(LInf(batch, self.bound), _MOMENTUM).only([search.place for search in going])
        first_half = count // 2 if going else 0
        self._warm_up(walk, going, first_half)
        for number in range(first_half, count + 1):
            if not going:
                break
            if number > first_half:
                self._step(walk, going, number - 1)
            if number in looks:
                attempts = self._look(walk, going, may_stripe=number < count)
                rows = [row for row, attempt in enumerate(attempts) if attempt.scores.any()]
                for search, attempt in zip(going, attempts, strict=True):
                    search.learn_from_last_attempt()
                    result[search.place] = attempt.image
                walk, going = walk.only(rows), [going[row] for row in rows]
        for search, image in zip(going, self._last_images(walk, going), strict=True):
            result[search.place] = image
        self.queries_spent = [*self.queries_spent, *(len(search.attempts) for search in searches)]
        return LInf(batch, self.bound).project(result)

    def share_warm_ups(self, warm_ups: WarmUps, victims: int) -> None:
        """With the attacks on other `victims`, this one included. Each gets the images that it would get alone."""
        self._warm_ups = warm_ups
        self._other_victims = victims - 1

    def _warm_up(self, walk: Walk, going: list[_Search], steps: int) -> None:
        if not steps:
            return
        generators = [search.draws.generator for search in going]
        meter = self._surrogates[0].meter or Meter()
        key = ""
        if self._warm_ups:
            aims = [(search.objects.boxes, search.weights, search.draws.generator.get_state()) for search in going]
            key = digest(walk.images, walk.batch.sizes, walk.batch.mask, aims, steps, self.bound, self._fingerprints)
            if kept := self._warm_ups.take(key):
                walk.images = sent(kept.images, walk.images.device)
                walk.velocity = sent(kept.velocity, walk.images.device)
                for generator, state in zip(generators, kept.generators, strict=True):
                    generator.set_state(state)
                meter.used += kept.passes
                return
        used = meter.used
        for step in range(steps):
            self._step(walk, going, step)
        if self._warm_ups and walk.velocity is not None:
            states = [generator.get_state() for generator in generators]
            made = WarmUp(walk.images.cpu(), walk.velocity.cpu(), states, meter.used - used)
            self._warm_ups.keep(key, made, self._other_victims)

    @functools.cached_property
    def _fingerprints(self) -> list[str]:
        return [each.fingerprint for each in self._surrogates]

    def _step(self, walk: Walk, going: list[_Search], step: int) -> None:
        images = walk.images.detach().requires_grad_()
        turns = [self._turn(search, step) % len(self._surrogates) for search in going]
        likeness = [
            _likeness(self._surrogates[own], images, walk.batch, going, [turn == own for turn in turns])
            for own in sorted(set(turns))
        ]
        walk.step(input_gradient(torch.cat(likeness), images), _STEP_SHARE * self.bound)

    def _turn(self, search: _Search, step: int) -> int:
        """The surrogates take turns. With the backbones, every second step after a query is the favourite's."""
        if not self.backbones or not search.attempts:
            return step
        return search.favourite if step % 2 else step // 2

    def _look(self, walk: Walk, going: list[_Search], *, may_stripe: bool) -> list[_Attempt]:
        """One query for each image: of where its walk stands, or of its next stripes."""
        images = walk.images.clone()
        stripes = [search.next_stripes() if may_stripe else None for search in going]
        for row, own in enumerate(stripes):
            if own is not None:
                clean = walk.batch.images[row]
                images[row] = clean + self.bound * own.signs(clean, max(walk.batch._own_sizes[row]))
        return self._attempts(walk.batch, walk.constraint.project(images), going, [own is not None for own in stripes])

    def _last_images(self, walk: Walk, going: list[_Search]) -> list[Tensor]:
        if not going or len(going[0].attempts) < 2:
            return list(walk.images)
        ranked = [sorted(search.attempts, key=search.left) for search in going]
        mixes = [_best_regions(own, search.objects.boxes) for own, search in zip(ranked, going, strict=True)]
        combined = self._attempts(walk.batch, torch.stack(mixes), going, [False] * len(going))
        return [
            min(mix, own[0], key=search.left).image for mix, own, search in zip(combined, ranked, going, strict=True)
        ]

    def _attempts(self, batch: Batch, images: Tensor, searches: list[_Search], striped: list[bool]) -> list[_Attempt]:
        """One query for each image, which its search keeps."""
        images = in_eight_bits(images)
        predictions = moved(batch.query(self.estimator, images).predictions(), "cpu")
        for search, image, found, is_striped in zip(searches, images, predictions, striped, strict=True):
            search.attempts.append(_Attempt(image, still_found(found, search.objects), is_striped))
        return [search.attempts[-1] for search in searches]

    def _check_params(self) -> None:
        if self.version != _VERSION:
            raise UsageError(
                f"this art-od has only version {_VERSION} of auto-transfer; leave out version={self.version}, "
                "and add backbones=false to use only your own surrogates"
            )
        if not self.backbones:
            self.info = replace(self.info, version="auto-transfer-no-backbones-v2", brings_surrogates=False)
        super()._check_params()


def _likeness(surrogate: Detector, images: Tensor, batch: Batch, searches: list[_Search], chosen: list[bool]) -> Tensor:
    """Of the features of an attacked and a clean view, for the chosen images."""
    views = []
    rows = zip(searches, off_canvas(images, batch.sizes), off_canvas(batch.images, batch.sizes), strict=True)
    for search, *pair in itertools.compress(rows, chosen):
        draws = search.draws
        crop = Crop.around(
            draws.choice(search.objects.boxes.tolist(), search.focus), pair[0].shape[1:], _CROP_SHARES, draws
        )
        # Shrinking with a filter keeps the attack off fine detail, which one detector sees and the next does not.
        attacked, clean = (resize(crop(each[None]), (_VIEW_SIDE, _VIEW_SIDE), antialias=True) for each in pair)
        views.append((attacked + draws.noise(attacked, _NOISE), clean))
    attacked, clean = map(torch.cat, zip(*views, strict=True))
    with SoftBackward(_SOFTNESS):
        stages = surrogate.query(attacked).features()
    with torch.no_grad():
        clean_stages = surrogate.query(clean).features()
    return feature_likeness(stages, clean_stages).to(images.device)


def _best_regions(attempts: list[_Attempt], boxes: Tensor) -> Tensor:
    """The first attempt, with each box taken from the one that hid its object best. Small boxes lie on top."""
    images, best = attempts[0].image.clone(), torch.stack([each.scores for each in attempts]).argmin(0)
    for index in box_area(boxes).argsort(descending=True).tolist():
        margin = (boxes[index, 2:] - boxes[index, :2]) / 10 + 8
        x1, y1, x2, y2 = (boxes[index] + torch.cat([-margin, margin])).clamp(min=0).int().tolist()
        if attempts[0].scores[index] > 0:
            images[..., y1:y2, x1:x2] = attempts[best[index]].image[..., y1:y2, x1:x2]
    return images
