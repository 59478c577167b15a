"""`breaking_point`: a figure that ranks detectors."""

from typing import Any

from art_od.api.evaluating import DEFAULT_ATTACK, DEFAULT_VICTIM, run_on
from art_od.api.running import Result
from art_od.evaluation.planning.trials import Named, Trial, name_all
from art_od.evaluation.protocol import Protocol
from art_od.evaluation.results.breaking import curve_of, ladder_of, record_search
from art_od.evaluation.results.store import RunStore
from art_od.metrics.breaking import FIRST


def breaking_point(
    victim: Any = DEFAULT_VICTIM, data: Any = None, *, max_detections: int = 100, **settings: Any
) -> Result:
    """Find, for each detector, the RMS in 8-bit levels at which `auto` takes half of its clean AP50.

    It runs only the powers of two from 1/64 to 16 that it needs. The figures are in the result's `breaking_points`,
    the sturdiest first. `victim`, `data` and `settings` such as `limit`, `defences`, `out` and `workers` are
    `evaluate`'s, and `max_detections` is `Protocol`'s.
    """
    victims, attack = list(dict.fromkeys(name_all(victim)[0])), Named.of(DEFAULT_ATTACK)

    def trial(named: Named, rung: int) -> Trial:
        return Trial(victim=named, attack=attack, protocol=Protocol(rms=2.0**rung, max_detections=max_detections))

    def next_rungs(store: RunStore, slots: list[str]) -> list[Trial]:
        trials, done = [], [row for row in store.rows() if row.slot in slots]
        for named in victims:
            rows = [row for row in done if row.facts["victim"] == named.label]
            if not (ladder := ladder_of(store, rows)):
                continue  # A row has failed, and says why.
            if (rung := curve_of(ladder).next_rung()) is None:
                record_search(store, rows)
            else:
                trials.append(trial(named, rung))
        return trials

    return run_on([trial(named, FIRST) for named in victims], data, follow_up=next_rungs, **settings)
