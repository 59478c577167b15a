"""Deciding which stored results still hold, by measuring.

What a detector or attack declares (weights, files, settings, version) gives a key. That never proves that it still
behaves as it did, so the results under a key are reused only if a few of them come out the same again. Otherwise the
key's next generation is tried. Results of earlier generations stay, and return when their detector does.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from art_od.core.detections import Detections
from art_od.core.identity import digest
from art_od.evaluation.planning.selection import Picked, Selection
from art_od.evaluation.planning.trials import DetectorProfile
from art_od.evaluation.protocol import Protocol
from art_od.evaluation.results.store import CLEAN, RunStore, StoredRow
from art_od.evaluation.results.upgrading import earlier_rows

_IMAGES_COMPARED = 4
_SCORE_TOLERANCE, _BOX_TOLERANCE = 0.002, 0.5  # Room for another CPU's order of sums.

Predict = Callable[[Picked, int], Detections]
"""An image's predictions under one of the draws of any randomness. Draw 0 is the one that is scored."""
Repeat = Callable[[Picked], tuple[dict[str, Any], Detections] | None]
"""Attacks an image, and gives its facts and predictions; or `None`, if that fails."""


@dataclass(frozen=True, kw_only=True)
class Identity:
    key: str
    """Of the detector's scores in the store."""
    outputs_vary: bool = False


class Keys:
    """It only reads the store, which need not exist yet. `save` writes what it has learnt."""

    def __init__(self, store: RunStore | None, selection: Selection) -> None:
        self._store, self._images = store, selection.images
        self._earlier = earlier_rows(store) if store else []
        self._documents: dict[str, Any] = {}
        self._owners: dict[str, str] = {}
        self._scores: list[tuple[str, str, Detections, float]] = []

    def identify(self, label: str, defences: Sequence[str], profile: DetectorProfile, predict: Predict) -> Identity:
        fresh: dict[Picked, Detections] = {}

        def predicted(image: Picked) -> Detections:
            if image not in fresh:
                fresh[image] = predict(image, 0)
            return fresh[image]

        def holds(key: str) -> bool:
            store = self._store
            if store is None or not (done := store.scored(CLEAN, key)):
                return key not in earlier
            shared = [image for image in self._images if image.key in done]
            spread = shared[:: -(-len(shared) // _IMAGES_COMPARED) or 1]
            return bool(spread) and all(agree(store.score(CLEAN, key, each.key), predicted(each)) for each in spread)

        names = {"victim": label, "defences": defences, "confidence": profile.confidence}
        earlier = [row.scorer for row in self._earlier_rows({**names, "class_names": profile.class_names})]
        key = next(filter(holds, _generations(profile.key, earlier)))
        first = self._images[:_IMAGES_COMPARED]
        witness = next((image for image in itertools.chain(list(fresh), first) if len(predicted(image))), first[0])
        outputs_vary = not agree(predicted(witness), predict(witness, 1))
        known = self._store and self._store.document(f"detector:{key}")
        # Without weights, it is known by its files and by what it predicted when it was first seen.
        own = profile.weights or known or digest(profile.files, [found.to_dict() for found in fresh.values()])
        self._documents[f"detector:{key}"] = own
        self._scores += [(key, image.key, found, profile.confidence) for image, found in fresh.items()]
        return Identity(key=key, outputs_vary=outputs_vary)

    def craft(
        self, declared: str, names: dict[str, Any], scorer: str, *, code: str | None, is_proven: bool, repeat: Repeat
    ) -> str:
        """The key of the images that the attack in a row with these `names` makes.

        `code` digests all the code that makes them, or is `None` if an object may hold more than can be read. While it
        stays the same, nothing needs repeating. The first release stored none; its images are trusted if
        `is_proven` says that their key tells all about them.
        """
        repeat, attack = functools.cache(repeat), names["attack"]

        def holds(key: str) -> bool:
            store = self._store
            if self._owners.get(key, attack) != attack:  # Two attacks of one run never share their images.
                return False
            if store is None or not (done := store.crafts(key)):
                return key not in earlier
            before = store.document(f"code:{key}")
            if code and (before == code or (before is None and key == declared and is_proven)):
                return True
            scored = store.scored(key, scorer) & done.keys()
            shared = [image for image in self._images if image.key in scored]
            image = max(shared, key=lambda image: done[image.key]["l0"], default=None)
            if image is None or (again := repeat(image)) is None:
                return False
            same_facts = all(again[0].get(name) == done[image.key].get(name) for name in ("l0", "l1", "alarms"))
            return same_facts and agree(store.score(key, scorer, image.key), again[1])

        # What an earlier release called `auto` or `auto-transfer` now has to name its version.
        labels = dict.fromkeys([attack, re.sub(r",version=\d+$", "", attack)])
        rows = [row for label in labels for row in self._earlier_rows({**names, "attack": label})]
        earlier = [row.craft for row in rows if row.scorer == scorer and row.craft != declared]
        key = next(filter(holds, _generations(declared, earlier)))
        self._documents[f"code:{key}"], self._owners[key] = code or "", attack
        return key

    def save(self, store: RunStore) -> None:
        for key, body in self._documents.items():
            store.put_document(key, body)
        for key, image, found, confidence in self._scores:
            if image not in store.scored(CLEAN, key):
                store.put_clean(key, image, found, confidence)

    def _earlier_rows(self, names: dict[str, Any]) -> list[StoredRow]:
        """Data may have moved since, and its images are known by their content."""
        wanted = {name: value for name, value in names.items() if name != "data"}
        return [
            row for row in self._earlier if digest({name: row.facts.get(name) for name in wanted}) == digest(wanted)
        ]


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


def _generations(declared: str, earlier: Sequence[str]) -> Iterator[str]:
    """The first release made its keys in another way, so those of its rows with the same names are tried too."""
    yield from dict.fromkeys([*earlier, declared])
    yield from (digest(declared, number) for number in itertools.count(1))
