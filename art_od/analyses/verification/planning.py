"""What each requirement asks of the data and the detector. All of it is checked before any work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter

from art_od.analyses.breaking_point.measure import trial_at
from art_od.analyses.corruptions.measure import corruption_trials, corruptions_among
from art_od.analyses.evaluation.budget import Budget
from art_od.analyses.verification.requirements import AT_THE_CONFIDENCE, Requirement, Requirements, Under
from art_od.attacks.corruption import Corrupt
from art_od.core.classes import find_class
from art_od.core.errors import UsageError
from art_od.core.grouping import distinct
from art_od.datasets.tags import spelled_as, values_by_name
from art_od.metrics.ladder import FIRST
from art_od.results.protocol import Protocol, check_count
from art_od.run.inputs import DEFAULT_ATTACK
from art_od.run.run import Run
from art_od.run.trials import NO_ATTACK, Named, Trial, check_trials
from art_od.threats.corruption import SEVERITIES

_OF_AN_ATTACK = ("attack", "surrogate", "protocol", "queries", "epsilon", "rms", "l2", "jpeg_quality")


@dataclass(frozen=True, kw_only=True, eq=False)
class Planned:
    """A requirement, in the data's own spelling."""

    requirement: Requirement
    classes: list[str]
    """None stands for all."""
    where: dict[str, list[str]]
    places: list[int]
    """Those of the run's images that have these tags."""
    trials: list[Trial]
    """One for each of its threats."""


def plan(run: Run, victim: Named, requirements: Requirements, functions: Mapping[str, Corrupt]) -> list[Planned]:
    """`functions` are a script's own corruptions, by the names that requirements may use."""
    tags = values_by_name(run.tags.by_id.values())
    wheres = [_where(requirements, index, tags) for index in range(len(requirements.listed))]
    trials = []
    for index, own in enumerate(requirements.listed):
        with requirements.at("requirements", index, "under"):
            trials.append(threat_trials(own.under, victim, run.protocol, functions) if own.under else [])
        if not run.dataset.annotated and own.keeps is None:
            with requirements.at("requirements", index, "at_most" if own.at_least is None else "at_least"):
                raise UsageError("the data has no annotations, so only a relative limit can be checked; use keeps")
    with requirements.at("requirements"):
        check_count(len(distinct(each for own in trials for each in own)))
    if run.dataset.annotated:  # Otherwise the classes are the detector's, which is not loaded yet.
        _classes(requirements, run.dataset.class_names)
    _check_confidence(requirements, run.options.confidence)
    _check_with_detector(run, victim, requirements, trials)
    names = run.dataset.class_names if run.dataset.annotated else run.ask(attrgetter("class_names"), victim)
    all_tags = [run.tags.by_id.get(image.record.id, {}) for image in run.selection.images]
    planned = []
    for own, classes, where, threats in zip(
        requirements.listed, _classes(requirements, names), wheres, trials, strict=True
    ):
        places = [place for place, tags in enumerate(all_tags) if all(tags.get(name) in where[name] for name in where)]
        planned.append(Planned(requirement=own, classes=classes, where=where, places=places, trials=threats))
    return planned


def clean_trial(run: Run, victim: Named) -> Trial:
    return Trial(victim=victim, attack=NO_ATTACK, protocol=run.protocol)


def _where(requirements: Requirements, index: int, tags: Mapping[str, list[str]]) -> dict[str, list[str]]:
    where: dict[str, list[str]] = {}
    for name, values in requirements.listed[index].where.items():
        with requirements.at("requirements", index, "where", name):
            if not tags:
                raise UsageError(f"the data has no tags, so there is no {name!r}; give a table of them with --tags")
            known = spelled_as("tag", name, tags)
            if known in where:
                raise UsageError(f"the tag {known!r} is given twice")
        where[known] = []
        for place, value in enumerate(values):
            with requirements.at("requirements", index, "where", name, place):
                where[known].append(spelled_as(f"value of {known}", value, tags[known]))
    return where


def _classes(requirements: Requirements, names: Sequence[str]) -> list[list[str]]:
    """For each requirement."""
    known: dict[str, str] = {}
    for index, own in enumerate(requirements.listed):
        for place, name in enumerate(own.classes):
            with requirements.at("requirements", index, "classes", place):
                known[name] = known.get(name) or names[find_class(name, names)]
    return [distinct(known[name] for name in own.classes) for own in requirements.listed]


def threat_trials(under: Under, victim: Named, standard: Protocol, functions: Mapping[str, Corrupt]) -> list[Trial]:
    of_an_attack = [key for key in _OF_AN_ATTACK if key in under.model_fields_set]
    if under.corruption and of_an_attack:
        raise UsageError(f"{of_an_attack[0]} does not go with a corruption; give each its own requirement")
    if under.corruption:
        kinds = [functions.get(name, name) for name in map(str, corruptions_among(under.corruption))]
        return corruption_trials([victim], kinds, under.severity or SEVERITIES, standard)  # type: ignore[arg-type]
    if under.severity:
        raise UsageError("severity goes with a corruption")
    budget = Budget(**under.model_dump(exclude={"corruption", "severity", "attack", "surrogate"}))
    surrogates = tuple(map(Named.of, under.surrogate))
    trials = [
        Trial(victim=victim, attack=Named.of(attack), protocol=protocol, surrogates=surrogates)
        for attack in distinct(under.attack or [DEFAULT_ATTACK])
        for protocol in budget.protocols(standard.max_detections)
    ]
    check_trials(trials)
    return trials


def _check_confidence(requirements: Requirements, confidence: float | None) -> None:
    for index, own in enumerate(requirements.listed):
        with requirements.at("requirements", index, "measure"):
            if confidence is None and own.measure in AT_THE_CONFIDENCE:
                raise UsageError(
                    f"{own.measure} depends on the score threshold that is deployed; give it as confidence"
                )


def _check_with_detector(run: Run, victim: Named, requirements: Requirements, trials: list[list[Trial]]) -> None:
    """An attack may not suit it. Corruptions suit any, and are only built, which finds a missing package."""
    run.check([clean_trial(run, victim)])
    for index, (own, threats) in enumerate(zip(requirements.listed, trials, strict=True)):
        with requirements.at("requirements", index, "under" if threats else "measure"):
            if own.measure == "breaking_point":
                run.check([trial_at(victim, FIRST, run.protocol)])
            elif threats:
                run.check(threats)
