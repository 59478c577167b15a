"""Deciding which stored results still hold, by measuring.

What a detector or attack declares (weights, files, settings, version) gives a key. That never proves that it still
behaves as it did, so the results under a key are reused only if a few of them come out the same again. Otherwise the
key's next generation is tried. Results of earlier generations stay, and return when their detector does.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from art_od.core.detections import Detections
from art_od.core.identity import digest
from art_od.results.facts import AttackFacts
from art_od.results.protocol import Protocol
from art_od.results.store import CLEAN, RunStore
from art_od.run.selection import SelectedImage, Selection
from art_od.run.workers.profiles import DetectorProfile

_IMAGES_COMPARED = 4
# These leave room for another CPU's order of sums.
_SCORE_TOLERANCE = 0.002
_BOX_TOLERANCE = 0.5

Predict = Callable[[SelectedImage, int], Detections]
"""An image's predictions under one of the draws of any randomness. Draw 0 is the one that is scored."""
Repeat = Callable[[SelectedImage], tuple[AttackFacts, Detections] | None]
"""Attacks an image, and gives its facts and predictions; or `None`, if that fails."""


@dataclass(frozen=True, kw_only=True)
class Identity:
    key: str
    """Of the detector's scores in the store."""
    digest: str = ""
    """What results know it by."""
    outputs_vary: bool = False


class Keys:
    """It only reads the store, which need not exist yet. `save` writes what it has learnt."""

    def __init__(self, store: RunStore | None, selection: Selection) -> None:
        self.store = store
        self._images = selection.images
        self._attack_of_key: dict[str, str] = {}
        self._unsaved_documents: list[tuple[str, str, str]] = []
        self._unsaved_scores: list[tuple[str, str, Detections, float]] = []

    def identify(self, profile: DetectorProfile, predict: Predict, *, will_score: bool = True) -> Identity:
        """Unless the run `will_score` the clean images anyway, this scores those that the next run compares."""
        fresh: dict[SelectedImage, Detections] = {}

        def predicted(image: SelectedImage) -> Detections:
            if image not in fresh:
                fresh[image] = predict(image, 0)
            return fresh[image]

        key = next(key for key in _generations(profile.key) if self._scores_hold(key, predicted))
        candidates = [*fresh, *self._images[:_IMAGES_COMPARED]]
        witness = next((image for image in candidates if len(predicted(image))), self._images[0])
        outputs_vary = not agree(predicted(witness), predict(witness, 1))
        known = self.store.document("detector", key, str) if self.store else None
        # Without weights, it is known by its files and by what it predicted when it was first seen.
        own = profile.weights or known or digest(profile.files, [found.to_dict() for found in fresh.values()])
        if not will_score:
            for image in _spread(self._images):
                predicted(image)
        self._unsaved_documents.append(("detector", key, own))
        self._unsaved_scores += [(key, image.key, found, profile.confidence) for image, found in fresh.items()]
        return Identity(key=key, digest=own, outputs_vary=outputs_vary)

    def attack_key(self, declared: str, attack: str, scorer_key: str, *, code: str | None, repeat: Repeat) -> str:
        """The key of the images that `attack` makes.

        `code` digests all the code that makes them, or is `None` if an object may hold more than can be read. While it
        stays the same, nothing needs repeating.
        """
        repeat = functools.cache(repeat)
        # Two attacks of one run never share their images.
        free = (key for key in _generations(declared) if self._attack_of_key.get(key, attack) == attack)
        key = next(key for key in free if self._images_hold(key, scorer_key, code, repeat))
        self._attack_of_key[key] = attack
        self._unsaved_documents.append(("code", key, code or ""))
        return key

    def save(self, store: RunStore) -> None:
        """From now on it reads `store`."""
        self.store = store
        for kind, name, body in self._unsaved_documents:
            store.put_document(kind, name, body)
        for key, image, found, confidence in self._unsaved_scores:
            if image not in store.scored(CLEAN, key):
                store.put_clean(key, image, found, confidence)
        self._unsaved_documents.clear()
        self._unsaved_scores.clear()

    def _scores_hold(self, key: str, predicted: Callable[[SelectedImage], Detections]) -> bool:
        store = self.store
        done = store.scored(CLEAN, key) if store else set()
        if store is None or not done:
            return True
        shared = [image for image in self._images if image.key in done]
        if not shared:
            return False
        return all(agree(store.score(CLEAN, key, image.key), predicted(image)) for image in _spread(shared))

    def _images_hold(self, key: str, scorer_key: str, code: str | None, repeat: Repeat) -> bool:
        store = self.store
        done = store.attacked(key) if store else {}
        if store is None or not done:
            return True
        if code and store.document("code", key, str) == code:
            return True
        scored = store.scored(key, scorer_key) & done.keys()
        shared = [image for image in self._images if image.key in scored]
        if not shared:
            return False
        image = max(shared, key=lambda each: done[each.key].l0)
        again = repeat(image)
        if again is None:
            return False
        facts, found = again
        before = done[image.key]
        is_same_change = (facts.l0, facts.l1, facts.alarms) == (before.l0, before.l1, before.alarms)
        return is_same_change and agree(store.score(key, scorer_key, image.key), found)


def agree(first: Detections, second: Detections) -> bool:
    """Whether each has the other's detections, but for those on the edge of being reported at all."""
    return _is_among(first, second) and _is_among(second, first)


def _is_among(found: Detections, others: Detections) -> bool:
    edge = float(others.scores.min()) if len(others) >= Protocol.max_detections else Protocol.score_threshold
    found = found.above(edge + _SCORE_TOLERANCE)
    same = (
        (found.labels[:, None] == others.labels)
        & ((found.scores[:, None] - others.scores).abs() <= _SCORE_TOLERANCE)
        & ((found.boxes[:, None] - others.boxes).abs() <= _BOX_TOLERANCE).all(2)
    )
    return bool(same.any(1).all())


def _spread(images: list[SelectedImage]) -> list[SelectedImage]:
    return images[:: math.ceil(len(images) / _IMAGES_COMPARED)]


def _generations(declared: str) -> Iterator[str]:
    yield declared
    for number in itertools.count(1):
        yield digest(declared, number)
