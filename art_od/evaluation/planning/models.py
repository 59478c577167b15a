"""Loading detectors for a run, and holding no more of them than the present work needs."""

import copy
from collections.abc import Sequence

import torch

from art_od.core.devices import has_bfloat16, pick_device
from art_od.core.errors import UsageError
from art_od.core.identity import digest, seeded
from art_od.defences.alarms import Alarm
from art_od.estimators.acceleration.memory import heap
from art_od.estimators.adapters.wrap import as_detector
from art_od.estimators.detector import Detector
from art_od.estimators.preprocessing import preprocess
from art_od.evaluation.planning.selection import Selection
from art_od.evaluation.planning.trials import DetectorProfile, Named, Setup
from art_od.evaluation.protocol import Protocol
from art_od.registry.loading import load_defence, load_detector


class Models:
    """Every detector that this hands out is a view: the user's own objects are never changed."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self.device = pick_device(setup.device)
        if self.device.type == "cpu":
            heap.keep_freed()
        built = {d.label: load_defence(d.source) if isinstance(d.source, str) else d.source for d in setup.defences}
        self._alarms = {label: each for label, each in built.items() if isinstance(each, Alarm)}
        self._defences = [built[each.label] for each in setup.defences if each.label not in self._alarms]
        self._armed: dict[str, dict[str, Alarm]] = {}
        for label, alarm in self._alarms.items():
            if alarm.threshold is None and setup.train_data is None:
                raise UsageError(f"the defence {label} learns from other images first; name them with --train-data")
        self._plain: dict[str, Detector] = {}
        self._tuned: dict[str, Detector] = {}
        self._profiles: dict[str, DetectorProfile] = {}
        self._outlines: dict[str, Detector] = {}

    def keep_only(self, needed: Sequence[Named]) -> None:
        for held in (self._plain, self._tuned):
            for label in held.keys() - {each.label for each in needed}:
                del held[label]

    def get(self, named: Named, *, tuned: bool = False, defended: bool = True) -> Detector:
        if named.label not in self._plain:
            self._plain[named.label] = pinned(named, self._setup.class_names, self.device)
        if tuned and named.label not in self._tuned:
            self._tuned[named.label] = self._plain[named.label].accelerated(self._setup.precision)
        detector = (self._tuned if tuned else self._plain)[named.label]._view()
        if defended and self._defences:
            detector.set_params(preprocessing_defences=[*self._defences, *(detector.preprocessing_defences or ())])
        return detector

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
            is_random, key = _is_random(detector), detector.fingerprint
            weights = detector.model.state_dict()
            self._profiles[named.label] = DetectorProfile(
                key=digest(key, self._setup.seed) if is_random else key,
                weights=digest(weights) if weights else key,
                class_names=detector.class_names,
                confidence=detector.confidence,
                is_random=is_random,
                device=str(detector.device),
                uses_bfloat16=has_bfloat16(detector.device) and bool(detector.bfloat16_modules()),
                alarms=self._alarms_key(),
            )
            self._outlines[named.label] = self.get(named, defended=False)._view(_model=torch.nn.Module())
        return self._profiles[named.label]

    def outline(self, named: Named) -> Detector:
        """The detector without its network: enough to check an attack's needs, and small enough to keep."""
        self.profile(named)
        return self._outlines[named.label]

    def _alarms_key(self) -> str | None:
        if not self._alarms:
            return None
        data = self._setup.train_data
        return digest(self._alarms, data and [image.key for image in Selection(data).images])


def pinned(named: Named, class_names: Sequence[str], device: str | torch.device) -> Detector:
    """The detector with the protocol's thresholds. An open-vocabulary one is prompted with `class_names`."""
    source, device = named.source, pick_device(device)
    detector = load_detector(source, device=device) if isinstance(source, str) else as_detector(source).to(device)
    if class_names:
        detector = detector.prompted(class_names)
    rules = Protocol()
    return detector._view(name=named.label, score_threshold=rules.score_threshold, max_detections=rules.max_detections)


def _is_random(detector: Detector) -> bool:
    """Whether the defences give two different results for one image."""
    image = torch.rand(1, 3, 64, 64, generator=torch.Generator().manual_seed(0)).to(detector.device)
    results = []
    for seed in range(3):
        with seeded(seed, detector.device):
            results.append(preprocess(image, detector.preprocessing_operations, detector.convention))
    return not all(torch.equal(results[0], other) for other in results[1:])
