"""`audit`: one call that measures detectors under six threats, with nothing to choose."""

import functools
import math
import sys
import time
import timeit
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from typing_extensions import Unpack

from art_od.analyses.audit.measure import VERSION, lacking_parts, measure_part, why_nothing_can_be_lost
from art_od.analyses.audit.samples import FIRST_SAMPLE
from art_od.analyses.folder.files import result_of
from art_od.analyses.folder.result import Result
from art_od.core.errors import FAULTS, UsageError
from art_od.core.grouping import distinct
from art_od.core.options import showing_keywords
from art_od.core.settings import Positive, checked
from art_od.estimators.detector import Detector
from art_od.run.inputs import DEFAULT_VICTIM, Data, RunKeywords, Victims
from art_od.run.options import RunOptions
from art_od.run.run import Run, open_run
from art_od.run.trials import Named, name_each


class _Cost(NamedTuple):
    """Of one image, roughly: so many predictions, and so many seconds more."""

    predictions: int
    seconds: float
    images: float
    """How many it usually takes, if there are so many."""
    share: int
    """Its weight when time is limited. What one part leaves goes to those after it."""
    shared_seconds: float = 0
    """Spent once, however many detectors there are."""


_COSTS = {
    "standard": _Cost(8, 0.1, FIRST_SAMPLE, 1),
    "patch": _Cost(20, 0.1, FIRST_SAMPLE, 2),
    "camera": _Cost(5, 0.1, 8 * FIRST_SAMPLE, 1, shared_seconds=0.4),
    "corruptions": _Cost(15, 0.3, 8 * FIRST_SAMPLE, 3, shared_seconds=1.7),
    "black_box": _Cost(10, 5, FIRST_SAMPLE, 4, shared_seconds=10),
    "breaking_point": _Cost(60, 0.3, math.inf, 9),
}
"""In the order of the work."""
_FOR_THE_LAST_REPORT = 0.03  # Of the time.


@showing_keywords(RunOptions)
def audit(
    victim: Victims = DEFAULT_VICTIM,
    data: Data = None,
    *,
    minutes: float | None = None,
    **keywords: Unpack[RunKeywords],
) -> Result:
    """Measure each detector under six threats. The figures are in the result's `scorecards`.

    They are the pooled AP50 lost under `auto` at 10/255 (`standard`), under `auto-patch` (`patch`) and under
    `auto-transfer` with no surrogate of yours (`black_box`); the `breaking_point`; and the share kept under COCO-C's
    `corruptions` and the `camera`'s. Each part takes the images that it needs, or with `minutes` those that fit in that
    time. One that a detector cannot have says why in `not_measured`. The other arguments are those of `evaluate`.
    """
    minutes = checked("--minutes", minutes, Positive | None)
    end = time.monotonic() + 60 * (minutes or math.inf) * (1 - _FOR_THE_LAST_REPORT)
    victims = name_each(victim)
    with open_run(data, victims, RunOptions(**keywords)) as run:
        lacking = {each: _lacking(run, each) for each in victims}
        parts = [part for part in _COSTS if any(part not in own for own in lacking.values())]
        if not parts:
            reasons = distinct(why for own in lacking.values() for why in own.values())
            raise UsageError(f"no part of the audit can be measured: {'; '.join(reasons) or 'no victim is named'}")
        if run.options.progress and minutes is None:
            print(_forecast(run, lacking), file=sys.stderr)
        for place, part in enumerate(parts):
            now = time.monotonic()
            share = _COSTS[part].share / sum(_COSTS[each].share for each in parts[place:])
            measure_part(run, part, lacking, deadline=now + share * (end - now))
            result = result_of(run)  # It writes the report, so that a long audit can be read early.
        return result


def _lacking(run: Run, victim: Named) -> dict[str, str]:
    why = why_nothing_can_be_lost(run, victim)
    return dict.fromkeys(_COSTS, why) if why else run.ask(lacking_parts, victim)


def _forecast(run: Run, lacking: Mapping[Named, Mapping[str, str]]) -> str:
    """How long the audit will take, from the time of one prediction."""
    image = run.selection.sample(run.selection.images[0]).image
    seconds = dict.fromkeys(_COSTS, 0.0)
    for victim, own in lacking.items():
        one_prediction = run.ask(functools.partial(_seconds_to_predict, image), victim)
        for part, cost in _COSTS.items():
            if part not in own:
                seconds[part] += cost.predictions * one_prediction + cost.seconds
    images = len(run.dataset)
    minutes = {}
    for part, each in seconds.items():
        if each:
            both = each + _COSTS[part].shared_seconds
            count = min(images, _COSTS[part].images)
            minutes[part] = both * count / (run.options.workers or 1) / 60
    parts = ", ".join(f"{part.replace('_', ' ')} {each:.0f}" for part, each in minutes.items())
    return (
        f"{VERSION} of {images} images will take roughly {max(1, round(sum(minutes.values())))} minutes on a CPU "
        f"({parts}), or longer if an attack needs over {FIRST_SAMPLE} images. The report is written after each part."
    )


@torch.no_grad()
def _seconds_to_predict(image: Tensor, detector: Detector) -> float:
    try:
        return min(timeit.repeat(lambda: detector.query(image[None] / 255).predictions(), number=1, repeat=2))
    except FAULTS:  # The run itself will meet the fault, and report it.
        return 0
