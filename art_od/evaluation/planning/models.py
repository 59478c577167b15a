"""Loading detectors for a run, and holding no more of them than the present work needs."""

import copy
import gc
import itertools
from collections.abc import Sequence
from typing import Any

import torch

from art_od.core.devices import has_bfloat16, pick_device
from art_od.core.errors import UsageError
from art_od.core.identity import digest, seeded, source_digest
from art_od.defences.alarms import Alarm
from art_od.defences.patches.base import PatchDefence
from art_od.estimators.adapters.wrap import as_detector
from art_od.estimators.detector import Detector
from art_od.estimators.preprocessing import FeatureDefence, declared, preprocess
from art_od.evaluation.planning.selection import Selection
from art_od.evaluation.planning.trials import DetectorProfile, Named, Setup
from art_od.evaluation.planning.weights import Snapshot
from art_od.evaluation.protocol import Protocol
from art_od.registry.loading import load_defence, load_detector


class Models:
    """Every detector that this hands out is a view: the user's own objects are never changed."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self.device = pick_device(setup.device)
        built = {d.label: load_defence(d.source) if isinstance(d.source, str) else d.source for d in setup.defences}
        self._alarms = {label: each for label, each in built.items() if isinstance(each, Alarm)}
        self._defences = [built[each.label] for each in setup.defences if each.label not in self._alarms]
        self._armed: dict[str, dict[str, Alarm]] = {}
        self._fitted: dict[str, list[Any]] = {}
        for label, each in built.items():
            is_unset = each.threshold is None if isinstance(each, Alarm) else _is_unarmed(each) and each.needs_data
            if is_unset and setup.train_data is None:
                raise UsageError(f"the defence {label} learns from other images first; name them with --train-data")
        self._plain: dict[str, Detector] = {}
        self._accelerated: dict[str, Detector] = {}
        self._snapshots: dict[tuple[str, bool], Snapshot] = {}
        self._profiles: dict[str, DetectorProfile] = {}
        self._outlines: dict[str, Detector] = {}

    def keep_only(self, needed: Sequence[Named]) -> None:
        had_accelerated = len(self._accelerated)
        for is_accelerated, held in enumerate((self._plain, self._accelerated)):
            for label in held.keys() - {each.label for each in needed}:
                del held[label]
                self._snapshots.pop((label, bool(is_accelerated)), None)
        if len(self._accelerated) < had_accelerated:
            gc.collect()  # A rewritten layer refers to itself, so its weights and CUDA graphs would stay.

    def guard_weights(self) -> None:
        """Call before an attack's code runs."""
        for is_accelerated, held in enumerate((self._plain, self._accelerated)):
            for label, detector in held.items():
                if (key := (label, bool(is_accelerated))) not in self._snapshots:
                    self._snapshots[key] = Snapshot(detector.model)

    def restore_weights(self) -> bool:
        """Undo what an attack has done to any model that is held, and say whether it did anything."""
        return any([snapshot.restore() for snapshot in self._snapshots.values()])  # noqa: C419 - each must run.

    def get(self, named: Named, *, accelerated: bool = False, defended: bool = True) -> Detector:
        if named.label not in self._plain:
            self._plain[named.label] = pinned(named, self._setup.class_names, self.device, self._setup.max_detections)
        defences = self._defences_of(named) if defended else []
        accelerated &= self._setup.acceleration and not any(isinstance(each, FeatureDefence) for each in defences)
        if accelerated and named.label not in self._accelerated:
            self._accelerated[named.label] = self._plain[named.label].accelerated(self._setup.precision)
        detector = (self._accelerated if accelerated else self._plain)[named.label].with_changes()
        if defences:
            detector.set_params(preprocessing_defences=[*defences, *(detector.preprocessing_defences or ())])
            detector.trained_on = detector.trained_on.union(*(getattr(each, "trained_on", ()) for each in defences))
        return detector

    def _defences_of(self, named: Named) -> list[Any]:
        """Those that learn are armed for each detector that they guard."""
        if named.label not in self._setup.scorers:
            return [each for each in self._defences if not isinstance(each, PatchDefence)]
        if named.label not in self._fitted:
            detector, data = self._plain[named.label], self._setup.train_data
            self._fitted[named.label] = [
                copy.copy(each).arm(detector, data) if data is not None and _is_unarmed(each) else each
                for each in self._defences
            ]
        return self._fitted[named.label]

    def alarms(self, named: Named) -> dict[str, Alarm]:
        """By label, each set for this defended detector."""
        if named.label not in self._armed:
            detector, data = self.get(named), self._setup.train_data
            with seeded(self._setup.seed, detector.device):
                self._armed[named.label] = {
                    label: alarm
                    if data is None or alarm.threshold is not None
                    else copy.copy(alarm).arm(detector, data)
                    for label, alarm in self._alarms.items()
                }
        return self._armed[named.label]

    def profile(self, named: Named) -> DetectorProfile:
        if named.label not in self._profiles:
            detector = self.get(named)
            is_random, fingerprint = _is_random(detector), detector.fingerprint
            fingerprint = digest(fingerprint, self._setup.seed) if is_random else fingerprint
            files = tuple(file for each in (named, *self._setup.defences) for file in each.files())
            weights, by_spec = detector.model.state_dict(), all(isinstance(d.source, str) for d in self._setup.defences)
            self._profiles[named.label] = DetectorProfile(
                key=digest(named.label, fingerprint, files),
                fingerprint=fingerprint,
                weights=digest(weights) if weights else None,
                files=files,
                code=source_digest([*_code_of(detector), *self._alarms.values()]) if by_spec else None,
                trained_on=detector.trained_on,
                class_names=detector.class_names,
                confidence=detector.confidence,
                is_random=is_random,
                device=str(detector.device),
                uses_bfloat16=self._setup.acceleration
                and has_bfloat16(detector.device)
                and bool(detector.bfloat16_modules()),
                alarms=self._alarms_key(),
                notes=detector.loading_notes,
                doubts=detector.loading_doubts,
                has_own_threshold=detector.has_own_threshold,
                has_generic_loss=detector.has_generic_loss,
            )
            self._outlines[named.label] = self.get(named, defended=False).with_changes(model=torch.nn.Module())
        return self._profiles[named.label]

    def outline(self, named: Named) -> Detector:
        """The undefended detector, whose network is loaded only if it is used, so planning a study stays quick."""

        def load() -> torch.nn.Module:
            model = self.get(named).model
            self.guard_weights()
            return model

        self.profile(named)
        return self._outlines[named.label].with_changes(load_model=load)

    def _alarms_key(self) -> str | None:
        if not self._alarms:
            return None
        data = self._setup.train_data
        alarms = {label: declared(alarm) for label, alarm in self._alarms.items()}
        return digest(alarms, data and [image.key for image in Selection(data).images])


def pinned(
    named: Named, class_names: Sequence[str], device: str | torch.device, max_detections: int = Protocol.max_detections
) -> Detector:
    """The detector with the protocol's thresholds. An open-vocabulary one is prompted with `class_names`."""
    source, device = named.source, pick_device(device)
    detector = load_detector(source, device=device) if isinstance(source, str) else as_detector(source).to(device)
    if any(each.is_inference() for each in itertools.chain(detector.model.parameters(), detector.model.buffers())):
        with torch.inference_mode(False):  # Weights that were made in inference mode can take no part in a gradient.
            detector = detector.with_changes(model=detector.copied_model())
    if class_names:
        detector = detector.prompted(class_names)
    return detector.with_changes(
        name=named.label, score_threshold=Protocol.score_threshold, max_detections=max_detections
    )


def _is_unarmed(defence: Any) -> bool:
    return isinstance(defence, PatchDefence) and not defence.learnt


def _code_of(detector: Detector) -> list[Any]:
    wrapped = [getattr(detector, name, None) for name in ("function", "estimator")]
    layers = {type(module) for module in detector.model.modules()}
    return [detector, detector.pass_type, *wrapped, *layers, *detector.preprocessing_operations]


def _is_random(detector: Detector) -> bool:
    """Whether the defences give two different results for one image."""
    image = torch.rand(1, 3, 64, 64, generator=torch.Generator().manual_seed(0)).to(detector.device)
    results = []
    for seed in range(3):
        with seeded(seed, detector.device):
            results.append(preprocess(image, detector.preprocessing_operations, detector.convention))
    return not all(torch.equal(results[0], other) for other in results[1:])
