"""The base of our attacks: ART's `generate` outside, batched tensors inside."""

import functools
import numbers
from collections.abc import Callable, Iterator, Sequence
from dataclasses import InitVar, dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np
import torch
from art.attacks.attack import EvasionAttack
from torch import Tensor
from torch.nn.functional import pad

from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.requests import narrowed
from art_od.attacks.bases.taxonomy import AttackInfo
from art_od.core.batching import Size, count_together, off_canvas, on_canvas
from art_od.core.constants import constant
from art_od.core.detections import Detections, moved
from art_od.core.devices import sent
from art_od.core.errors import UsageError
from art_od.core.identity import derive_seed
from art_od.core.settings import check_fields
from art_od.estimators.acceleration.memory import keeping_freed_memory
from art_od.estimators.acceleration.shortcuts import allowing_shortcuts
from art_od.estimators.adapters.wrap import as_detector
from art_od.estimators.conventions import as_tensor, is_ragged, joined_like, spans
from art_od.estimators.detector import Detector, as_targets, mixes_sizes, queried
from art_od.estimators.query import Query
from art_od.metrics.outcomes import Goal
from art_od.threats.base import Threat
from art_od.threats.rendering import View

LEVEL = 1 / 255
"""One step of an 8-bit pixel, in the inner range [0, 1]."""
_NOT_OPTIONS = ("context", "surrogates", "file")


@dataclass(frozen=True, kw_only=True)
class AttackContext:
    """What the evaluator allows an attack. Size loops and steps from it.

    Args:
        eps: The L-inf bound, in the unit of the estimator's `clip_values`.
        queries: Passes through the victim for each image.
        surrogates=(): Detectors that it may use freely.
        scored_as_seen=True: Whether an image is scored as a query sees it, for the objects that the attack is given.
            Otherwise a query cannot show that the attack has won.

    Example:
        attack = TOG(victim, context=AttackContext(eps=4 / 255, queries=5))
    """

    eps: float
    queries: int
    surrogates: tuple[Detector, ...] = ()
    scored_as_seen: bool = True


@dataclass(frozen=True, kw_only=True)
class Budget:
    queries: int = 10
    levels: int = 255
    """The L-inf bound in 8-bit levels; 255 is none."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Batch:
    """N clean images, with all that belongs to each.

    Args:
        images: (N, 3, H, W) in [0, 1], on the victim's device.
        references: The objects to attack, in the victim's labels.
        generators: Draw all randomness from these, so that an image's result does not depend on its neighbours.
        mask=None: Broadcasts to `images`; false where pixels must stay.
        sizes=None: Only for an attack that `mixes_sizes`: the height and width of each image, which lies in the top
            left corner of its entry. `mask` is false on the rest.

    Example:
        batch = Batch(images=images, references=[Detections.empty()], generators=[torch.Generator()])
        noise = batch.uniform(-0.1, 0.1)
    """

    images: Tensor
    references: list[Detections]
    generators: list[torch.Generator]
    mask: Tensor | None = None
    sizes: list[Size] | None = None

    def query(self, detector: Detector, images: Tensor) -> Query:
        """`detector.query` for a changed version of these images."""
        return queried(detector, images, self.sizes)

    def within(self, mask: Tensor) -> "Batch":
        """The same batch, in which only the pixels of `mask` may change."""
        return replace(self, mask=mask if self.mask is None else mask & self.mask)

    def uniform(self, low: float, high: float) -> Tensor:
        """Uniform noise shaped like `images`."""
        pairs = zip(self._own_sizes, self.generators, strict=True)
        noise = on_canvas([sent(torch.rand(3, *size, generator=own), self.images.device) for size, own in pairs])[0]
        margins = (0, self.images.shape[3] - noise.shape[3], 0, self.images.shape[2] - noise.shape[2])
        return (pad(noise, margins) if any(margins) else noise) * (high - low) + low

    @property
    def _own_sizes(self) -> list[Size]:
        return self.sizes or [(self.images.shape[2], self.images.shape[3])] * len(self.images)

    @functools.cached_property
    def _value_counts(self) -> Tensor:
        """(N, 1, 1, 1): how many values each image has."""
        return constant((3 * height * width for height, width in self._own_sizes), self.images).view(-1, 1, 1, 1)

    def _only(self, kept: list[int], index: Tensor) -> "Batch":
        """The batch of the images at these places, which `index` holds on their device."""
        return Batch(
            images=self.images[index],
            references=[self.references[place] for place in kept],
            generators=self.generators and [self.generators[place] for place in kept],
            mask=self.mask
            if self.mask is None or self.mask.ndim < 4 or len(self.mask) < len(self.images)
            else self.mask[index],
            sizes=self.sizes and [self.sizes[place] for place in kept],
        )


@with_options
class Attack(EvasionAttack):
    """An ART evasion attack on detectors. A subclass sets `info` and implements `perturb`.

    `with_options` makes its annotated attributes its options. A constructor of its own works too.

    Args:
        estimator: The victim: anything that `as_detector` takes.
        eps=None: The L-inf bound in the unit of the estimator's `clip_values`; by default the context's, or else 10/255
            of the range.
        seed=None: Without one, randomness comes from NumPy's global generator.
        context=None: What an evaluation allows.

    Example:
        @with_options
        class Brighter(Attack):
            share: float = 1
            info = AttackInfo(black_box=True)

            def perturb(self, batch):
                return (batch.images + self.share * self.bound).clamp(0, 1)

        x_adv = Brighter(victim, share=0.5).generate(x)
    """

    if TYPE_CHECKING:
        estimator: InitVar[Any] = field(kw_only=False)
    eps: float | None = None
    seed: int | None = None
    context: AttackContext | None = None

    info = AttackInfo()
    attack_params: ClassVar[list[str]] = ["eps", "seed"]
    _estimator_requirements = (Detector,)

    batch_size = 1
    """How many images `perturb` may get at once. Above 1, it spends the same number of queries on each, or
    lists them in `queries_spent`."""
    mixes_sizes = False
    """Whether those may differ in size. It must then go through `Batch.query`. A subclass does not inherit this."""
    changed_share = cast(float | None, None)
    """Asks for a patch threat on this share of the pixels, in place of the L-inf bound."""
    view_ranges = cast(View | None, None)
    """Asks for the threat of other views within these ranges. `generate` then leaves each image's in `views`."""
    uses_surrogates = True
    """Whether it may use the context's surrogates, so that its rows name them."""
    queries_spent = cast(Sequence[int], ())
    """After `generate`, the queries of each image, if `perturb` appends them."""
    _options = cast(Sequence[str], ())

    def __init__(
        self, estimator: Any, *, eps: float | None = None, seed: int | None = None, context: AttackContext | None = None
    ) -> None:
        super().__init__(estimator=as_detector(estimator))
        self.eps, self.seed, self.context = eps, seed, context
        self.goals: list[Goal | None] = []
        """After `generate`, what a targeted attack aimed at in each image."""
        Attack._check_params(self)

    def __post_init__(self, estimator: Any) -> None:
        """Ends the constructor that `with_options` writes."""
        self._options = [each.name for each in fields(self) if each.init and each.name not in _NOT_OPTIONS]
        if "attack_params" not in vars(type(self)):
            self.__dict__["attack_params"] = list(dict.fromkeys([*self.attack_params, *self._options]))
        EvasionAttack.__init__(self, estimator=as_detector(estimator))
        self.goals = []
        self._check_params()

    @property
    def bound(self) -> float:
        """The L-inf bound in the inner range [0, 1]."""
        return self.inner_size(self.eps, self.allowed_bound)

    @property
    def allowed_bound(self) -> float:
        return 10 * LEVEL if self.context is None else self.context.eps / self.estimator.convention.span

    @property
    def queries(self) -> int:
        """The query budget for each image."""
        return 10 if self.context is None else self.context.queries

    def inner_size(self, size: float | None, default: float) -> float:
        """`size`, given in the estimator's unit, in the inner range [0, 1]; or else `default`."""
        return default if size is None else float(size) / self.estimator.convention.span

    def perturb(self, batch: Batch) -> Tensor:
        """The adversarial images, shaped like `batch.images`."""
        raise NotImplementedError

    def generate(
        self, x: Any, y: Any = None, *, mask: Any = None, seeds: Sequence[int] | None = None, **kwargs: Any
    ) -> Any:
        """Adversarial images like `x`. `y` holds the objects to attack; by default, the confident clean predictions.

        `mask` is shaped like one image or like `x`, and is 0 where pixels must stay. `seeds` has one for each image.
        """
        references = None if y is None else as_targets(y, len(x))
        if seeds is None:
            first = int(np.random.randint(2**31)) if self.seed is None else self.seed
            seeds = [derive_seed(first, index) for index in range(len(x))]
        self.goals, self.queries_spent, results = [], [], []
        layout = replace(self.estimator.convention, low=0, high=1)
        for place, outer, sizes in self._batches(x, mixed=mask is None and self._mixes_sizes):
            attacked = self._attacked(outer, references and references[place], seeds[place], sizes, mask, place)
            if is_ragged(x):
                results += [layout.from_inner(each[None]) for each in off_canvas(layout.to_inner(attacked), sizes)]
            else:
                results.append(attacked)
        return joined_like(x, results)

    @property
    def _mixes_sizes(self) -> bool:
        return "mixes_sizes" in vars(type(self)) and self.mixes_sizes and mixes_sizes(self.estimator)

    def _batches(self, x: Any, *, mixed: bool) -> Iterator[tuple[slice, Any, list[Size] | None]]:
        """Dense batches that cover `x`, each with its place in `x` and the sizes of its images."""
        if not (is_ragged(x) and mixed and all(image.ndim == 3 for image in x)):
            yield from ((*span, None) for span in spans(x, self.batch_size))
            return
        layout, start = replace(self.estimator.convention, low=0, high=1), 0
        while start < len(x):
            images = [layout.to_inner(as_tensor(image)[None])[0] for image in x[start : start + self.batch_size]]
            count = count_together([(image.shape[1], image.shape[2]) for image in images], mixed=True)
            canvas, sizes = on_canvas(images[:count], self.estimator.convention.low)
            yield slice(start, start := start + count), layout.from_inner(canvas), sizes

    def _attacked(
        self,
        outer: Any,
        references: list[Detections] | None,
        seeds: Sequence[int],
        sizes: list[Size] | None,
        mask: Any = None,
        place: slice = slice(None),
    ) -> Tensor:
        """One dense batch in the estimator's convention, left on its device."""
        detector, convention = self.estimator, self.estimator.convention
        # Not inherited: a subclass may take other derivatives.
        shortcuts = allowing_shortcuts(vars(type(self)).get("_takes_only_image_gradients", False))
        with torch.inference_mode(False), torch.enable_grad(), shortcuts, keeping_freed_memory():
            given = convention.checked(outer, detector.device).detach().clone()
            images = convention.to_inner(given)
            if references is None:
                alone = [images] if sizes is None else [each[None] for each in off_canvas(images, sizes)]
                references = [objects for each in alone for objects in self.clean_objects(each)]
            batch = Batch(
                images=images,
                references=moved(references, detector.device),
                generators=[torch.Generator().manual_seed(seed) for seed in seeds],
                mask=_inside(images, sizes) if mask is None else self._inner_mask(mask, place, given),
                sizes=sizes,
            )
            adversarial = self.perturb(batch).detach()
            if batch.mask is not None:
                adversarial = adversarial.where(batch.mask, images)
            # Untouched pixels are handed back bit for bit, whatever the conversion of the range rounds.
            untouched = replace(convention, low=0, high=1).from_inner(adversarial == images)
            return given.where(untouched, convention.from_inner(adversarial))

    def clean_objects(self, images: Tensor) -> list[Detections]:
        """The references when the caller gives none."""
        detector = self.estimator
        found = detector.query(images).predictions(class_scores="candidates" in self.info.needs)
        return [each.above(detector.confidence) for each in found]

    def _inner_mask(self, mask: Any, place: slice, given: Tensor) -> Tensor:
        allowed = sent(torch.as_tensor(mask != 0), given.device)
        if allowed.ndim == 2 and not self.estimator.channels_first:
            allowed = allowed[..., None]
        try:
            allowed = (allowed[place] if allowed.ndim == 4 and len(allowed) > 1 else allowed).expand_as(given)
        except RuntimeError as error:
            raise UsageError(f"a mask of {tuple(mask.shape)} does not fit images of {tuple(given.shape)}") from error
        return replace(self.estimator.convention, low=0, high=1).to_inner(allowed)

    def _narrower_threat(self, levels: int) -> Threat:
        """The part of an L-inf threat of `levels` to which its options keep it."""
        return narrowed(levels, "inf", self.bound)

    def _describe(self, declared: AttackInfo, info: AttackInfo) -> None:
        """Replace the class's `declared` info by one that fits the options, unless a subclass has its own."""
        if self.info is declared or self.info is vars(self).get("_described"):
            self.info = self._described = info

    def _check_params(self) -> None:
        if self._options:
            check_fields(self, self._options)
        check_positive(eps=self.eps)
        self.estimator.require(*self.info.needs, needed_by=type(self).__name__)


def _inside(images: Tensor, sizes: list[Size] | None) -> Tensor | None:
    """(N, 1, H, W): where the images lie on their canvas."""
    if sizes is None:
        return None
    heights, widths = sent(torch.tensor(sizes), images.device).T[..., None, None, None]
    rows, columns = (torch.arange(side, device=images.device) for side in images.shape[2:])
    return (rows[:, None] < heights) & (columns < widths)


def check_positive(*, whole: bool = False, **settings: Any) -> None:
    """Raise unless each setting is `None` or above zero."""
    for name, value in settings.items():
        if value is not None and not (isinstance(value, numbers.Integral if whole else numbers.Real) and value > 0):  # type: ignore[operator]
            raise UsageError(f"{name} must be a {'whole ' if whole else ''}number above zero, not {value!r}")


def variant(attack: Callable[..., Any], info: AttackInfo, **options: Any) -> Callable[..., Any]:
    """A factory for `attack` with some options set, and its own `info` to list."""
    factory: Any = functools.partial(attack, **options)
    factory.info = info
    return factory
