"""Trying other ways to prepare an exported detector's input.

Each rival differs from the present preparation in one thing. All see the same images, twice as many at each stage,
and one that falls behind sees no more. So a preparation that is right costs about a hundred predictions.
"""

import contextlib
import functools
import itertools
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from art_od.core.draws import Draws
from art_od.core.errors import UsageError
from art_od.core.grouping import distinct
from art_od.datasets.base import Dataset, Record, Sample
from art_od.estimators.exported.detector import ExportedDetector
from art_od.estimators.exported.merits import Merit, Observation
from art_od.estimators.exported.preparation import IMAGENET, Preparation, written
from art_od.metrics.estimate import Estimate, difference, estimate, mean_count

Ask = Callable[[Callable[[Any], Any]], Any]
"""Calls a function with the detector, wherever that is loaded."""

_STAGES = {2: 0, 4: 0.03, 8: 0.25, 16: 0.5, 32: 0.5, 64: 0.5}
"""By the number of images, the chance that is taken of dropping a rival which is just as good."""
_FEWEST_IMAGES = 4
_MOST_LOOKED_AT = 500  # In the search for images that suit.
_SHOWN = 0.008
_LIKELY = 0.1
"""The chances of luck below which a lead is shown, and likely."""
# A network does nearly as well under another fit, which may therefore win by luck, or suit the data better.
_FIT_CAUTION = 8
_FIT_GAIN = 3


class Improvement(NamedTuple):
    """Options for the spec that raise a merit."""

    options: dict[str, str]
    merit: str
    before: float
    after: float
    images: int

    @property
    def as_spec(self) -> str:
        return written(self.options)

    def __str__(self) -> str:
        return f"{self.merit} from {self.before:.1f} to {self.after:.1f} on {self.images} images"


@dataclass(frozen=True, kw_only=True)
class Search:
    improvement: Improvement | None = None
    """One that is shown to be real."""
    likely: Improvement | None = None
    """One that the images or the time did not suffice to show."""
    is_undecided: bool = False
    """Whether they did not suffice to rule every rival out."""


def better_options(ask: Ask, merit: Merit, data: Dataset, settings: Collection[str], seconds: float) -> Search:
    """Vary the preparation's `settings`. After `seconds`, only rivals that are ahead are tried further."""
    race = _Race(ask, merit, data, time.monotonic() + seconds)
    if len(race.records) < _FEWEST_IMAGES:
        return Search(is_undecided=True)
    given, usual = ask(_given_and_usual)
    best = given
    beaten = {given}
    while True:
        rivals = [each for each in distinct(_rivals(best, usual, settings)) if each not in beaten]
        winner, undecided = race.run(best, rivals)
        if winner is None:
            break
        best = winner
        beaten.add(winner)
    likely = [each for each in undecided if race.leads(each, best, _LIKELY)]
    return Search(
        improvement=None if best == given else race.improvement(given, best),
        likely=race.improvement(best, likely[0]) if likely else None,
        is_undecided=bool(undecided),
    )


def _given_and_usual(detector: ExportedDetector) -> tuple[Preparation, Preparation]:
    layout = detector.layout
    return detector.preparation, detector.preparation.changed(order=layout.order, mean=layout.mean, std=layout.std)


def _rivals(present: Preparation, usual: Preparation, settings: Collection[str]) -> Iterator[Preparation]:
    """The likeliest first."""
    mean, std = (IMAGENET[name][:: 1 if present.order == "rgb" else -1] for name in ("mean", "std"))
    changes: list[Mapping[str, Any]] = [{"order": usual.order, "mean": usual.mean, "std": usual.std}]
    if "order" in settings:
        other = "bgr" if present.order == "rgb" else "rgb"
        changes.append({"order": other, "mean": present.mean[::-1], "std": present.std[::-1]})
    changes += [
        {"mean": each[0], "std": each[1]} for each in ((0, 255), (0, 1), (mean, std), (127.5, 127.5), (mean, 1))
    ]
    changes += [{"fit": fit} for fit in ("stretch", "letterbox", "top-left")]
    for change in changes:
        rival = present.changed(**{name: value for name, value in change.items() if name in settings})
        if rival != present:
            yield rival


class _Race:
    def __init__(self, ask: Ask, merit: Merit, data: Dataset, deadline: float) -> None:
        self._ask = ask
        self._merit = merit
        self._data = data
        self._deadline = deadline
        self.records = _drawn(data, merit)
        self._seen: dict[Preparation, dict[int | str, Observation]] = defaultdict(dict)

    def run(self, holder: Preparation, rivals: list[Preparation]) -> tuple[Preparation | None, list[Preparation]]:
        """The rival that is shown to be better, if any; or else those that might be."""
        for count, chance in _STAGES.items():
            if not rivals:
                break
            self._observe([holder, *rivals], count)
            winners = [each for each in rivals if self.leads(each, holder, _SHOWN)]
            if winners:
                # The first rival is the likeliest, and may differ from the best one by a mere rounding.
                return rivals[0] if rivals[0] in winners else max(winners, key=self._mean_points), []
            if count >= len(self.records):
                break
            if time.monotonic() > self._deadline:
                chance = 0.5
            rivals = [each for each in rivals if self._may_lead(each, holder, chance)]
        return None, [each for each in rivals if self._gains_clearly(each, holder)]

    def leads(self, rival: Preparation, holder: Preparation, chance: float) -> bool:
        if len(self._shared(rival, holder)) < _FEWEST_IMAGES:
            return False
        if rival.fit != holder.fit:
            chance /= _FIT_CAUTION
        return self._lead(rival, holder).bounds(chance)[0] > 0 and self._gains_clearly(rival, holder)

    def improvement(self, old: Preparation, new: Preparation) -> Improvement:
        given = old.as_options()
        options = {name: value for name, value in new.as_options().items() if value != given[name]}
        records = self._shared(old, new)
        before, after = (self._overall(each, records) for each in (old, new))
        return Improvement(options, self._merit.name, before, after, len(records))

    def _may_lead(self, rival: Preparation, holder: Preparation, chance: float) -> bool:
        records = self._shared(rival, holder)
        own, others = (sum(self._points(each, records)) for each in (rival, holder))
        if own < others / 2:
            return False
        return not chance or (own > 0 and self._lead(rival, holder).bounds(chance)[1] > 0)

    def _gains_clearly(self, rival: Preparation, holder: Preparation) -> bool:
        records = self._shared(rival, holder)
        least = max(self._merit.clear_gain, 0 if rival.fit == holder.fit else _FIT_GAIN)
        return self._overall(rival, records) > self._overall(holder, records) + least

    def _lead(self, rival: Preparation, holder: Preparation) -> Estimate:
        records = self._shared(rival, holder)
        lead = estimate(difference(*(mean_count(self._points(each, records)) for each in (rival, holder))))
        assert lead is not None
        return lead

    def _shared(self, first: Preparation, second: Preparation) -> list[Record]:
        return [each for each in self.records if each.id in self._seen[first] and each.id in self._seen[second]]

    def _points(self, preparation: Preparation, records: list[Record]) -> list[float]:
        return [self._seen[preparation][each.id].points for each in records]

    def _mean_points(self, preparation: Preparation) -> float:
        return statistics.fmean(each.points for each in self._seen[preparation].values())

    def _overall(self, preparation: Preparation, records: list[Record]) -> float:
        return self._merit.overall([self._seen[preparation][each.id] for each in records], records)

    def _observe(self, preparations: list[Preparation], count: int) -> None:
        for record in self.records[:count]:
            new = [each for each in preparations if record.id not in self._seen[each]]
            if not new:
                continue
            try:
                sample = Sample(record.id, self._data.read(record), record.truth)
            except UsageError:  # A run reports the faults of its own images.
                observations = [Observation(0)] * len(new)
            else:
                observations = self._ask(functools.partial(_observed, self._merit, new, sample))
            for preparation, observation in zip(new, observations, strict=True):
                self._seen[preparation][record.id] = observation


def _drawn(data: Dataset, merit: Merit) -> list[Record]:
    """At random, since neighbours are often alike, and always the same."""
    records = (data.records[index] for index in Draws.seeded(0).order(len(data))[:_MOST_LOOKED_AT])
    return list(itertools.islice(filter(merit.suits, records), max(_STAGES)))


def _observed(
    merit: Merit, preparations: list[Preparation], sample: Sample, detector: ExportedDetector
) -> list[Observation]:
    observations = []
    for preparation in preparations:
        observation = Observation(0)
        with contextlib.suppress(Exception):  # A wrong input may overflow the network.
            observation = merit.observe(detector.with_changes(preparation=preparation), sample)
        observations.append(observation)
    return observations
