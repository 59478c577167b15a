"""The base of our attacks: ART's `generate` outside, batched tensors inside."""

import functools
import numbers
from collections.abc import Callable, Iterator, Sequence
from dataclasses import InitVar, dataclass, field, fields, replace
from types import EllipsisType
from typing import Any, ClassVar, cast

import numpy as np
import torch
from art.attacks.attack import EvasionAttack
from torch import Tensor

from art_od.attacks.bases.batch import Batch, canvas_mask
from art_od.attacks.bases.constraints import LInf, Rms
from art_od.attacks.bases.options import with_options
from art_od.attacks.bases.requests import narrowed
from art_od.attacks.bases.taxonomy import AttackInfo
from art_od.core.batching import Size, count_together, off_canvas, on_canvas
from art_od.core.detections import Detections, moved
from art_od.core.devices import sent
from art_od.core.errors import UsageError
from art_od.core.identity import derive_seed
from art_od.core.settings import check_fields
from art_od.estimators.acceleration.memory import keeping_freed_memory
from art_od.estimators.acceleration.shortcuts import allowing_shortcuts
from art_od.estimators.adapters.wrap import DetectorLike, as_detector
from art_od.estimators.conventions import Images, as_tensor, is_ragged, joined_like, spans
from art_od.estimators.detector import Detector, Targets, as_targets, mixes_sizes
from art_od.estimators.evading import Evadable, evading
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
        rms=None: For an attack that works under `rms`: the bound on the change's root mean square, in the unit of
            `eps`, which is then the whole range. `Attack` puts the result of `perturb` on whole levels within it.
        l2=None: The same as a length.
        scored_as_seen=True: Whether an image is scored as a query sees it, for the objects that the attack is given.
            Otherwise a query cannot show that the attack has won.

    Example:
        attack = TOG(victim, context=AttackContext(eps=4 / 255, queries=5))
    """

    eps: float
    queries: int
    surrogates: tuple[Detector, ...] = ()
    rms: float | None = None
    l2: float | None = None
    scored_as_seen: bool = True


@dataclass(frozen=True, kw_only=True)
class Budget:
    queries: int = 10
    levels: int = 255
    """The L-inf bound in 8-bit levels; 255 is none."""


@with_options
class Attack(EvasionAttack):
    """An ART evasion attack on detectors. A subclass sets `info` and implements `perturb`.

    `with_options` makes its annotated attributes its options.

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

    estimator: InitVar[DetectorLike] = field(kw_only=False)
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
    shortfall = cast(str | None, None)
    """Why it runs in a weaker form than was asked for. Its rows say so."""

    def __post_init__(self, estimator: DetectorLike) -> None:
        """Ends the constructor that `with_options` writes."""
        if "attack_params" not in vars(type(self)):
            self.__dict__["attack_params"] = list(dict.fromkeys([*self.attack_params, *self._options]))
        EvasionAttack.__init__(self, estimator=as_detector(estimator))
        self.goals: list[Goal | None] = []
        """After `generate`, what a targeted attack aimed at in each image."""
        self._check_params()

    @property
    def _options(self) -> list[str]:
        return [each.name for each in fields(self) if each.init and each.name not in _NOT_OPTIONS]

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

    def _rms_for(self, values: int) -> float | None:
        """The RMS bound in the inner range for an image with so many values, if that is the threat."""
        if (context := self.context) is None or getattr(self, "own_budget", None):
            return None
        excerpt = self.estimator.excerpt
        values, gain = (excerpt.values, excerpt.rms_gain) if excerpt else (values, 1)
        rms = context.rms or (context.l2 and context.l2 / values**0.5)
        return rms and gain * rms / self.estimator.convention.span

    def _allowed(self, batch: Batch) -> LInf:
        """The images that the threat allows."""
        rms = self._rms_for(batch.images[0].numel())
        return LInf(batch, self.bound) if rms is None else Rms(batch, self.bound, rms)

    def inner_size(self, size: float | None, default: float) -> float:
        """`size`, given in the estimator's unit, in the inner range [0, 1]; or else `default`."""
        return default if size is None else float(size) / self.estimator.convention.span

    def perturb(self, batch: Batch) -> Tensor:
        """The adversarial images, shaped like `batch.images`."""
        raise NotImplementedError

    def generate(
        self,
        x: Images,
        y: Targets | None = None,
        *,
        mask: np.ndarray | Tensor | None = None,
        seeds: Sequence[int] | None = None,
        canvas_sizes: list[Size] | EllipsisType | None = ...,
        **kwargs: object,
    ) -> Any:
        """Adversarial images like `x`. `y` holds the objects to attack; by default, the confident clean predictions.

        `mask` is shaped like one image or like `x`, and is 0 where pixels must stay. `seeds` has one for each image.
        With `canvas_sizes`, `x` is a tensor that is attacked as one batch, and the result stays on the device. The
        sizes are those that `on_canvas` gives: `None` if every image fills the tensor.
        """
        references = None if y is None else as_targets(y, len(x))
        if seeds is None:
            first = int(np.random.randint(2**31)) if self.seed is None else self.seed
            seeds = [derive_seed(first, index) for index in range(len(x))]
        self.goals, self.queries_spent, results = [], [], []
        if canvas_sizes is not ...:
            return self._attacked(x, references, seeds, canvas_sizes)
        layout = replace(self.estimator.convention, low=0, high=1)
        for place, outer, sizes in self._batches(x, mixed=mask is None and self.takes_mixed_sizes):
            attacked = self._attacked(outer, references and references[place], seeds[place], sizes, mask, place)
            if is_ragged(x):
                results += [layout.from_inner(each[None]) for each in off_canvas(layout.to_inner(attacked), sizes)]
            else:
                results.append(attacked)
        return joined_like(x, results)

    @property
    def stops_early(self) -> bool:
        """Whether it relies on `context.scored_as_seen`, so that its images serve no other scorer."""
        return False

    @property
    def tile_side(self) -> int | None:
        """The side of what `fit` has learnt, if that is a tile. Rows name it."""
        return None

    @property
    def _evades(self) -> bool:
        """Whether it makes patches, and knows the victim's defences against them."""
        return self.changed_share is not None and not self.info.black_box

    @property
    def suits_excerpts(self) -> bool:
        """Whether it follows only the victim's gradient, which is zero on the pixels that are not read."""
        return vars(type(self)).get("_takes_only_image_gradients", False) and not self.info.black_box

    @property
    def takes_mixed_sizes(self) -> bool:
        """Whether a batch may hold images of several sizes, given its class, its context and its victim."""
        if self.context and self.context.l2:  # A radius is another RMS for each size.
            return False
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
                mask=canvas_mask(images, sizes) if mask is None else self._inner_mask(mask, place, given),
                sizes=sizes,
            )
            with evading(self._evades):
                adversarial = self.perturb(batch).detach()
            for step in detector.preprocessing_operations:
                if isinstance(step, Evadable) and self._evades:
                    adversarial = step.disguised(images, adversarial)
            if self._rms_for(images[0].numel()):
                adversarial = self._allowed(batch).on_whole_levels(adversarial)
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

    @property
    def _sizes_are_pixel_values(self) -> bool:
        """Under another norm, `eps` is a length or a count, and may pass the pixels' range."""
        return True

    def _check_params(self) -> None:
        check_fields(self, self._options)
        check_positive(eps=self.eps)
        check_within_range(self.estimator, eps=self.context and self.context.eps)
        if self._sizes_are_pixel_values:
            check_within_range(self.estimator, eps=self.eps, eps_step=getattr(self, "eps_step", None))
        self.estimator.require(*self.info.needs, needed_by=type(self).__name__)


def check_positive(*, whole: bool = False, **settings: Any) -> None:
    """Raise unless each setting is `None` or above zero."""
    for name, value in settings.items():
        if value is not None and not (isinstance(value, numbers.Integral if whole else numbers.Real) and value > 0):  # type: ignore[operator]
            raise UsageError(f"{name} must be a {'whole ' if whole else ''}number above zero, not {value!r}")


def check_within_range(detector: Detector, **sizes: Any) -> None:
    """Raise if a size is beyond the range of the detector's pixels, as it is when 8-bit levels were meant."""
    span = detector.convention.span
    for name, size in sizes.items():
        if isinstance(size, numbers.Real) and float(size) > span * (1 + 1e-6):
            meant = f"{size:g} / 255" if span == 1 else f"{size:g} / 255 * {span:g}"
            raise UsageError(
                f"{name}={size:g} is beyond the pixels' range of {span:g}; for {size:g} levels give {name}={meant}"
            )


def variant(attack: Callable[..., Any], info: AttackInfo, **options: Any) -> Callable[..., Any]:
    """A factory for `attack` with some options set, and its own `info` to list."""
    factory: Any = functools.partial(attack, **options)
    factory.info = info
    return factory
