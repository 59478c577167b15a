"""What changed between two runs, figure by figure, on the images that both have."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import t as student

from art_od.core.detections import Detections
from art_od.core.errors import UsageError, abridged
from art_od.core.identity import digest
from art_od.evaluation.results.breaking import Ladder, finished_ladders
from art_od.evaluation.results.clips import units_of
from art_od.evaluation.results.row_data import RowData
from art_od.evaluation.results.store import RunStore
from art_od.metrics.bootstrap import draw_resamples
from art_od.metrics.breaking import Curve
from art_od.metrics.outcomes import matched_scores
from art_od.metrics.precision import average_precision

_MOST_NAMED = 5
_CHANCE = 0.05


@dataclass(frozen=True)
class _Measured:
    """One difference, before it is known how many there are."""

    facts: dict[str, Any]
    change: float
    """New minus old; for a breaking point, in the logarithm to base 2."""
    resampled: np.ndarray
    is_ratio: bool = False


class Pairing:
    """It raises `UsageError` if the runs cannot be compared."""

    def __init__(self, old: RunStore, new: RunStore) -> None:
        self.notes: list[str] = []
        self._measured: dict[str, _Measured] = {}
        rows = [[RowData(store, row) for row in store.rows()] for store in (old, new)]
        self._corrupted: dict[str, list[_Measured]] = defaultdict(list)
        for before, after in self._matched(*rows):
            self._compare_rows(_Pair(before, after))
        self._measured |= {key: _mean_of(own) for key, own in self._corrupted.items()}
        if not self._measured:
            raise UsageError(f"the runs cannot be compared: {_why_not(*rows)}")
        ladders = [{id(next(iter(own.values()))): own for own in finished_ladders(store)} for store in (old, new)]
        firsts = [[next(iter(own.values())) for own in each.values()] for each in ladders]
        for before, after in _alike(
            firsts[0], firsts[1], key=lambda data: [data.facts["victim"], data.facts.get("classes")]
        ):
            self._compare_ladders(_Pair(before, after), ladders[0][id(before)], ladders[1][id(after)])
        self.notes = list(dict.fromkeys(self.notes))

    def differences(self) -> list[dict[str, Any]]:
        """Each interval is as wide as it must be for all to hold together 95 times in 100 (Bonferroni's rule)."""
        found = []
        for each in self._measured.values():
            reach = student.ppf(1 - _CHANCE / 2 / len(self._measured), each.facts["resampled"] - 1)
            margin = reach * float(np.nanstd(each.resampled))
            values = each.change + np.array([0, -margin, margin])
            change, low, high = (100 * (2**values - 1) if each.is_ratio else values).tolist()
            found.append({**each.facts, "difference": change, "interval": [low, high], "real": not low <= 0 <= high})
        return found

    def _matched(self, old: list[RowData], new: list[RowData]) -> list[tuple[RowData, RowData]]:
        usable = [data for data in old if data.is_scored]
        pairs = _alike(usable, new, key=_row_key)
        for _, after in pairs:
            if not after.is_scored:  # A gate must not pass because the new model could not be attacked.
                why = after.row.error or "it is incomplete; run the same command again"
                raise UsageError(f"the runs cannot be compared: the new run has no scores for {_name(after)}: {why}")
        paired = {id(data) for pair in pairs for data in pair}
        for side, rows in (("old", old), ("new", new)):
            if alone := [_name(data) for data in rows if id(data) not in paired]:
                self.notes.append(f"These rows of the {side} run have no counterpart: {abridged(alone, 3)}.")
        return pairs

    def _compare_rows(self, pair: "_Pair") -> None:
        old, new = pair.old, pair.new
        if len(set(pair.units)) < 2:
            self.notes.append(f"{_name(new)} is left out, since the runs share fewer than two of its images.")
            return
        if len(pair.images) < max(len(old.images), len(new.images)):
            counts = f"{len(pair.images)} images, of {len(old.images)} and {len(new.images)}"
            self.notes.append(f"The runs share {counts}. Only those are compared.")
        if (versions := [data.facts["attack_version"] for data in (old, new)])[0] != versions[1]:
            self.notes.append(f"The attack changed from {versions[0]} to {versions[1]}, which may be the cause.")
        if old.facts["defences"] != new.facts["defences"]:
            before, after = (" + ".join(data.facts["defences"]) or "none" for data in (old, new))
            self.notes.append(f"The defences changed from {before} to {after}.")
        scorers = [(data.row.scorer, data.facts["class_table"], data.facts.get("classes")) for data in (old, new)]
        clean_key = digest(scorers, pair.images)
        if not pair.is_annotated:
            self.notes.append(
                "The references are model-labelled: each detector is scored against its own clean predictions, "
                "so a loss of clean accuracy cannot be seen."
            )
        elif f"{clean_key} ap50" not in self._measured:
            self._compare_scores(pair, clean_key, None)
        self._compare_scores(pair, key := old.row.slot + new.row.slot, new.facts["attack"])
        if new.threat.kind == "corruption":  # They are compared by their mean, as they are reported.
            self._measured.pop(f"{key} ap50", None)
            if own := self._measured.pop(f"{key} ap", None):
                self._corrupted[f"{clean_key} mpc"].append(own)

    def _compare_scores(self, pair: "_Pair", key: str, attack: str | None) -> None:
        sides = [pair.objects_and_detections(data, attacked=attack is not None) for data in (pair.old, pair.new)]
        old, new = (average_precision(*side, pair.resamples, pair.new.cap) for side in sides)
        if old.scores["ap50"] is None or new.scores["ap50"] is None:
            if old.scores["ap50"] is not None:
                raise UsageError(f"the runs cannot be compared: {pair.new.facts['victim']} now finds nothing")
            return
        details: dict[str, Any] = {"classes": [], "objects": []}
        if pair.is_annotated:
            scores = ({label: own["ap50"] for label, own in each.per_class.items()} for each in (old, new))
            details = {"classes": pair.changed_classes(*scores), "objects": pair.changed_objects(sides)}
        for name in ("ap50", "ap"):
            before, after = (float(each.scores[name] or 0) for each in (old, new))
            facts = {**pair.names(attack), "figure": f"{'attacked' if attack else 'clean'}_{name}"}
            facts |= {"old": before, "new": after, **(details if name == "ap50" else {})}
            self._measured[f"{key} {name}"] = _Measured(
                facts, after - before, new.resampled[name] - old.resampled[name]
            )

    def _compare_ladders(self, pair: "_Pair", *ladders: Ladder) -> None:
        if len(set(pair.units)) < 2:
            return
        places = []
        for first, ladder in zip((pair.old, pair.new), ladders, strict=True):
            attacked = {rung: pair.shared(data, data.attacked) for rung, data in ladder.items()}
            curve = Curve.measured(
                *pair.objects_and_detections(first, attacked=False), attacked, pair.resamples, first.cap
            )
            if np.isinf(curve.crossings()[0]):
                self.notes.append("A breaking point beyond the measured rungs is compared as the nearest of them.")
            places.append(curve.on_the_ladder())
        old, new = places
        if not np.isnan(old[0] + new[0]):
            facts = {
                **pair.names(None),
                "figure": "breaking_point",
                "old": float(2 ** old[0]),
                "new": float(2 ** new[0]),
            }
            change = new - old
            self._measured[f"{pair.new.row.slot} breaking"] = _Measured(facts, change[0], change[1:], is_ratio=True)


class _Pair:
    """Two rows, on the images that both have."""

    def __init__(self, old: RowData, new: RowData) -> None:
        self.old, self.new, theirs = old, new, set(new.images)
        self.images = [image for image in old.images if image in theirs]
        self.units = units_of([frame for image, frame in zip(old.images, old.frames, strict=True) if image in theirs])
        self.is_annotated = old.selection["annotated"]

    @property
    def resamples(self) -> np.ndarray:
        return draw_resamples(self.units, seed=0)

    def shared(self, data: RowData, values: Sequence[Detections]) -> list[Detections]:
        return list(map(dict(zip(data.images, values, strict=True)).__getitem__, self.images))

    def objects_and_detections(self, data: RowData, *, attacked: bool) -> tuple[list[Detections], list[Detections]]:
        if attacked:
            return self.shared(data, data.attacked_truths), self.shared(data, data.attacked)
        return self.shared(data, data.truths), self.shared(data, data.clean)

    def names(self, attack: str | None) -> dict[str, Any]:
        facts = self.new.facts
        budget = {"threat": self.new.threat.label, "queries": facts["protocol"]["queries"]}
        return {
            "victim": facts["victim"],
            "source": facts["source"] if attack else None,
            "attack": attack,
            **(budget if attack else dict.fromkeys(budget)),
            "images": len(self.images),
            "resampled": len(set(self.units)),
        }

    def changed_classes(self, old: dict[int, Any], new: dict[int, Any]) -> list[dict[str, Any]]:
        names = self.new.class_names
        return _largest({"class": names[label], "old": old[label], "new": new[label]} for label in old if label in new)

    def changed_objects(self, sides: list[tuple[list[Detections], list[Detections]]]) -> list[dict[str, Any]]:
        found = []
        for image, old_truth, old, truth, new in zip(self.images, *sides[0], *sides[1], strict=True):
            if len(truth) == len(old_truth):  # Another view may leave objects out.
                columns = truth.labels, truth.boxes, matched_scores(old, old_truth), matched_scores(new, truth)
                file = self.new.store.image(image)[0]["file"]
                found += [
                    {"image": file, "class": self.new.class_names[label], "box": box, "old": before, "new": after}
                    for label, box, before, after in zip(*(each.tolist() for each in columns), strict=True)
                ]
        return _largest(found)


def _mean_of(corrupted: list[_Measured]) -> _Measured:
    old, new = (float(np.mean([each.facts[side] for each in corrupted])) for side in ("old", "new"))
    facts = corrupted[0].facts | dict.fromkeys(("source", "attack", "threat", "queries"))
    resampled = np.mean([each.resampled for each in corrupted], 0)
    return _Measured(facts | {"figure": "mpc", "old": old, "new": new}, new - old, resampled)


def _largest(changes: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    changed = [each for each in changes if abs(each["new"] - each["old"]) > 1e-3]
    return sorted(changed, key=lambda each: -abs(each["new"] - each["old"]))[:_MOST_NAMED]


def _alike(old: list[RowData], new: list[RowData], key: Any) -> list[tuple[RowData, RowData]]:
    """Pairs with one `key`. Where several have it, the same defences and data decide."""

    def fully(data: RowData) -> str:
        return digest(key(data), data.facts["defences"], data.facts["data"])

    pairs = []
    for before in old:
        others = [
            data for data in new if digest(key(data)) == digest(key(before)) and {*data.images} & {*before.images}
        ]
        same = [data for data in others if fully(data) == fully(before)]
        taken = {fully(data) for data in old}
        pairs += [(before, after) for after in same or [data for data in others if fully(data) not in taken]]
    return pairs


def _row_key(data: RowData) -> list[Any]:
    facts = data.facts
    budget = [facts["protocol"][name] for name in ("queries", "jpeg_quality", "max_detections")]
    return [
        *(facts.get(name) for name in ("victim", "source", "attack", "surrogates", "classes")),
        data.threat.key,
        budget,
        facts["protocol"]["name"] == "oblivious",
    ]


def _name(data: RowData) -> str:
    facts = data.facts
    return f"{facts['attack']} on {facts['victim']} ({data.threat.label}, {facts['protocol']['queries']} queries)"


def _why_not(old: list[RowData], new: list[RowData]) -> str:
    old = [data for data in old if data.is_scored]
    if not old or not new:
        return f"the {'new' if old else 'old'} run has no row with scores"
    victims, images = (
        [list(dict.fromkeys(name for data in rows for name in read(data))) for rows in (old, new)]
        for read in (lambda data: [data.facts["victim"]], lambda data: data.images)
    )
    if not {*victims[0]} & {*victims[1]}:
        names = f"{abridged(victims[0], 3)}, and {abridged(victims[1], 3)}"
        return f"their victims have different labels ({names}); give both the same with ,label=NAME in --victim"
    if len({*images[0]} & {*images[1]}) < 2:
        return "they share fewer than two images with the same name, content and annotations"
    if not _alike(old, new, key=_row_key):
        rows = f"{abridged([*map(_name, old)], 2)}, and {abridged([*map(_name, new)], 2)}"
        return f"no row has the same attack, threat, budget and classes in both ({rows})"
    return "their images have no objects to find"
