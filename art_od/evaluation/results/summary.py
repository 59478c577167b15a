"""One row of `results.json`, from the store alone."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from art_od.core.classes import is_placeholder
from art_od.core.errors import UsageError, one_line
from art_od.core.identity import digest
from art_od.evaluation import checks
from art_od.evaluation.protocol import Protocol
from art_od.evaluation.results.clips import resampling, track_figures
from art_od.evaluation.results.provenance import provenance
from art_od.evaluation.results.row_data import RowData
from art_od.evaluation.results.store import RunStore, StoredRow
from art_od.metrics.bootstrap import draw_resamples
from art_od.metrics.outcomes import error_rates, fates, fooled, percentage, recall_and_precision
from art_od.metrics.precision import SCORES, Precision, average_precision
from art_od.metrics.robustness import drop, drop_interval
from art_od.threats.base import Threat

_METRICS_VERSION = 8  # Part of the key of stored figures: raise it when a figure is added or changed.
_COPIED = ("victim", "source", "attack", "surrogates", "defences", "data", "seed", "attack_version", "control")
_MEANS = ("psnr", "ssim", "l0", "l1", "l2", "changed_share")
_RATES = ("false_negative_rate", "false_positive_rate", "false_positives_per_image")
_TARGETED_IOUS = {"targeted_success_iou30": 0.3, "targeted_success_iou90": 0.9}
_BLIND_DEGREES = ("image_blind_degree", "instance_blind_degree")


class Summariser:
    """Figures are kept in the store, since scoring thousands of images again takes a while."""

    def __init__(self, store: RunStore) -> None:
        self._store = store
        self._clean: tuple[str, Precision] | None = None

    def summarise(self, row: StoredRow) -> dict[str, Any]:
        try:
            return self._summary(row)
        except UsageError as error:
            return self._summary(replace(row, error=one_line(error)))

    def _summary(self, row: StoredRow) -> dict[str, Any]:
        data, facts = RowData(self._store, row), row.facts
        status = "failed" if row.error else "ok" if data.is_complete else "incomplete"
        crafts = data.crafts if status == "ok" else []
        protocol = Protocol(**{name: facts["protocol"].get(name) for name in ("epsilon", "rms", "l2")})
        threat = protocol.threat if any("left_own_limit" in craft for craft in crafts) else data.threat
        reasons = [*facts["departures"], *protocol.departures_of(threat), *_leaks(facts, crafts)]
        notes = list(dict.fromkeys(note for craft in crafts for note in craft.get("not_accelerated", ())))
        lowest_score = data.lowest_score() if crafts and facts.get("has_own_threshold") else None
        figures, resampled = self._figures(data, crafts) if crafts else _no_figures(), resampling(data.frames)
        # A corruption's images are deleted once they are scored.
        is_cleared = "observed_on" in facts and not (self._store.folder / facts["folder"]).is_dir()
        has_images = crafts and all("png" in each for each in crafts) and not is_cleared
        notes += checks.cap_bites(figures.pop("crowded", 0), len(data.images), data.cap)
        return {
            **{name: facts[name] for name in _COPIED},
            "loss": "generic" if facts.get("generic_loss_of") else None,
            "lowest_score": lowest_score,
            "tile": crafts[0].get("tile") if crafts else None,
            **self._setting(data, threat, crafts),
            "status": status,
            "error": row.error,
            "standard": not reasons,
            "reasons": reasons,
            "precision": "float32" if any(craft.get("is_plain") for craft in crafts) else facts["precision"],
            "knowledge": _knowledge(facts, crafts),
            "reference": "annotations" if facts["aims_at_annotations"] else "predictions",
            "labels": "annotations" if data.selection["annotated"] else "model-labelled",
            "images": len(data.images),
            "resampled": resampled,
            "skipped_images": data.selection["skipped"],
            "unmatched_classes": _unmatched_classes(data),
            "classes": facts.get("classes"),
            "confidence": facts["confidence"],
            "confidence_given": facts.get("confidence_given", False),
            **figures,
            **_costs(crafts),
            **_observations(crafts if facts["victim"] == facts.get("observed_on", facts["source"]) else []),
            "images_dir": facts["folder"] if has_images else None,
            "data_notes": data.selection["notes"],
            "warnings": checks.warnings_of({**facts, "images": len(data.images)}, crafts)
            + checks.finds_little(figures["clean"]["ap50"], annotated=data.selection["annotated"]) * bool(crafts),
            "notes": notes
            + checks.notes_of(facts, lowest_score)
            + checks.few_images(resampled["count"], resampled["unit"]),
        }

    def _setting(self, data: RowData, threat: Threat, crafts: list[dict[str, Any]]) -> dict[str, Any]:
        """What was measured, on what, and under which rules."""
        row, facts = data.row, data.facts
        devices = dict.fromkeys(craft.get("device", facts["device"]) for craft in crafts or [{}])
        victim = self._store.document(f"detector:{row.scorer}") or row.scorer or None
        made = provenance(victim, data.images, facts["created"], ", ".join(filter(None, devices)) or None)
        budget = {name: facts["protocol"][name] for name in ("queries", "epsilon", "jpeg_quality")}
        sizes = [self._store.image(image)[0]["size"] for image in data.images] if threat.kind == "rms" else []
        limits = {**budget, "patch_share": None, "view_ranges": None, **threat.fields(sizes), "threat": threat.label}
        names = [facts[name] for name in ("victim", "data", "defences", "class_table", "classes") if name in facts]
        return {
            **made,
            "rms": None,
            "corruption": None,
            "severity": None,
            "l2_radius": None,
            "max_detections": data.cap,
            **limits,
            "constraint": threat.kind,
            "protocol": facts["protocol"]["name"],
            "scorer": digest(row.scorer, facts["class_table"]),
            "image_set": row.craft,
            "setting": digest(names, row.scorer, made["data_digest"], limits),
        }

    def _figures(self, data: RowData, crafts: list[dict[str, Any]]) -> dict[str, Any]:
        row = data.row
        key = f"figures:{digest(_METRICS_VERSION, row.craft, row.scorer, row.selection, row.facts, crafts)}"
        if (figures := self._store.document(key)) is None:
            figures = self._precision_figures(data)
            _add_outcomes(figures, data)
            figures |= {"tracks": track_figures(data), "crowded": data.crowded()}
            with self._store.transaction():
                self._store.put_document(key, figures)
        return figures

    def _precision_figures(self, data: RowData) -> dict[str, Any]:
        row, seed = data.row, data.facts["seed"]
        resamples = draw_resamples(data.units, seed)
        clean_key = digest(row.scorer, row.selection, data.facts["class_table"], data.facts.get("classes"), seed)
        if self._clean is None or self._clean[0] != clean_key:
            self._clean = clean_key, average_precision(data.truths, data.clean, resamples, data.cap)
        clean, attacked = (
            self._clean[1],
            average_precision(data.attacked_truths, data.attacked, resamples, data.cap),
        )
        return {
            "clean": dict(clean.scores),
            "adversarial": dict(attacked.scores),
            **{f"{name}_drop": drop(clean.scores[name], attacked.scores[name]) for name in SCORES},
            "intervals": {
                f"{name}_drop": drop_interval(clean.resampled[name], attacked.resampled[name])
                if max(data.units)
                else None
                for name in SCORES
            },
            "objects": {
                name: sum(own[place] for own in clean.objects.values())
                for place, name in enumerate(("all", "small", "medium", "large"))
            },
            "class_support": {
                data.class_names[label]: {
                    "objects": clean.objects[label][0],
                    "interval": drop_interval(clean.resampled_by_class[label], resampled) if max(data.units) else None,
                }
                for label, resampled in attacked.resampled_by_class.items()
                if label in clean.objects
            },
            "per_class": {
                data.class_names[label]: {
                    "clean": before,
                    "adversarial": attacked.per_class[label],
                    "ap50_drop": drop(before["ap50"], attacked.per_class[label]["ap50"]),
                }
                for label, before in clean.per_class.items()
                if label in attacked.per_class
            },
        }


def _add_outcomes(figures: dict[str, Any], data: RowData) -> None:
    names = data.facts.get("classes") or data.class_names
    confidence, classes = data.facts["confidence"], sum(not is_placeholder(name) for name in names)
    clean, attacked = ([each.above(confidence) for each in found] for found in (data.clean, data.attacked))
    figures["clean"] |= error_rates(clean, data.truths, classes)
    moved_truths = data.attacked_truths
    figures["adversarial"] |= error_rates(attacked, moved_truths, classes)
    if data.facts.get("confidence_given"):
        figures["clean"] |= recall_and_precision(clean, data.truths)
        figures["adversarial"] |= recall_and_precision(attacked, moved_truths)
    for name in _BLIND_DEGREES:
        figures[f"{name}_ratio"] = figures["adversarial"][name] / before if (before := figures["clean"][name]) else None
    figures["outcomes"] = fates(data.as_attacked(clean), attacked, moved_truths)

    cases = data.confident_pairs()

    def success(iou: float | None = None) -> float | None:
        aimed = [(*pair, goal and replace(goal, iou=iou or goal.iou)) for *pair, goal in cases]
        results = [fooled(data.facts["outcome"], *each) for each in aimed]  # type: ignore[arg-type]
        return percentage(results.count(True), len(results) - results.count(None))

    is_targeted, figures["fooling_ratio"] = any(goal for *_, goal in cases), success()
    figures["targeted_success_rate"] = figures["fooling_ratio"] if is_targeted else None
    figures |= {name: success(iou) if is_targeted else None for name, iou in _TARGETED_IOUS.items()}


def _no_figures() -> dict[str, Any]:
    drops = [f"{name}_drop" for name in SCORES]
    return {
        **{side: dict.fromkeys((*SCORES, *_RATES, *_BLIND_DEGREES)) for side in ("clean", "adversarial")},
        **dict.fromkeys((*drops, "fooling_ratio", "targeted_success_rate", *(f"{n}_ratio" for n in _BLIND_DEGREES))),
        **dict.fromkeys(_TARGETED_IOUS),
        "intervals": dict.fromkeys(drops),
        "objects": dict.fromkeys(("all", "small", "medium", "large")),
        "class_support": {},
        "per_class": {},
        "tracks": [],
        "outcomes": dict.fromkeys(("kept", "vanished", "mislabelled", "displaced", "invented_per_image")),
    }


def _costs(crafts: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "queries_max": max((craft["queries"] for craft in crafts), default=None),
        "queries_mean": _mean(crafts, "queries"),
        "surrogate_queries_mean": _mean(crafts, "surrogate_queries"),
        "fit_queries": max((c["fit_victim_queries"] + c["fit_surrogate_queries"] for c in crafts), default=None),
        "linf_max": max((craft["linf"] for craft in crafts), default=None),
        **{name: _mean(crafts, name) for name in _MEANS},
        "seconds_per_image": _mean(crafts, "seconds"),
    }


def _observations(crafts: list[dict[str, Any]]) -> dict[str, Any]:
    """Figures that the workers took on the clean and on the attacked images."""
    first, sides = crafts[0] if crafts else {}, {"clean": 0, "adversarial": 1}
    alarms = {
        label: {
            name: percentage(sum(craft["alarms"][label][side] for craft in crafts), len(crafts))
            for side, name in enumerate(("false_alarm_rate", "alarm_rate"))
        }
        for label in first.get("alarms", ())
    }
    if "nms" not in first:
        return {"alarms": alarms, "nms": None}
    loads = {name: [craft["nms"][side] for craft in crafts] for name, side in sides.items()}
    return {"alarms": alarms, "nms": {name: {key: _mean(own, key) for key in own[0]} for name, own in loads.items()}}


def _mean(crafts: Sequence[dict[str, Any]], name: str) -> float | None:
    values = [craft[name] for craft in crafts if craft[name] is not None]
    return statistics.fmean(values) if values else None


def _leaks(facts: dict[str, Any], crafts: list[dict[str, Any]]) -> list[str]:
    """The ways in which the attack saw more of the victim than its queries."""
    used_surrogates = any(craft["surrogate_queries"] or craft["fit_surrogate_queries"] for craft in crafts)
    leaks = {
        "a surrogate has the victim's weights": facts["victim_is_surrogate"] and used_surrogates,
        "fitted on the victim": any(craft["fit_victim_queries"] for craft in crafts),
    }
    return [leak for leak, applies in leaks.items() if applies]


def _knowledge(facts: dict[str, Any], crafts: list[dict[str, Any]]) -> str:
    if facts["victim"] != facts["source"] or (facts["defences"] and facts["protocol"]["name"] == "oblivious"):
        return "transfer"
    return "black-box" if facts["black_box"] and not _leaks(facts, crafts) else "white-box"


def _unmatched_classes(data: RowData) -> dict[str, list[str]]:
    table, names = data.facts["class_table"], data.facts["class_names"]
    if chosen := data.facts.get("classes"):
        known = {data.class_names[label] for label in table if label >= 0}
        return {"detector": [], "data": [name for name in chosen if name not in known]}
    return {
        "detector": [name for name, label in zip(names, table, strict=True) if label < 0 and not is_placeholder(name)],
        "data": [
            name for label, name in enumerate(data.class_names) if label not in table and not is_placeholder(name)
        ],
    }
