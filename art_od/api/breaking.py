"""`breaking_point`: a figure that ranks detectors."""

from dataclasses import dataclass
from typing import Any

from art_od.api.evaluating import DEFAULT_ATTACK, DEFAULT_VICTIM, run_on
from art_od.api.running import Result
from art_od.evaluation.planning.trials import Named, Trial, name_all
from art_od.evaluation.protocol import Protocol
from art_od.evaluation.results.breaking import curve_of, ladder_of, record_search
from art_od.evaluation.results.store import RunStore
from art_od.metrics.breaking import FIRST

_ATTACK = Named.of(DEFAULT_ATTACK)


def breaking_point(
    victim: Any = DEFAULT_VICTIM, data: Any = None, *, max_detections: int = 100, **settings: Any
) -> Result:
    """Find, for each detector, the RMS in 8-bit levels at which `auto` takes half of its clean AP50.

    It runs only the powers of two from 1/64 to 16 that it needs. The figures are in the result's `breaking_points`,
    the sturdiest first. `victim`, `data` and `settings` such as `limit`, `defences`, `out` and `workers` are
    `evaluate`'s, and `max_detections` is `Protocol`'s.
    """
    search = Search(tuple(dict.fromkeys(name_all(victim)[0])), max_detections)
    return run_on(search.first_trials(), data, follow_up=search.next_trials, **settings)


@dataclass(frozen=True)
class Search:
    """The trials that find the breaking points of `victims`, rung by rung."""

    victims: tuple[Named, ...]
    max_detections: int
    attack: Named = _ATTACK

    def trial(self, victim: Named, rung: int) -> Trial:
        protocol = Protocol(rms=2.0**rung, max_detections=self.max_detections)
        return Trial(victim=victim, attack=self.attack, protocol=protocol)

    def first_trials(self) -> list[Trial]:
        return [self.trial(victim, FIRST) for victim in self.victims]

    def next_trials(self, store: RunStore, slots: list[str]) -> list[Trial]:
        trials = []
        for victim in self.victims:
            rows = [row for row in store.rows() if row.slot in slots and row.facts["victim"] == victim.label]
            if not (ladder := ladder_of(store, rows)):
                continue  # A row has failed, and says why.
            if (rung := curve_of(ladder).next_rung()) is None:
                record_search(store, rows)
            else:
                trials.append(self.trial(victim, rung))
        return trials
