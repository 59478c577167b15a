"""Checking every trial before any work, and describing the rows that it will give."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from operator import methodcaller
from typing import NamedTuple

import torch

from art_od.attacks.bases.taxonomy import AttackInfo
from art_od.core.addresses import public_spec
from art_od.core.batching import largest_batch
from art_od.core.classes import find_class
from art_od.core.command import COMMAND
from art_od.core.detections import Detections
from art_od.core.errors import UsageError, WorkFailed, abridged
from art_od.core.files import slug
from art_od.core.grouping import distinct
from art_od.core.identity import digest
from art_od.results.facts import AttackFacts, RowFacts, RowOrigin
from art_od.results.notices import Kind
from art_od.results.store import REFERENCE, RunStore
from art_od.run.class_tables import ClassTable, class_table
from art_od.run.guesses import Guesses
from art_od.run.keys import Identity, Keys
from art_od.run.options import RunOptions
from art_od.run.probes import Subject
from art_od.run.selection import SelectedImage, Selection
from art_od.run.trials import Named, Trial
from art_od.run.workers.executors import Executor
from art_od.run.workers.profiles import AttackProfile, DetectorProfile


@dataclass(frozen=True, kw_only=True)
class Scorer:
    """A detector that scores images, behind its defences."""

    profile: DetectorProfile
    classes: ClassTable
    identity: Identity = field(default_factory=lambda: Identity(key=""))
    failure: WorkFailed | None = None
    """What it threw while it was loaded or first tried."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Plan:
    trial: Trial
    attack: AttackProfile
    aims_at_annotations: bool
    failure: WorkFailed | None
    """Why the attack could not be built."""
    attack_key: str = ""
    """Of its images in the store."""


class Unsuited(NamedTuple):
    """An optional trial that was left out."""

    victim: str
    attack: str
    reason: str


class Planner:
    """It loads each detector once, and plans each trial once."""

    def __init__(
        self,
        options: RunOptions,
        selection: Selection,
        training: Selection | None,
        executor: Executor,
        guesses: Guesses,
        keys: Keys,
    ) -> None:
        self.keys = keys
        self.unsuited: list[Unsuited] = []
        self._options = options
        self._selection = selection
        self._training_keys = None if training is None else [image.key for image in training.images]
        self._executor = executor
        self._guesses = guesses
        self._scorers: dict[Named, Scorer] = {}
        self._plans: dict[Trial, Plan | None] = {}
        self._sample = functools.lru_cache(1)(selection.sample)  # One image is predicted twice, and may be large.

    def plan(self, trials: Sequence[Trial]) -> list[Plan]:
        """Raises for a user's mistake. A plugin that throws fails only its own plan."""
        # Scorers come first, so that a single victim is still loaded when the work starts.
        for trial in trials:
            for named in trial.score_on:
                self.scorer(named)
        for named in distinct(named for trial in trials for named in trial.surrogates):
            with contextlib.suppress(UsageError, WorkFailed):  # The attack that needs it will meet the fault.
                self._guesses.profile(named)
        new = {trial: self._suitable(trial) for trial in trials if trial not in self._plans}
        self._check_class_map()
        self._sample.cache_clear()
        for trial, plan in new.items():
            self._plans[trial] = plan and replace(plan, attack_key=self._attack_key(plan))
        plans = [plan for plan in map(self._plans.get, trials) if plan]
        if not plans:
            raise UsageError(f"no attack suits these detectors; the first: {self.unsuited[0].reason}")
        return plans

    def scorer(self, named: Named) -> Scorer:
        if named not in self._scorers:
            self._scorers[named] = self._described(named)
        return self._scorers[named]

    def subject(self, named: Named) -> Subject:
        """A detector for probes. Unlike a scorer, it need not share a class with the data."""
        profile = self._guesses.profile(named)
        try:
            identity = self.keys.identify(profile, functools.partial(self._predict, named), will_score=False)
        except WorkFailed as failure:
            raise UsageError(f"{named.label} failed on {failure}") from failure
        self._sample.cache_clear()
        return Subject(
            named=named,
            key=identity.key,
            digest=identity.digest,
            class_names=profile.class_names,
            confidence=profile.confidence,
            trained_on=profile.trained_on,
            device=profile.device or "cpu",
        )

    def batch_size(self, named: Named) -> int:
        """How many images to hand a detector at once. A random one gets one, since each image has its own seed."""
        scorer = self.scorer(named)
        if scorer.profile.is_random or scorer.identity.outputs_vary:
            return 1
        return largest_batch(self._options.batch_size, scorer.profile.device or "cpu")

    def folder(self, plan: Plan) -> str:
        """Where its images go, relative to the run folder."""
        name = f"{slug(plan.trial.victim.label)}--{slug(plan.trial.attack.label)}"
        return f"images/{name}--{digest(plan.attack_key, self._selection.dataset.name)[:8]}"

    def reference(self, plan: Plan, image: SelectedImage, store: RunStore) -> Detections:
        """The objects that the attack gets as `y`, in the victim's labels."""
        victim = self.scorer(plan.trial.victim)
        to_data = victim.classes.labels
        truth = image.record.truth
        if plan.aims_at_annotations and truth is not None:
            labels = range(len(self._selection.dataset.class_names))
            return truth.relabelled(torch.tensor([to_data.index(each) if each in to_data else -1 for each in labels]))
        found = store.score(REFERENCE, victim.identity.key, image.key)
        return found if victim.classes.chosen is None else found[torch.tensor(to_data)[found.labels] >= 0]

    def row(self, plan: Plan, named: Named, image_set_key: str) -> RowFacts:
        """The row in which the detector `named` scores the plan's images."""
        trial = plan.trial
        attack = plan.attack
        scorer = self.scorer(named)
        profile = scorer.profile
        dataset = self._selection.dataset
        confidence = self._options.confidence
        row = RowFacts(
            id="",
            attack_key=plan.attack_key,
            scorer_key=scorer.identity.key,
            image_set_key=image_set_key,
            victim=named.label,
            source=named.label if trial.is_shared else trial.victim.label,
            attack=trial.attack.label,
            surrogates=list(attack.surrogates),
            defences=[defence.label for defence in named.defences],
            data=dataset.name,
            is_sample=self._selection.is_sample,
            classes=scorer.classes.chosen,
            terms=trial.protocol.terms(),
            threat_key=attack.threat.key,
            seed=self._options.seed,
            created=None,
            has_weights=profile.weights is not None,
            victim_sha256=profile.file_sha256,
            device=profile.device,
            precision=attack.precision,
            folder=self.folder(plan),
            origin=RowOrigin(
                command=COMMAND.get(),
                spec=named.spec and public_spec(named.spec),
                attack_summary=attack.info.summary,
                citation=attack.info.citation,
                is_after=attack.info.after,
                annotation_path=dataset.annotation_path,
                whole_size=dataset.whole_size,
            ),
            attack_version=attack.info.version,
            black_box=attack.info.black_box,
            control=attack.info.control,
            outcome=attack.info.taxonomy.outcome,
            aims_at_annotations=plan.aims_at_annotations,
            victim_is_surrogate=attack.victim_is_surrogate,
            is_fitted_elsewhere=attack.is_loaded,
            generic_loss_of=list(attack.generic_loss_of),
            made_with=trial.victim.label if trial.is_shared else None,
            class_names=list(profile.class_names),
            class_table=scorer.classes.labels,
            source_class_names=list(self.scorer(trial.victim).profile.class_names),
            confidence=profile.confidence if confidence is None else confidence,
            confidence_given=confidence is not None,
            is_random=profile.is_random,
            outputs_vary=scorer.identity.outputs_vary,
            trained_on=len(profile.trained_on & self._selection.content_keys),
            loading_notes=list(profile.notes),
            loading_doubts=list(profile.doubts),
            has_own_threshold=profile.has_own_threshold,
        )
        return replace(row, id=_row_id(row))

    def _described(self, named: Named) -> Scorer:
        dataset = self._selection.dataset
        if dataset.annotated and not dataset.class_names:
            raise UsageError(f"{dataset.name}: {Kind.NO_OBJECTS.notice()}")
        profile = DetectorProfile()
        try:
            profile = self._guesses.profile(named)
            classes = class_table(profile.class_names, dataset, self._options)
            if max(classes.labels) < 0:
                wanted = self._options.chosen_classes or list(dataset.class_names)
                raise UsageError(
                    f"no class of {named.label} ({abridged(list(profile.class_names), 4)}) is in the data "
                    f"({abridged(wanted, 4)}); give the detector its class names, "
                    "or pair them with --class-map MODEL_CLASS=DATA_CLASS"
                )
            identity = self.keys.identify(profile, functools.partial(self._predict, named))
        except WorkFailed as failure:
            classes = class_table(profile.class_names, dataset, self._options)
            return Scorer(profile=profile, classes=classes, failure=failure)
        return Scorer(profile=profile, classes=classes, identity=identity)

    def _predict(self, named: Named, image: SelectedImage, draw: int) -> Detections:
        call = methodcaller("score", named, [self._sample(image)], class_scores=True, draw=draw)
        try:
            return self._executor.call(call)[0]
        except (UsageError, WorkFailed) as error:
            raise failed_on([image], WorkFailed.of(error)) from error

    def _check_class_map(self) -> None:
        if any(scorer.failure for scorer in self._scorers.values()):
            return  # The classes of a detector that failed are not known.
        known = [name for scorer in self._scorers.values() for name in scorer.profile.class_names]
        for name in self._options.class_map or ():
            find_class(name, known)

    def _suitable(self, trial: Trial) -> Plan | None:
        """Its plan, unless it is optional and does not suit the detectors."""
        self.scorer(trial.victim)
        attempts = [trial]
        if trial.surrogates:  # An attack that cannot use the surrogates may still be fitted on the victim.
            attempts.append(replace(trial, surrogates=()))
        reasons = []
        for attempt in attempts:
            try:
                return self._plan(attempt)
            except UsageError as error:
                if not trial.optional:
                    raise
                reasons.append(str(error))
        self.unsuited.append(Unsuited(trial.victim.label, trial.attack.label, reasons[0]))
        return None

    def _plan(self, trial: Trial) -> Plan:
        victim = self.scorer(trial.victim)
        failure = victim.failure
        attack = AttackProfile(info=AttackInfo(), protocol=trial.protocol, threat=trial.protocol.threat)
        try:
            if victim.profile.class_names:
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

    def _attack_key(self, plan: Plan) -> str:
        attack = plan.attack
        victim = self.scorer(plan.trial.victim)
        depends_on_classes = plan.aims_at_annotations or victim.classes.chosen is not None
        declared = digest(
            victim.identity.key,
            victim.profile.alarms,
            victim.classes if depends_on_classes else None,
            plan.aims_at_annotations,
            attack.key,
            attack.precision,
            plan.trial.protocol,
            self._options.seed,
            self._options.acceleration,
            self._training_keys if attack.info.trains else None,
        )
        if plan.failure:
            return declared
        is_readable = attack.code and victim.profile.code
        return self.keys.attack_key(
            declared,
            plan.trial.attack.label,
            victim.identity.key,
            code=digest(attack.code, victim.profile.code, victim.profile.key) if is_readable else None,
            repeat=functools.partial(self._repeat, plan, declared),
        )

    def _repeat(self, plan: Plan, key: str, image: SelectedImage) -> tuple[AttackFacts, Detections] | None:
        assert self.keys.store is not None
        reference = self.reference(plan, image, self.keys.store)
        try:
            return self._executor.call(
                methodcaller("repeat", key, plan.trial, self._selection.sample(image), reference)
            )
        except (UsageError, WorkFailed):
            return None  # The run itself will meet the fault, and report it.


def _row_id(row: RowFacts) -> str:
    names = {name: getattr(row, name) for name in ("victim", "source", "attack", "surrogates", "defences", "data")}
    chosen = {} if row.classes is None else {"classes": row.classes}
    sample = {"sample": row.image_set_key} if row.is_sample else {}
    return digest({**names, **chosen, **sample, "protocol": row.terms})


def failed_on(images: Sequence[SelectedImage], failure: WorkFailed) -> WorkFailed:
    """`failure`, naming the images that were being worked on."""
    if not images:
        return failure
    names = abridged([image.record.path.name for image in images])
    return WorkFailed(f"{names}: {failure}", failure.trace)
