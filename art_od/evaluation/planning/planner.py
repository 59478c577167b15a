"""Checking every trial before any work, and deciding the keys under which its results are stored."""

import functools
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from operator import methodcaller
from typing import Any

from art_od.attacks.bases.taxonomy import AttackInfo
from art_od.core.classes import find_class, match_classes
from art_od.core.errors import UsageError, abridged, one_line
from art_od.core.identity import digest
from art_od.evaluation.execution.executors import Executor
from art_od.evaluation.planning.selection import Selection
from art_od.evaluation.planning.trials import AttackProfile, DetectorProfile, Named, Setup, Trial
from art_od.evaluation.protocol import PaperProtocol
from art_od.evaluation.results.store import StoredRow

_LOADED = "fitted elsewhere, on a detector and images that cannot be checked"
_UNBUILT = AttackProfile(
    key="",
    info=AttackInfo(),
    batch_size=1,
    changed_share=None,
    precision="float32",
    surrogates=(),
    victim_is_surrogate=False,
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Plan:
    trial: Trial
    craft: str
    attack: AttackProfile
    aims_at_annotations: bool
    folder: str
    """Where its images go, relative to the run folder."""
    error: str | None
    """Why the attack could not be built."""


class Planner:
    def __init__(self, setup: Setup, selection: Selection, training: Selection | None, executor: Executor) -> None:
        self._setup, self._selection, self._executor = setup, selection, executor
        self._training = training and [image.key for image in training.images]
        self.detectors: dict[str, DetectorProfile] = {}
        self.unsuited: list[tuple[str, str, str]] = []
        """The victim, attack and reason of each optional trial that was left out."""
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
        for name in self._setup.class_map:
            find_class(name, [known for profile in self.detectors.values() for known in profile.class_names])
        return plans

    def rows(self, plan: Plan, selection_key: str) -> list[StoredRow]:
        trial = plan.trial
        scorers = {each.label: each for each in (trial.victim, *trial.score_on)}
        return [self._row(plan, scorer, selection_key) for scorer in scorers.values()]

    def _class_table(self, named: Named) -> list[int]:
        """For each label of a detector, that of the data, or -1."""
        names = self.detectors[named.label].class_names
        if not self._selection.dataset.annotated:
            return match_classes(names, names).tolist()
        known = match_classes(list(self._setup.class_map), names) >= 0
        overrides = {key: value for (key, value), own in zip(self._setup.class_map.items(), known, strict=True) if own}
        return match_classes(names, self._setup.class_names, overrides).tolist()

    def _describe(self, named: Named) -> DetectorProfile:
        if named.label not in self.detectors:
            profile = self.detectors[named.label] = self._executor.call(methodcaller("describe_detector", named))
            if max(self.class_table(named)) < 0:
                raise UsageError(
                    f"no class of {named.label} ({abridged(list(profile.class_names), 4)}) is in the data "
                    f"({abridged(list(self._setup.class_names), 4)}); give the detector its class names, "
                    "or pair them with --class-map MODEL_CLASS=DATA_CLASS"
                )
        return self.detectors[named.label]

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
        victim, error = self._describe(trial.victim), None
        try:
            attack = self._executor.call(methodcaller("describe_attack", trial))
        except UsageError:
            raise
        except Exception as raised:
            attack, error = _UNBUILT, one_line(raised)
        if budget := attack.own_budget:
            terms = {"queries": budget.queries, "epsilon": budget.levels, "jpeg_quality": trial.protocol.jpeg_quality}
            trial = replace(trial, protocol=PaperProtocol(**terms))
        aims_at_annotations = attack.info.uses_annotations and self._selection.dataset.annotated
        craft = digest(
            victim.key,
            attack.key,
            attack.precision,
            asdict(trial.protocol),
            self._setup.seed,
            attack.info.trains and self._training,
            aims_at_annotations and self.class_table(trial.victim),
            *[victim.alarms] * bool(victim.alarms),
        )
        if victim.device == "cpu" or victim.is_random:
            # The CPU gains little from batches, and without them every figure repeats to the last bit.
            attack = replace(attack, batch_size=1)
        name = f"{slug(trial.victim.label)}--{slug(trial.attack.label)}"
        folder = f"images/{name}--{digest(craft, self._selection.dataset.name)[:8]}"
        return Plan(
            trial=trial, craft=craft, attack=attack, aims_at_annotations=aims_at_annotations, folder=folder, error=error
        )

    def _row(self, plan: Plan, scorer: Named, selection_key: str) -> StoredRow:
        trial, attack, profile = plan.trial, plan.attack, self.detectors[scorer.label]
        names: dict[str, Any] = {
            "victim": scorer.label,
            "source": trial.victim.label,
            "attack": trial.attack.label,
            "surrogates": attack.surrogates,
            "defences": [defence.label for defence in self._setup.defences],
            "data": self._selection.dataset.name,
            "protocol": asdict(trial.protocol),
        }
        facts = {
            **names,
            "seed": self._setup.seed,
            "precision": attack.precision,
            "attack_version": attack.info.version,
            "black_box": attack.info.black_box,
            "outcome": attack.info.taxonomy.outcome,
            "changed_share": attack.changed_share,
            **({"view_ranges": attack.view_ranges} if attack.view_ranges else {}),
            "aims_at_annotations": plan.aims_at_annotations,
            "victim_is_surrogate": attack.victim_is_surrogate,
            "departures": trial.protocol.departures() + [_LOADED] * attack.is_loaded,
            "class_names": profile.class_names,
            "class_table": self.class_table(scorer),
            "source_class_names": self.detectors[trial.victim.label].class_names,
            "confidence": profile.confidence,
            "is_random": profile.is_random,
            "folder": plan.folder,
        }
        return StoredRow(digest(names), plan.craft, profile.key, selection_key, facts, plan.error)


def slug(label: str) -> str:
    """The end of a label, as a short and safe part of a file name."""
    head, _, options = label.partition(",")
    last = re.split(r"[/\\]", head.rstrip("/\\"))[-1]
    return re.sub(r"[^A-Za-z0-9.]+", "-", f"{last} {options}").strip("-.")[:40] or "unnamed"
