"""Adversarial fine-tuning, with one module for each method."""

from pathlib import Path

from typing_extensions import Unpack

from art_od.core.artefacts import FilePath
from art_od.core.settings import Positive, checked
from art_od.datasets.base import Dataset
from art_od.defences.fine_tuning import ScheduleOptions
from art_od.defences.hardening.recipe import Against, Method, Recipe
from art_od.estimators.adapters.wrap import DetectorLike, as_detector
from art_od.estimators.detector import Detector


def adversarial_fine_tuning(
    detector: DetectorLike,
    data: Dataset,
    *,
    method: Method = "free",
    against: Against = "attacks",
    keep: float = 90,
    confidence: float | None = None,
    eps: float | None = None,
    attack_steps: int = 1,
    rms: float | None = None,
    distil: bool | None = None,
    state: FilePath | None = None,
    **schedule: Unpack[ScheduleOptions],
) -> Detector:
    """A copy of `detector` that is trained to withstand attacks, or `against` corruptions, or both.

    It holds a fifth of `data` out, and gives weights that `keep` so many percent of the clean pooled AP50 there, and of
    the recall and precision at `confidence`. If none do, it raises `UsageError`. With `keep=0` it checks nothing.

    `components`, `class-wise` and `both` pair each image with the strongest of a few attacks. `free` replays each
    batch and moves the attack along with the weights. `robustdet` gives attacked images kernels of their own.
    `context` attacks nothing, and keeps each score from depending on what lies outside its box.

    The attacks keep to the L-inf bound `eps` or to `rms`, both in the unit of `clip_values`. By default that is an RMS
    of 0.5/255 of the range for `free`, and otherwise an `eps` of 10/255. With `distil`, the early layers learn to give
    the original's answers for the clean images; that is the default for `free`, and for data without annotations.
    `schedule` takes `steps`, `batch`, `learning_rate` and `seed`. With a `state` file, a second call resumes.
    """
    detector = as_detector(detector)
    epsilon, rms = (
        None if size is None else 255 * checked(name, size, Positive) / detector.convention.span
        for name, size in (("eps", eps), ("rms", rms))
    )
    recipe = Recipe.of(
        method=method,
        against=against,
        keep=keep,
        confidence=confidence,
        epsilon=epsilon,
        rms=rms,
        attack_steps=attack_steps,
        distil=distil,
        **schedule,
    )
    return recipe.hardened(detector, data, None if state is None else Path(state))
