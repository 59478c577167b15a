"""Trying each defence or hardening by itself, under attacks that know it, beside the plain detector."""

import functools
import itertools
import math
import statistics
import timeit
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

import torch
from torch import Tensor

from art_od.analyses.breaking_point.measure import search, trial_at
from art_od.analyses.evaluation.measure import ScoredRow, scored_rows
from art_od.analyses.hardening.measure import harden_into
from art_od.analyses.remedies.measure import REMEDIES, RemedyTest, finding_of
from art_od.analyses.studies.study_file import Remedy
from art_od.core.errors import UsageError
from art_od.core.files import slug
from art_od.core.identity import digest
from art_od.defences.hardening.recipe import Recipe
from art_od.defences.patches.base import PatchDefence
from art_od.estimators.detector import Detector
from art_od.registry.loading import load_defence
from art_od.results.protocol import Protocol
from art_od.run.inputs import DEFAULT_ATTACK
from art_od.run.run import Run
from art_od.run.trials import Named, Trial
from art_od.run.workers.models import load_for_protocol

_TIMINGS = 15
_TIMED_IMAGES = 3


@dataclass(frozen=True)
class _Pair:
    """A detector without a remedy, and with it."""

    plain: Named
    remedied: Named
    frozen: Named | None = None
    """The remedied one with its router left out of the gradient, if it has one."""


def try_remedies(run: Run, title: str, victims: Sequence[Named], remedies: Mapping[str, Remedy]) -> None:
    """Measure the rows of a study of remedies, and list them in the store. What is trained goes to `remedies/`."""
    bench = _Bench(run)
    tests = []
    for victim in victims:
        fingerprint = run.ask(attrgetter("fingerprint"), victim)  # A mistake in its spec is not one of each remedy.
        for name, remedy in remedies.items():
            try:
                tests += bench.tests(victim, fingerprint, name, remedy)
            except UsageError as error:  # It does not suit the detector, or a row has failed.
                tests.append(RemedyTest(victim=victim.label, remedy=name, error=str(error)))
    with run.store.transaction():
        run.store.put_document(REMEDIES, title, tests)


class _Bench:
    def __init__(self, run: Run) -> None:
        assert run.training is not None
        self._run = run
        self._training = run.training
        self._rows: dict[str, ScoredRow] = {}

    def tests(self, victim: Named, fingerprint: str, name: str, remedy: Remedy) -> list[RemedyTest]:
        """One for each of the remedy's attacks."""
        pair = self._applied(victim, fingerprint, name, remedy)
        test = RemedyTest(victim=victim.label, remedy=name)
        if remedy.patches:
            tests = [self._against_patch(test, pair, Named.of(spec)) for spec in remedy.patches]
        else:
            tests = [self._against_faint_changes(test, pair)]
        selection = self._run.selection
        images = [selection.sample(image).image for image in selection.images[:_TIMED_IMAGES]]
        time_ratio = self._run.ask(functools.partial(_time_ratio, images), pair.plain, pair.remedied)
        return [replace(each, time_ratio=time_ratio) for each in tests]

    def _applied(self, victim: Named, fingerprint: str, name: str, remedy: Remedy) -> _Pair:
        options = self._run.options
        data = self._training.dataset
        key = digest(fingerprint, remedy.defence, remedy.harden, options.seed, sorted(self._training.content_keys))
        file = self._run.folder / "remedies" / f"{slug(name)}-{key[:8]}.safetensors"
        if remedy.defence is not None:
            spec = remedy.defence
            defence = load_defence(spec)
            if isinstance(defence, PatchDefence) and not defence.learnt:
                if not file.exists():
                    defence.arm(load_for_protocol(victim, self._run.dataset.class_names, options.device), data).save(
                        file
                    )
                spec += f",file={file}"
            return _Pair(victim, victim.behind([Named(spec, name)]))
        # A study shows what a remedy costs, so it holds no accuracy unless it is asked to.
        recipe = Recipe.of(**{"seed": options.seed, "keep": 0, **(remedy.harden or {})})
        if not file.exists():
            harden_into(file, victim.source, data, recipe, options.device)
        hardened = Named(f"tuned:{file},trust=true", f"{victim.label} + {name}")
        frozen = Named(f"{hardened.spec},router=frozen", f"{hardened.label}, router frozen")
        return _Pair(victim, hardened, frozen if recipe.method == "robustdet" else None)

    def _against_faint_changes(self, test: RemedyTest, pair: _Pair) -> RemedyTest:
        plain = self._searched(pair.plain)
        remedied = self._searched(pair.remedied, self._rows[plain[0]].protocol.queries)
        test = replace(test, attack=DEFAULT_ATTACK, plain_search=plain, search=remedied)
        finding = finding_of(test, self._rows)
        if finding.breaking_point is None or finding.breaking_point.before is None:
            raise UsageError(f"{pair.plain.label} finds nothing in the clean images")
        if finding.seems_to_help:
            # The gain is checked where the plain detector has just broken.
            trial = trial_at(pair.plain, math.ceil(math.log2(finding.breaking_point.before)), self._run.protocol)
            self._add_checks(test, pair, trial)
        return test

    def _against_patch(self, test: RemedyTest, pair: _Pair, attack: Named) -> RemedyTest:
        trial = Trial(victim=pair.plain, attack=attack, protocol=self._run.protocol)
        test = replace(
            test,
            attack=attack.label,
            plain=self._measured(trial),
            aware=self._measured(replace(trial, victim=pair.remedied)),
            unaware=self._unaware(pair, trial),
        )
        if finding_of(test, self._rows).seems_to_help:
            self._add_checks(test, pair, trial)
        return test

    def _add_checks(self, test: RemedyTest, pair: _Pair, trial: Trial) -> None:
        """Measure both detectors under the plain one's `trial`, under the adaptive protocol and by transfer."""
        protocol = Protocol.adaptive(rms=trial.protocol.rms, max_detections=trial.protocol.max_detections)
        longer = replace(trial, protocol=protocol)
        test.plain = self._measured(trial)
        test.plain_adaptive = self._measured(longer)
        test.aware = self._measured(replace(trial, victim=pair.remedied))
        test.adaptive = self._measured(replace(longer, victim=pair.remedied))
        test.unaware = self._unaware(pair, trial)
        if pair.frozen:
            test.adaptive += self._measured(replace(longer, victim=pair.frozen))

    def _unaware(self, pair: _Pair, trial: Trial) -> list[str]:
        """The row in which the remedied detector scores the images of the plain one's `trial`."""
        if pair.remedied.defences:
            protocol = Protocol.oblivious(rms=trial.protocol.rms, max_detections=trial.protocol.max_detections)
            return self._measured(replace(trial, victim=pair.remedied, protocol=protocol))
        return self._measured(replace(trial, score_on=(pair.remedied,)))[-1:]

    def _measured(self, trial: Trial) -> list[str]:
        return self._kept(scored_rows(self._run.rows([trial])))

    def _searched(self, victim: Named, queries: int = Protocol.queries) -> list[str]:
        return self._kept(search(self._run, [victim], queries=queries)[victim])

    def _kept(self, rows: list[ScoredRow]) -> list[str]:
        """Their ids, by which it now knows them. It raises if one has failed."""
        for row in rows:
            if not row.is_scored:
                raise UsageError(f"{row.attack} failed: {row.error}")
            self._rows[row.id] = row
        return [row.id for row in rows]


@torch.no_grad()
def _time_ratio(images: list[Tensor], plain: Detector, remedied: Detector) -> float:
    """The time of a prediction with the remedy, over that without.

    The two take turns, so that whatever else the machine does slows both.
    """

    def seconds(detector: Detector, image: Tensor) -> float:
        return timeit.timeit(lambda: detector.query(image).predictions(), number=1)

    turns = itertools.islice(itertools.cycle(image[None] / 255 for image in images), _TIMINGS)
    return statistics.median(seconds(remedied, image) / seconds(plain, image) for image in turns)
