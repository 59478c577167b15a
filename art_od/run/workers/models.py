"""Loading detectors for a run, and holding no more of them than the present work needs."""

import copy
import gc
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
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
from art_od.registry.loading import load_defence, load_detector
from art_od.results.protocol import Protocol
from art_od.run.selection import Selection
from art_od.run.trials import Named
from art_od.run.workers.profiles import DetectorProfile, Setup
from art_od.run.workers.weights import Snapshot


@dataclass
class _Loaded:
    plain: Detector
    accelerated: dict[str, Detector] = field(default_factory=dict)
    """By precision."""
    snapshots: list[Snapshot] = field(default_factory=list)
    """Of the plain model, and then of the accelerated ones."""


class Models:
    """Every detector that this hands out is a copy that shares the weights: the user's own objects never change."""

    def __init__(self, setup: Setup) -> None:
        self.device = pick_device(setup.options.device)
        self._setup = setup
        self._loaded: dict[Named, _Loaded] = {}
        self._built_defences: dict[Named, Any] = {}
        self._armed_defences: dict[Named, list[Any]] = {}
        self._armed_alarms: dict[Named, dict[str, Alarm]] = {}
        self._profiles: dict[Named, DetectorProfile] = {}
        self._outlines: dict[Named, Detector] = {}
        self._corrections: dict[Named, Mapping[str, str]] = {}

    def correct(self, named: Named, options: Mapping[str, str]) -> None:
        """From now on, prepare this exported detector's input with these options."""
        if named not in self._corrections:
            self._corrections[named] = options
            self._loaded.pop(named, None)
            self._profiles.pop(named, None)

    def keep_only(self, needed: Sequence[Named]) -> None:
        unneeded = self._loaded.keys() - {each.undefended for each in needed}
        had_accelerated = any(self._loaded[each].accelerated for each in unneeded)
        for each in unneeded:
            del self._loaded[each]
        if had_accelerated:
            gc.collect()  # A rewritten layer refers to itself, so its weights and CUDA graphs would stay.

    def guard_weights(self) -> None:
        """Take a copy of the weights of every model that is held. Call it before an attack's code runs."""
        for loaded in self._loaded.values():
            held = [loaded.plain, *loaded.accelerated.values()]
            loaded.snapshots += [Snapshot(each.model) for each in held[len(loaded.snapshots) :]]

    def restore_weights(self) -> bool:
        """Undo what an attack has done to any model that is held, and say whether it did anything."""
        were_changed = [each.restore() for loaded in self._loaded.values() for each in loaded.snapshots]
        return any(were_changed)

    def get(self, named: Named, *, precision: str | None = None) -> Detector:
        """The detector behind its defences. With a `precision`, it is the accelerated copy, where there can be one."""
        options = self._setup.options
        defences = self._defences(named)
        loaded = self._load(named)
        detector = loaded.plain
        if precision and options.acceleration and not any(isinstance(each, FeatureDefence) for each in defences):
            if precision not in loaded.accelerated:
                loaded.accelerated[precision] = detector.accelerated(precision)
            detector = loaded.accelerated[precision]
        detector = detector.with_changes()
        if defences:
            detector.set_params(preprocessing_defences=[*defences, *(detector.preprocessing_defences or ())])
            detector.trained_on = detector.trained_on.union(*(getattr(each, "trained_on", ()) for each in defences))
        return detector

    def alarms(self, named: Named) -> dict[str, Alarm]:
        """By label, each set for this defended detector."""
        if named not in self._armed_alarms:
            detector = self.get(named)
            data = self._setup.train_data
            alarms = self._alarms(named)
            with seeded(self._setup.options.seed, detector.device):
                for label, alarm in alarms.items():
                    if data is not None and alarm.threshold is None:
                        alarms[label] = copy.copy(alarm).arm(detector, data)
            self._armed_alarms[named] = alarms
        return self._armed_alarms[named]

    def profile(self, named: Named) -> DetectorProfile:
        if named not in self._profiles:
            self._profiles[named] = self._new_profile(named)
            self._outlines[named.undefended] = self._load(named).plain.with_changes(model=torch.nn.Module())
        return self._profiles[named]

    def outline(self, named: Named) -> Detector:
        """A surrogate whose network is loaded only if it is used, so that planning a study stays quick."""

        def load() -> torch.nn.Module:
            model = self.get(named).model
            self.guard_weights()
            return model

        self.profile(named)
        return self._outlines[named].with_changes(load_model=load)

    def _load(self, named: Named) -> _Loaded:
        key = named.undefended
        if key not in self._loaded:
            cap = self._setup.options.max_detections
            detector: Any = load_for_protocol(key, self._setup.class_names, self.device, cap)
            if key in self._corrections:
                detector = detector.with_changes(preparation=detector.preparation.changed(**self._corrections[key]))
            self._loaded[key] = _Loaded(detector)
        return self._loaded[key]

    def _built(self, defence: Named) -> Any:
        if defence not in self._built_defences:
            built = load_defence(defence.spec) if defence.spec else defence.source
            needs_data = (
                built.threshold is None if isinstance(built, Alarm) else _is_unarmed(built) and built.needs_data
            )
            if needs_data and self._setup.train_data is None:
                raise UsageError(
                    f"the defence {defence.label} learns from other images first; name them with --train-data"
                )
            self._built_defences[defence] = built
        return self._built_defences[defence]

    def _alarms(self, named: Named) -> dict[str, Alarm]:
        return {each.label: self._built(each) for each in named.defences if isinstance(self._built(each), Alarm)}

    def _defences(self, named: Named) -> list[Any]:
        """All but its alarms. Those that learn are armed for each detector that they guard."""
        if named not in self._armed_defences:
            data = self._setup.train_data
            defences = [each for each in map(self._built, named.defences) if not isinstance(each, Alarm)]
            for place, defence in enumerate(defences):
                if data is not None and _is_unarmed(defence):
                    defences[place] = copy.copy(defence).arm(self._load(named).plain, data)
            self._armed_defences[named] = defences
        return self._armed_defences[named]

    def _new_profile(self, named: Named) -> DetectorProfile:
        options = self._setup.options
        detector = self.get(named)
        alarms = self._alarms(named)
        is_random = _is_random(detector)
        fingerprint = digest(detector.fingerprint, options.seed) if is_random else detector.fingerprint
        files = tuple(file for each in (named, *named.defences) for file in each.files())
        weights = detector.model.state_dict()
        is_readable = all(each.spec for each in named.defences)
        return DetectorProfile(
            key=digest(named.label, fingerprint, files),
            fingerprint=fingerprint,
            weights=digest(weights) if weights else None,
            files=files,
            file_sha256=None if self._load(named).plain.trained_on else detector.file_sha256,
            code=source_digest([*_code_of(detector), *alarms.values()]) if is_readable else None,
            trained_on=detector.trained_on,
            class_names=detector.class_names,
            confidence=detector.confidence,
            is_random=is_random,
            device=str(detector.device),
            uses_bfloat16=options.acceleration and has_bfloat16(detector.device) and bool(detector.bfloat16_modules()),
            alarms=self._alarms_key(alarms) if alarms else None,
            notes=detector.loading_notes,
            doubts=detector.loading_doubts,
            guessed=detector.guessed,
            has_own_threshold=detector.has_own_threshold,
            has_generic_loss=detector.has_generic_loss,
        )

    def _alarms_key(self, alarms: dict[str, Alarm]) -> str:
        data = self._setup.train_data
        images = None if data is None else [image.key for image in Selection(data).images]
        return digest({label: declared(alarm) for label, alarm in alarms.items()}, images)


def load_for_protocol(
    named: Named, class_names: Sequence[str], device: str | torch.device, max_detections: int = Protocol.max_detections
) -> Detector:
    """The detector with the protocol's thresholds. An open-vocabulary one is prompted with `class_names`."""
    device = pick_device(device)
    detector = load_detector(named.spec, device=device) if named.spec else as_detector(named.source).to(device)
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
