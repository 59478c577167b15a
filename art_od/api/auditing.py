"""`audit`: one call that measures detectors under five threats, with nothing to choose."""

import contextlib
import sys
import tempfile
import timeit
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from art_od.api.breaking import Search
from art_od.api.evaluating import DEFAULT_VICTIM, as_dataset, corruption_trials, first_images, run_on
from art_od.api.reporting import write_derived
from art_od.api.running import Result, result_of
from art_od.attacks.auto.transfer import AutoTransfer
from art_od.core.errors import FAULTS, UsageError, import_extra
from art_od.core.identity import digest
from art_od.datasets.base import Dataset
from art_od.estimators.detector import Detector
from art_od.evaluation.planning.models import pinned
from art_od.evaluation.planning.selection import Selection
from art_od.evaluation.planning.trials import Named, Trial, name_all
from art_od.evaluation.protocol import Protocol
from art_od.evaluation.results.scorecards import AUDITS, VERSION
from art_od.evaluation.results.store import open_store
from art_od.threats.corruption import SEVERITIES

_AUTO = Named("auto,version=2", "auto")
_ATTACKS = {
    "standard": _AUTO,
    "patch": Named.of("auto-patch"),
    "black_box": Named("auto-transfer,version=3", "auto-transfer"),
}
_COSTS = {
    "standard": (8, 0.1),
    "patch": (20, 0.1),
    "breaking_point": (70, 0.3),
    "black_box": (10, 15),
    "corruptions": (75, 3),
}
"""In the order of the work, the quickest first. An image takes about so many predictions, and so many seconds more."""
_CORRUPTING_SECONDS = 15  # For an image, however many detectors there are.


def audit(
    victim: Any = DEFAULT_VICTIM,
    data: Any = None,
    *,
    limit: int | None = None,
    max_detections: int = 100,
    out: Any = None,
    **settings: Any,
) -> Result:
    """Measure each detector under five threats, as `audit-v1`. The figures are in the result's `scorecards`.

    They are the AP50 lost under `auto` at 10/255 (`standard`), under `auto-patch` (`patch`) and under `auto-transfer`
    with no surrogate of yours (`black_box`); the `breaking_point`; and the AP kept under COCO-C's `corruptions`. A part
    that a detector cannot have says why in `not_measured`. `victim`, `data` and `settings` such as `defences`, `out`
    and `workers` are `evaluate`'s, and `max_detections` is `Protocol`'s.
    """
    victims, dataset = tuple(dict.fromkeys(name_all(victim)[0])), first_images(as_dataset(data), limit)
    Protocol(max_detections=max_detections)
    first = Selection(dataset.select(range(min(len(dataset), 8))), skip_bad_images=True)
    lacking, seconds = {}, dict.fromkeys(_COSTS, 0.0)
    for named in victims:
        detector = pinned(named, dataset.class_names, settings.get("device", "auto"))
        lacking[named], one = _lacking(detector), _seconds_to_predict(detector, first.sample(first.images[0]).image)
        for part, (predictions, more) in _COSTS.items():
            seconds[part] += (part not in lacking[named]) * (predictions * one + more)
    if all(len(own) == len(_COSTS) for own in lacking.values()):
        reasons = dict.fromkeys(why for own in lacking.values() for why in own.values())
        raise UsageError(f"no part of the audit can be measured: {'; '.join(reasons) or 'no victim is named'}")
    seconds["corruptions"] += _CORRUPTING_SECONDS * bool(seconds["corruptions"])
    if settings.get("progress"):
        print(_forecast(seconds, len(dataset), settings.get("workers") or 1), file=sys.stderr)
    with contextlib.ExitStack() as stack:
        folder, slots = Path(stack.enter_context(tempfile.TemporaryDirectory()) if out is None else out), []
        parts = {each: {part: {"why_not": why} for part, why in lacking[each].items()} for each in victims}
        for part in _COSTS:
            if able := tuple(each for each in victims if part not in lacking[each]):
                trials, follow_up = _trials(part, able, max_detections)
                rows = run_on(trials, dataset, out=folder, follow_up=follow_up, with_report=False, **settings).requested
                slots += [row["id"] for row in rows]
                for each in able:
                    parts[each][part] = {"rows": [row["id"] for row in rows if row["victim"] == each.label]}  # type: ignore[dict-item]
                results = _record(folder, dataset, rows[0], parts)
    return result_of(results, slots, None if out is None else folder)


def _trials(part: str, victims: tuple[Named, ...], cap: int) -> tuple[list[Trial], Callable[..., Sequence[Trial]]]:
    if part == "breaking_point":
        search = Search(victims, cap, _AUTO)
        return search.first_trials(), search.next_trials
    if part == "corruptions":
        return corruption_trials(victims, "all", SEVERITIES, cap), lambda *_: ()
    protocol = Protocol(max_detections=cap)
    return [Trial(victim=each, attack=_ATTACKS[part], protocol=protocol) for each in victims], lambda *_: ()


def _record(folder: Path, dataset: Dataset, row: dict[str, Any], parts: dict[Named, Any]) -> dict[str, Any]:
    """After each part, so that the report of a long audit can be read early."""
    with open_store(folder) as store:
        audits = store.document(AUDITS) or {}
        for named, own in parts.items():
            key = digest(named.label, dataset.name, row["defences"], row["classes"])
            earlier = audits.get(key, {}).get("parts", {})
            audits[key] = {"victim": named.label, "version": VERSION, "parts": earlier | own}
        with store.transaction():
            store.put_document(AUDITS, audits)
        return write_derived(store).results


def _lacking(detector: Detector) -> dict[str, str]:
    """The parts that cannot be measured, with the reason."""
    lacking, offered = {}, detector.capabilities
    if "candidates" not in offered:
        lacking["patch"] = "the detector does not show its candidates"
    if not offered & {"candidates", "loss"}:
        why = ", since ".join(filter(None, ["the detector gives no gradients", detector.lacks_gradients]))
        lacking |= dict.fromkeys(("standard", "patch", "breaking_point"), why)
    needs = {
        "black_box": lambda: AutoTransfer(detector),
        "corruptions": lambda: import_extra("imagecorruptions", extra="corruptions"),
    }
    for part, fetch in needs.items():
        try:
            fetch()
        except UsageError as error:
            lacking[part] = str(error)
    return lacking


@torch.no_grad()
def _seconds_to_predict(detector: Detector, image: torch.Tensor) -> float:
    try:
        return min(timeit.repeat(lambda: detector.query(image[None] / 255).predictions(), number=1, repeat=2))
    except FAULTS:  # The run itself will meet the fault, and report it.
        return 0


def _forecast(seconds: dict[str, float], images: int, workers: int) -> str:
    minutes = {part: each * images / workers / 60 for part, each in seconds.items() if each}
    parts = ", ".join(f"{part.replace('_', ' ')} {each:.0f}" for part, each in minutes.items())
    return (
        f"{VERSION} of {images} images will take roughly {max(1, round(sum(minutes.values())))} minutes on a CPU "
        f"({parts}), less what is already done. The report is written after each part."
    )
