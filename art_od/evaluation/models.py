"""Loading detectors for a run, and holding no more of them than the present work needs."""

from collections.abc import Sequence

import torch

from art_od.core.devices import has_bfloat16, pick_device
from art_od.core.identity import digest, seeded
from art_od.core.memory import heap
from art_od.estimators.detector import Detector
from art_od.estimators.preprocessing import preprocess
from art_od.estimators.wrap import as_detector
from art_od.evaluation.protocol import Protocol
from art_od.evaluation.trials import DetectorProfile, Named, Setup
from art_od.registry.loading import load_defence, load_detector


class Models:
    """Every detector that this hands out is a view: the user's own objects are never changed."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self.device = pick_device(setup.device)
        if self.device.type == "cpu":
            heap.keep_freed()
        sources = [defence.source for defence in setup.defences]
        self._defences = [load_defence(each) if isinstance(each, str) else each for each in sources]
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
            self._plain[named.label] = self._load(named)
        if tuned and named.label not in self._tuned:
            self._tuned[named.label] = self._plain[named.label].accelerated(self._setup.precision)
        detector = (self._tuned if tuned else self._plain)[named.label]._view()
        if defended and self._defences:
            detector.set_params(preprocessing_defences=[*self._defences, *(detector.preprocessing_defences or ())])
        return detector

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
            )
            self._outlines[named.label] = self.get(named, defended=False)._view(_model=torch.nn.Module())
        return self._profiles[named.label]

    def outline(self, named: Named) -> Detector:
        """The detector without its network: enough to check an attack's needs, and small enough to keep."""
        self.profile(named)
        return self._outlines[named.label]

    def _load(self, named: Named) -> Detector:
        source, device = named.source, self.device
        detector = load_detector(source, device=device) if isinstance(source, str) else as_detector(source).to(device)
        if self._setup.class_names:
            detector = detector.prompted(self._setup.class_names)
        pinned = Protocol()
        return detector._view(
            name=named.label, score_threshold=pinned.score_threshold, max_detections=pinned.max_detections
        )


def _is_random(detector: Detector) -> bool:
    """Whether the defences give two different results for one image."""
    image = torch.rand(1, 3, 64, 64, generator=torch.Generator().manual_seed(0)).to(detector.device)
    results = []
    for seed in range(3):
        with seeded(seed, detector.device):
            results.append(preprocess(image, detector.preprocessing_operations, detector.convention))
    return not all(torch.equal(results[0], other) for other in results[1:])
