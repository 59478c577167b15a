"""A study of remedies: each defence or hardening by itself, under attacks that know it, against the plain detector."""

import contextlib
import itertools
import math
import statistics
import tempfile
import timeit
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from art_od.api.breaking import Search
from art_od.api.hardening import harden_into
from art_od.api.reporting import write_derived
from art_od.api.running import Result, result_of, run_trials
from art_od.core.errors import UsageError
from art_od.core.files import slug
from art_od.core.identity import digest
from art_od.datasets.base import Dataset, content_keys_of
from art_od.defences.hardening.recipe import Recipe
from art_od.defences.patches.base import PatchDefence
from art_od.evaluation.planning.models import pinned
from art_od.evaluation.planning.selection import Selection
from art_od.evaluation.planning.trials import Named, Trial
from art_od.evaluation.protocol import Protocol
from art_od.evaluation.results.breaking import Ladder, curve_of, ladder_of
from art_od.evaluation.results.remedies import REMEDIES, ap50_change, breaking_change, is_gain
from art_od.evaluation.results.row_data import RowData
from art_od.evaluation.results.store import RunStore, open_store
from art_od.evaluation.studies.study import Remedy, Study
from art_od.registry.loading import load_defence

_TIMINGS = 15


@dataclass(frozen=True)
class _Subject:
    """A detector behind some defences."""

    victim: Named
    defences: tuple[Named, ...] = ()
    frozen: Named | None = None
    """The same detector with its router left out of the gradient, if it has one."""


def run_remedies(study: Study, data: Dataset, training: Dataset, *, out: Any = None, **settings: Any) -> Result:
    """`settings` go to `run_trials`. What is trained is kept in the folder `remedies` of the run."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()) if out is None else out)
        bench, findings = _Bench(study, data, training, folder, settings), []
        for name in dict.fromkeys(study.victims):
            plain = _Subject(Named(study.detectors[name], name))
            bench.load(plain.victim)  # A mistake in its spec is not one of each remedy.
            findings += [each for pair in study.remedies.items() for each in bench.findings(plain, *pair)]
        with open_store(folder, create=True) as store:
            with store.transaction():
                store.put_document(REMEDIES, {**(store.document(REMEDIES) or {}), study.title: findings})
            results = write_derived(store).results
    return replace(result_of(results, list(bench.slots), None if out is None else folder), remedies=findings)


class _Bench:
    def __init__(self, study: Study, data: Dataset, training: Dataset, folder: Path, settings: dict[str, Any]) -> None:
        self._study, self._data, self._training, self._folder, self._settings = study, data, training, folder, settings
        self._device, self._cap = str(settings.get("device", "auto")), study.max_detections
        selection = Selection(data, skip_bad_images=settings.get("skip_bad_images", False))
        selection.check_disjoint(Selection(training))  # Before any training.
        self._timed = [selection.sample(each).image[None] / 255 for each in selection.images[:3]]
        self._done: dict[str, list[str]] = {}
        self.slots: dict[str, None] = {}

    def load(self, named: Named) -> Any:
        return pinned(named, self._data.class_names, self._device)

    def findings(self, plain: _Subject, name: str, remedy: Remedy) -> list[dict[str, Any]]:
        """One for each of its attacks. A remedy that does not suit the detector, or fails, says why."""
        names: dict[str, Any] = {"victim": plain.victim.label, "remedy": name}
        try:
            subject = self._applied(plain.victim, name, remedy)
            found = [self._against_patch(plain, subject, Named.of(spec)) for spec in remedy.patches]
            found = found or [self._against_noise(plain, subject)]
            names |= {"error": None, "time_ratio": self._time_ratio(plain, subject)}
            return [names | each for each in found]
        except UsageError as error:
            return [names | {"error": str(error)}]

    def _applied(self, victim: Named, name: str, remedy: Remedy) -> _Subject:
        detector = self.load(victim)
        key = digest(
            detector.fingerprint,
            remedy.defence,
            remedy.harden,
            self._study.seed,
            sorted(content_keys_of(self._training)),
        )
        file = self._folder / "remedies" / f"{slug(name)}-{key[:8]}.safetensors"
        if remedy.defence is not None:
            defence = load_defence(spec := remedy.defence)
            if isinstance(defence, PatchDefence) and not defence.learnt:
                if not file.exists():
                    defence.arm(detector, self._training).save(file)
                spec += f",file={file}"
            return _Subject(victim, (Named(spec, name),))
        recipe = Recipe.of(**{"seed": self._study.seed, **(remedy.harden or {})})
        if not file.exists():
            harden_into(file, victim.source, self._training, recipe, self._device)
        spec, label = f"tuned:{file},trust=true", f"{victim.label} + {name}"
        frozen = Named(f"{spec},router=frozen", f"{label}, router frozen") if recipe.method == "robustdet" else None
        return _Subject(Named(spec, label), frozen=frozen)

    def _against_noise(self, plain: _Subject, subject: _Subject) -> dict[str, Any]:
        slots = [self._searched(each) for each in (plain, subject)]
        with open_store(self._folder) as store:
            before, after = (self._ladder(store, own) for own in slots)
            change = breaking_change(before, after)
            found = self._costs(*(next(iter(each.values())) for each in (before, after)))
            if change["before"] is None:
                raise UsageError(f"{plain.victim.label} finds nothing in the clean images")
            # Any gain is checked where the plain detector has just broken.
            rung = math.ceil(curve_of(before).on_the_ladder()[0])
        trial = Search((), self._cap).trial(subject.victim, rung)
        checks = self._checks(plain, subject, trial) if is_gain(change, 1) else {}
        verdict = _verdict(is_gain(change, 1), checks)
        return {"attack": trial.attack.label, **found, "breaking_point": change, **checks, "verdict": verdict}

    def _against_patch(self, plain: _Subject, subject: _Subject, attack: Named) -> dict[str, Any]:
        trial = Trial(victim=subject.victim, attack=attack, protocol=Protocol(max_detections=self._cap))
        slots = [self._row(each, replace(trial, victim=each.victim)) for each in (plain, subject)]
        slots.append(self._unaware(plain, subject, trial))
        with open_store(self._folder) as store:
            before, aware, unaware = self._data_of(store, slots)
            change = ap50_change([before], [aware, unaware])
            found = {**self._costs(before, aware), "unaware": ap50_change([before], [unaware]), "aware": change}
        checks = self._checks(plain, subject, trial) if is_gain(change) else {}
        verdict = _verdict(is_gain(change), checks, unaware=is_gain(found["unaware"]))
        return {"attack": attack.label, **found, **checks, "verdict": verdict}

    def _checks(self, plain: _Subject, subject: _Subject, trial: Trial) -> dict[str, Any]:
        """The AP50 under `trial`, under the adaptive protocol and by transfer. Each side has the worst of its rows."""
        longer = replace(trial, protocol=Protocol.adaptive(rms=trial.protocol.rms, max_detections=self._cap))
        before, after = (
            [self._row(each, replace(own, victim=each.victim)) for own in (trial, longer)] for each in (plain, subject)
        )
        after.append(self._unaware(plain, subject, trial))
        if subject.frozen:
            after.append(self._row(subject, replace(longer, victim=subject.frozen)))
        with open_store(self._folder) as store:
            old, new = (self._data_of(store, own) for own in (before, after))
            singles = {"adaptive": [new[1], *new[3:]], "transfer": [new[2]]}
            scores = {name: ap50_change(old, rows)["after"] for name, rows in singles.items()}
            return {"checked": {**ap50_change(old, new), **scores, "threat": old[0].threat.label}}

    def _costs(self, before: RowData, after: RowData) -> dict[str, Any]:
        return {
            "images": len(before.images),
            "labels": "annotations" if before.selection["annotated"] else "model-labelled",
            "clean_ap50": ap50_change([before], [after], clean=True),
        }

    @torch.no_grad()
    def _time_ratio(self, plain: _Subject, subject: _Subject) -> float:
        """The two take turns at predicting a few images, so that whatever else the machine does slows both."""
        detectors, ratios = [self.load(each.victim) for each in (plain, subject)], []
        if defences := [load_defence(each.source) for each in subject.defences]:
            detectors[1].set_params(preprocessing_defences=[*defences, *(detectors[1].preprocessing_defences or ())])
        for image in itertools.islice(itertools.cycle(self._timed), _TIMINGS):
            plain_time, own = (timeit.timeit(lambda: each.query(image).predictions(), number=1) for each in detectors)  # noqa: B023
            ratios.append(own / plain_time)
        return statistics.median(ratios)

    def _unaware(self, plain: _Subject, subject: _Subject, trial: Trial) -> str:
        """The row of images that were made against the plain detector."""
        if subject.defences:
            protocol = Protocol.oblivious(rms=trial.protocol.rms, max_detections=self._cap)
            return self._row(subject, replace(trial, protocol=protocol))
        return self._row(plain, replace(trial, victim=plain.victim, score_on=(subject.victim,)))

    def _row(self, subject: _Subject, trial: Trial) -> str:
        return self._run(subject, [trial], lambda store, slots: ())[-1]

    def _searched(self, subject: _Subject) -> list[str]:
        search = Search((subject.victim,), self._cap)
        return self._run(subject, search.first_trials(), search.next_trials, "search")

    def _run(
        self, subject: _Subject, trials: list[Trial], follow_up: Callable[..., Sequence[Trial]], kind: str = ""
    ) -> list[str]:
        (trial,) = trials
        names = [each.label for each in (*subject.defences, trial.victim, trial.attack, *trial.score_on)]
        if (key := digest(kind, names, trial.protocol.terms())) not in self._done:
            result = run_trials(
                trials,
                self._data,
                defences=subject.defences,
                train_data=self._training,
                class_map=self._study.class_map,
                seed=self._study.seed,
                out=self._folder,
                follow_up=follow_up,
                with_report=False,
                **self._settings,
            )
            self.slots |= dict.fromkeys(own := [row["id"] for row in result.requested])
            if result.failed:
                raise UsageError(f"{trial.attack.label} failed: {result.failed[0]['error']}")
            self._done[key] = own
        return self._done[key]

    @staticmethod
    def _data_of(store: RunStore, slots: list[str]) -> list[RowData]:
        stored = store.rows_by_slot()
        return [RowData(store, stored[slot]) for slot in slots]

    def _ladder(self, store: RunStore, slots: list[str]) -> Ladder:
        return ladder_of(store, [each.row for each in self._data_of(store, slots)])


def _verdict(seems_to_help: bool, checks: dict[str, Any], *, unaware: bool = False) -> str:
    if seems_to_help and is_gain(checks["checked"]):
        return "helps"
    if seems_to_help:
        return "its gain does not survive the checks"
    return "helps only while the attacker does not know it" if unaware else "no gain shown"
