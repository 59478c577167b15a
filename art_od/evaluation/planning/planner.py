"""Checking every trial before any work, and describing the rows that it will give."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import methodcaller
from typing import TYPE_CHECKING, Any

import torch

from art_od.attacks.bases.taxonomy import AttackInfo
from art_od.core.batching import largest_batch
from art_od.core.classes import find_class, match_classes, scored_as
from art_od.core.detections import Detections
from art_od.core.errors import UsageError, WorkFailed, abridged
from art_od.core.files import slug
from art_od.core.identity import digest
from art_od.datasets.base import content_keys
from art_od.evaluation.checks import NO_OBJECTS
from art_od.evaluation.planning.keys import Identity, Keys
from art_od.evaluation.planning.selection import Picked, Selection
from art_od.evaluation.planning.trials import AttackProfile, DetectorProfile, Named, Setup, Trial
from art_od.evaluation.results.store import REFERENCE, RunStore, StoredRow
from art_od.threats.length import LengthThreat

if TYPE_CHECKING:
    from art_od.evaluation.execution.executors import Executor

_LOADED = "fitted elsewhere, on a detector and images that cannot be checked"


@dataclass(frozen=True, kw_only=True, eq=False)
class Plan:
    trial: Trial
    attack: AttackProfile
    aims_at_annotations: bool
    failure: WorkFailed | None
    """Why the attack could not be built."""
    craft: str = ""
    """The key of its images in the store."""


class Planner:
    """`store` is the run's, if it has one already."""

    def __init__(
        self, setup: Setup, selection: Selection, training: Selection | None, executor: Executor, store: RunStore | None
    ) -> None:
        self._setup, self._selection, self._executor, self._store = setup, selection, executor, store
        self._training = training and [image.key for image in training.images]
        self.keys = Keys(store, selection)
        self.detectors: dict[str, DetectorProfile] = {}
        self.identities: dict[str, Identity] = {}
        self.failures: dict[str, WorkFailed] = {}
        """Of the detectors that threw while they were loaded or first tried."""
        self.unsuited: list[tuple[str, str, str]] = []
        """The victim, attack and reason of each optional trial that was left out."""
        self._sample = functools.lru_cache(1)(selection.sample)  # One image is predicted twice, and may be large.
        self.class_table = functools.cache(self._class_table)

    def plan(self, trials: Sequence[Trial]) -> list[Plan]:
        """Raises for a user's mistake. A plugin that throws fails only its own plan."""
        # Scorers come first, so that a single victim is still loaded when the work starts.
        for trial in trials:
            for scorer in trial.score_on:
                self._describe(scorer)
        plans = [plan for trial in trials for plan in self._suitable(trial)]
        if not plans:
            raise UsageError(f"no attack suits these detectors; the first: {self.unsuited[0][2]}")
        for name in () if self.failures else self._setup.class_map:
            find_class(name, [known for profile in self.detectors.values() for known in profile.class_names])
        self._sample.cache_clear()
        return [replace(plan, craft=self._craft_key(plan)) for plan in plans]

    def rows(self, plan: Plan, selection_key: str) -> list[StoredRow]:
        trial = plan.trial
        scorers = {each.label: each for each in (trial.victim, *trial.score_on)}
        return [self._row(plan, scorer, selection_key) for scorer in scorers.values()]

    def batch_size(self, named: Named) -> int:
        """How many images to hand a detector at once. A random one gets one, since each image has its own seed."""
        profile = self.detectors[named.label]
        if profile.is_random or self.identities[named.label].outputs_vary:
            return 1
        return largest_batch(self._setup.batch_size, profile.device or "cpu")

    def folder(self, plan: Plan) -> str:
        """Where its images go, relative to the run folder."""
        name = f"{slug(plan.trial.victim.label)}--{slug(plan.trial.attack.label)}"
        return f"images/{name}--{digest(plan.craft, self._selection.dataset.name)[:8]}"

    def reference(self, plan: Plan, image: Picked, store: RunStore) -> Detections:
        """The objects that the attack gets as `y`, in the victim's labels."""
        victim, truth = plan.trial.victim, image.record.truth
        if not plan.aims_at_annotations or truth is None:
            found = store.score(REFERENCE, self.identities[victim.label].key, image.key)
            return found[torch.tensor(self.class_table(victim))[found.labels] >= 0] if self._setup.classes else found
        to_data, classes = self.class_table(victim), range(len(self._selection.dataset.class_names))
        return truth.relabelled(torch.tensor([to_data.index(label) if label in to_data else -1 for label in classes]))

    def _class_table(self, named: Named) -> list[int]:
        """For each label of a detector, that of the data, or -1 if it is not scored."""
        table, names = self._matching_classes(named), self._scored_names(named)
        if not (chosen := self._chosen_classes(named)):
            return table
        return [label if label >= 0 and names[label] in chosen else -1 for label in table]

    def _scored_names(self, named: Named) -> Sequence[str]:
        return self._setup.class_names if self._selection.dataset.annotated else self.detectors[named.label].class_names

    def _chosen_classes(self, named: Named) -> list[str]:
        """As the data spells them, or without annotations the detector."""
        names = self._scored_names(named)
        return sorted({names[find_class(name, names)] for name in self._setup.classes}) if names else []

    def _matching_classes(self, named: Named) -> list[int]:
        names = self.detectors[named.label].class_names
        if not self._selection.dataset.annotated:
            return match_classes(names, names).tolist()
        known = match_classes(list(self._setup.class_map), names) >= 0
        overrides = {key: value for (key, value), own in zip(self._setup.class_map.items(), known, strict=True) if own}
        return scored_as(names, self._setup.class_names, overrides).tolist()

    def _describe(self, named: Named) -> None:
        if self._selection.dataset.annotated and not self._setup.class_names:
            raise UsageError(f"{self._selection.dataset.name}: {NO_OBJECTS}")
        if (label := named.label) in self.detectors:
            return
        self.detectors[label], self.identities[label] = DetectorProfile(), Identity(key="")
        try:
            profile = self.detectors[label] = self._executor.call(methodcaller("describe_detector", named))
            if max(self.class_table(named)) < 0:
                raise UsageError(
                    f"no class of {label} ({abridged(list(profile.class_names), 4)}) is in the data "
                    f"({abridged(list(self._setup.classes or self._setup.class_names), 4)}); "
                    "give the detector its class names, "
                    "or pair them with --class-map MODEL_CLASS=DATA_CLASS"
                )
            defences = [each.label for each in self._setup.defences]
            predict = functools.partial(self._predict, named)
            self.identities[label] = self.keys.identify(label, defences, profile, predict)
        except WorkFailed as failure:
            self.failures[label] = failure

    def _predict(self, named: Named, image: Picked, draw: int) -> Detections:
        call = methodcaller("score", named, [self._sample(image)], class_scores=True, draw=draw)
        try:
            return self._executor.call(call)[0]
        except (UsageError, WorkFailed) as error:
            raise failed_on([image], WorkFailed.of(error)) from error

    def _suitable(self, trial: Trial) -> list[Plan]:
        """An optional attack that cannot use the surrogates may still be fitted on the victim."""
        self._describe(trial.victim)
        reasons = []
        for attempt in (trial, replace(trial, surrogates=()))[: 1 + bool(trial.surrogates)]:
            try:
                return [self._plan(attempt)]
            except UsageError as error:
                if not trial.optional:
                    raise
                reasons.append(str(error))
        self.unsuited.append((trial.victim.label, trial.attack.label, reasons[0]))
        return []

    def _plan(self, trial: Trial) -> Plan:
        victim, failure = self.detectors[trial.victim.label], self.failures.get(trial.victim.label)
        attack = AttackProfile(info=AttackInfo(), protocol=trial.protocol, threat=trial.protocol.threat)
        try:
            if victim.class_names:
                attack = self._executor.call(methodcaller("describe_attack", trial))
        except WorkFailed as raised:
            failure = failure or raised
        if self.batch_size(trial.victim) == 1:
            attack = replace(attack, batch_size=1)
        return Plan(
            trial=replace(trial, protocol=attack.protocol),
            attack=attack,
            aims_at_annotations=attack.info.uses_annotations and self._selection.dataset.annotated,
            failure=failure,
        )

    def _craft_key(self, plan: Plan) -> str:
        trial, attack = plan.trial, plan.attack
        victim, scorer = self.detectors[trial.victim.label], self.identities[trial.victim.label].key
        declared = digest(
            scorer,
            attack.key,
            attack.precision,
            trial.protocol.terms(),
            self._setup.seed,
            attack.info.trains and self._training,
            plan.aims_at_annotations and self.class_table(trial.victim),
            *[victim.alarms] * bool(victim.alarms),
            *[self.class_table(trial.victim)] * bool(self._setup.classes),
            *["not accelerated"] * (not self._setup.acceleration),
        )
        if plan.failure:
            return declared
        is_readable = attack.code and victim.code
        return self.keys.craft(
            declared,
            {**self._names(plan, trial.victim), "attack_version": attack.info.version},
            scorer,
            code=digest(attack.code, victim.code, victim.key) if is_readable else None,
            # The first release rounded a short change without regard to its length.
            is_proven=bool(victim.weights) and not self._setup.defences and not isinstance(attack.threat, LengthThreat),
            repeat=functools.partial(self._repeat, plan, declared),
        )

    def _repeat(self, plan: Plan, key: str, image: Picked) -> tuple[dict[str, Any], Detections] | None:
        assert self._store is not None
        sample, reference = self._selection.sample(image), self.reference(plan, image, self._store)
        try:
            return self._executor.call(methodcaller("repeat", key, plan.trial, sample, reference))
        except (UsageError, WorkFailed):
            return None  # The run itself will meet the fault, and report it.

    def _names(self, plan: Plan, scorer: Named) -> dict[str, Any]:
        return {
            "victim": scorer.label,
            "source": (scorer if plan.trial.is_shared else plan.trial.victim).label,
            "attack": plan.trial.attack.label,
            "surrogates": plan.attack.surrogates,
            "defences": [defence.label for defence in self._setup.defences],
            "data": self._selection.dataset.name,
            "protocol": plan.trial.protocol.terms(),
            **({"classes": self._chosen_classes(scorer)} if self._setup.classes else {}),
        }

    def _row(self, plan: Plan, scorer: Named, selection_key: str) -> StoredRow:
        trial, attack, names = plan.trial, plan.attack, self._names(plan, scorer)
        profile, identity = self.detectors[scorer.label], self.identities[scorer.label]
        only, given = f"only {abridged(names.get('classes', []))} attacked and scored", self._setup.confidence
        facts = {
            **names,
            "seed": self._setup.seed,
            "precision": attack.precision,
            "attack_version": attack.info.version,
            "black_box": attack.info.black_box,
            "control": attack.info.control,
            "outcome": attack.info.taxonomy.outcome,
            "threat": attack.threat.key,
            "aims_at_annotations": plan.aims_at_annotations,
            "victim_is_surrogate": attack.victim_is_surrogate,
            "departures": trial.protocol.departures() + [_LOADED] * attack.is_loaded + [only] * ("classes" in names),
            "class_names": profile.class_names,
            "class_table": self.class_table(scorer),
            "source_class_names": self.detectors[trial.victim.label].class_names,
            "confidence": profile.confidence if given is None else given,
            "confidence_given": given is not None,
            "is_random": profile.is_random,
            "outputs_vary": identity.outputs_vary,
            "trained_on": len(profile.trained_on & content_keys(each.content for each in self._selection.images)),
            "device": profile.device,
            "loading_notes": profile.notes,
            "doubts": profile.doubts,
            "has_own_threshold": profile.has_own_threshold,
            "generic_loss_of": attack.generic_loss_of,
            "folder": self.folder(plan),
            **({"observed_on": trial.victim.label} if trial.is_shared else {}),
        }
        return StoredRow(digest(names), plan.craft, identity.key, selection_key, facts)


def failed_on(images: Sequence[Picked], failure: WorkFailed) -> WorkFailed:
    """`failure`, naming the images that were being worked on."""
    names = abridged([image.record.path.name for image in images])
    return WorkFailed(f"{names}: {failure}", failure.trace) if images else failure
