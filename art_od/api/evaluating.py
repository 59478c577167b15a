"""`evaluate`: one call for the standard figure."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from art_od.api.running import Result, run_trials
from art_od.core.errors import UsageError
from art_od.datasets.base import Dataset
from art_od.datasets.formats.folder import bundled
from art_od.evaluation.planning.trials import Named, Trial, name_all
from art_od.evaluation.protocol import Protocol, check_count
from art_od.registry.loading import load_dataset
from art_od.threats.corruption import CORRUPTIONS, SEVERITIES, CorruptionThreat

DEFAULT_VICTIM = "hf:facebook/detr-resnet-50"
DEFAULT_ATTACK = "auto"


def evaluate(
    victim: Any = DEFAULT_VICTIM,
    attacks: Any = DEFAULT_ATTACK,
    data: Any = None,
    *,
    protocol: Protocol | Sequence[Protocol] | None = None,
    corruption: str | Sequence[str] = (),
    severity: int | Sequence[int] = SEVERITIES,
    surrogates: Any = (),
    score_on: Any = (),
    defences: Any = (),
    train_data: Any = None,
    class_map: Mapping[str, str] | None = None,
    classes: str | Sequence[str] | None = None,
    confidence: float | None = None,
    limit: int | None = None,
    skip_bad_images: bool = False,
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
    acceleration: bool = True,
    batch_size: int | None = None,
    workers: int | None = None,
    ray_address: str | None = None,
    save_images: bool = False,
    out: str | os.PathLike[str] | None = None,
    progress: bool = False,
    debug: bool = False,
) -> Result:
    """Attack each victim with each attack under the protocol, and score the results.

    Detectors are specs or anything that `as_detector` takes. Attacks are specs, factories or built attacks, and
    defences are specs or ART preprocessors. Each of these, and `protocol`, may be one or a list.
    `data` is a `Dataset` or a path; by default, the photographs that scikit-image bundles. With `out`, results are
    stored there, and a second call resumes. More than one of `workers`, or a `ray_address`, runs on Ray.
    `corruption` names some of COCO-C's, or `all`, to run at each `severity`; pass `attacks=()` for only those.
    Only `classes` are attacked and scored, and recall and precision are taken at `confidence`.
    `acceleration=False` attacks the model itself in place of its accelerated copy. `batch_size` is the most images
    in one pass; by default 1 on the CPU, and elsewhere as many as fit. The traceback of a failed row goes
    to `run.log` in `out`, and with `debug` to standard error too.
    """
    victims, surrogate_list, scorers = name_all(victim, surrogates, score_on)
    (attack_list,) = name_all(attacks)
    protocols = protocol if isinstance(protocol, Sequence) else [protocol or Protocol()]
    check_count(len(victims) * len(protocols) * len(attack_list) * (1 + len(scorers)))
    trials = [
        Trial(victim=each, attack=attack, protocol=budget, surrogates=surrogate_list, score_on=scorers)
        for each in dict.fromkeys(victims)
        for budget in dict.fromkeys(protocols)
        for attack in dict.fromkeys(attack_list)
    ]
    if corruption:
        trials += corruption_trials([*victims, *scorers], corruption, severity, protocols[0].max_detections)
    return run_on(
        trials,
        data,
        limit=limit,
        defences=defences,
        train_data=train_data,
        class_map=class_map,
        classes=classes,
        confidence=confidence,
        skip_bad_images=skip_bad_images,
        seed=seed,
        device=device,
        precision=precision,
        acceleration=acceleration,
        batch_size=batch_size,
        workers=workers,
        ray_address=ray_address,
        save_images=save_images,
        out=out,
        progress=progress,
        debug=debug,
    )


def corruption_trials(
    detectors: Sequence[Named], names: str | Sequence[str], severities: int | Sequence[int], max_detections: int
) -> list[Trial]:
    """Each image is corrupted once, for all `detectors`."""
    names = [names] if isinstance(names, str) else names
    threats = [
        CorruptionThreat(name, severity)
        for name in dict.fromkeys(own for each in names for own in (CORRUPTIONS if each == "all" else [each]))
        for severity in dict.fromkeys(severities if isinstance(severities, Sequence) else [severities])
    ]
    unique = tuple(dict.fromkeys(detectors))
    return [
        Trial(
            victim=first,
            attack=Named.of(f"corruption,name={each.corruption},severity={each.severity:g}"),
            protocol=Protocol(max_detections=max_detections),
            score_on=unique[1:],
            is_shared=True,
        )
        for first in unique[:1]
        for each in threats
    ]


def run_on(
    trials: Sequence[Trial],
    data: Any,
    *,
    limit: int | None = None,
    defences: Any = (),
    train_data: Any = None,
    **settings: Any,
) -> Result:
    """`run_trials`, for data and defences as users give them."""
    dataset, training = first_images(as_dataset(data), limit), None if train_data is None else as_dataset(train_data)
    return run_trials(trials, dataset, defences=name_all(defences)[0], train_data=training, **settings)


def as_dataset(data: Any) -> Dataset:
    return bundled() if data is None else data if isinstance(data, Dataset) else load_dataset(data)


def first_images(dataset: Dataset, limit: int | None) -> Dataset:
    if limit is not None and limit < 1:
        raise UsageError(f"--limit must be at least 1, not {limit}")
    return dataset.select(range(len(dataset))[:limit])
