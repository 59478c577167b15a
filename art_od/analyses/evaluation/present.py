"""Rows and worst cases as users get them, in `results.json` and in a `Result`. docs/results.md explains each key."""

import statistics
from dataclasses import asdict
from typing import Any, cast

from typing_extensions import NotRequired, TypedDict

from art_od.analyses.evaluation.combining import WorstCase
from art_od.analyses.evaluation.controls import OwnGoal
from art_od.analyses.evaluation.measure import PooledScores, ScoredRow, Scores
from art_od.analyses.evaluation.tracks import Track
from art_od.metrics.estimate import Figure, estimate, interval_of, value_of
from art_od.metrics.robustness import drop
from art_od.results.row import Knowledge, Labels, Row, Status


class ScoresJson(TypedDict):
    pooled_ap50: float | None
    ap50: float | None
    ap: float | None
    ap_small: float | None
    ap_medium: float | None
    ap_large: float | None
    false_negative_rate: float | None
    false_positive_rate: float | None
    false_positives_per_image: float | None
    image_blind_degree: float | None
    instance_blind_degree: float | None
    recall: NotRequired[float | None]
    precision: NotRequired[float | None]


class OutcomesJson(TypedDict):
    kept: float | None
    vanished: float | None
    mislabelled: float | None
    displaced: float | None
    invented_per_image: float | None


class OwnGoalJson(TypedDict):
    measure: str
    attack: float
    control: str
    chance: float
    interval: list[float | None] | None
    beats_control: bool | None


class SubjectJson(TypedDict):
    """What a figure is about."""

    victim: str
    victim_digest: str | None
    victim_sha256: str | None
    data: str
    data_digest: str
    defences: list[str]
    classes: list[str] | None
    images: int
    labels: Labels


class ThreatJson(TypedDict):
    """What was allowed to the attack of a row or a worst case."""

    source: str
    attack: str
    control: bool
    standard: bool
    setting: str
    constraint: str
    threat: str
    queries: int
    epsilon: int | None
    rms: float | None
    patch_share: float | None
    view_ranges: dict[str, float] | None
    jpeg_quality: int | None
    max_detections: int


class RowJson(SubjectJson, ThreatJson):
    id: str
    status: Status
    error: str | None
    reasons: list[str]
    warnings: list[str]
    notes: list[str]

    surrogates: list[str]
    attack_version: str
    protocol: str
    l2_radius: float | None
    corruption: str | None
    severity: int | None
    seed: int
    precision: str
    knowledge: Knowledge
    reference: str
    loss: str | None
    tile: int | None
    confidence: float
    confidence_given: bool
    scorer: str
    image_set: str
    created: str | None
    device: str | None

    clean: ScoresJson
    adversarial: ScoresJson
    pooled_ap50_drop: float | None
    ap50_drop: float | None
    ap_drop: float | None
    ap_small_drop: float | None
    ap_medium_drop: float | None
    ap_large_drop: float | None
    intervals: dict[str, list[float | None] | None]
    resampled: dict[str, str | int]
    objects: dict[str, int | None]
    per_class: dict[str, dict[str, Any]]
    class_support: dict[str, dict[str, Any]]
    tracks: list[dict[str, Any]]
    outcomes: OutcomesJson
    image_blind_degree_ratio: float | None
    instance_blind_degree_ratio: float | None
    fooling_ratio: float | None
    targeted_success_rate: float | None
    targeted_success_iou30: float | None
    targeted_success_iou90: float | None
    own_goal: OwnGoalJson | None
    effective_robustness: float | None
    relative_robustness: dict[str, float]
    lowest_score: float | None
    alarms: dict[str, dict[str, float | None]]
    nms: dict[str, dict[str, float]] | None

    queries_max: int | None
    queries_mean: float | None
    surrogate_queries_mean: float | None
    fit_queries: int | None
    seconds_per_image: float | None
    linf_max: int | None
    l0: float | None
    l1: float | None
    l2: float | None
    changed_share: float | None
    psnr: float | None
    ssim: float | None

    unmatched_classes: dict[str, list[str]]
    skipped_images: list[str]
    data_notes: list[str]
    images_dir: str | None


class WorstCaseJson(SubjectJson, ThreatJson):
    row: str
    attacks: int
    clean_pooled_ap50: float | None
    worst_pooled_ap50: float | None
    pooled_ap50_drop: float | None
    interval: list[float | None] | None
    clean_ap50: float | None
    worst_ap50: float | None
    mean_ap50: float
    control_ap50: float | None
    ap50_drop: float | None


def subject_json(row: Row) -> SubjectJson:
    return {
        "victim": row.victim,
        "victim_digest": row.victim_digest,
        "victim_sha256": row.victim_sha256,
        "data": row.data,
        "data_digest": row.images.digest,
        "defences": row.defences,
        "classes": row.classes,
        "images": len(row.images),
        "labels": row.labels,
    }


def row_json(row: ScoredRow) -> RowJson:
    content = {
        "id": row.id,
        **subject_json(row),
        **_threat_json(row),
        "status": row.status,
        "error": row.error,
        "reasons": list(map(str, row.departures)),
        "warnings": list(map(str, row.doubts)),
        "notes": list(map(str, row.notes)),
        "surrogates": row.surrogates,
        "attack_version": row.attack_version,
        "protocol": row.protocol.name,
        "l2_radius": row.limits.l2_radius,
        "corruption": row.limits.corruption,
        "severity": row.limits.severity,
        "seed": row.seed,
        "precision": row.precision_used,
        "knowledge": row.knowledge,
        "reference": "annotations" if row.aims_at_annotations else "predictions",
        "loss": "generic" if row.generic_loss_of else None,
        "tile": row.summary.tile,
        "confidence": row.confidence,
        "confidence_given": row.confidence_given,
        "scorer": row.scorer,
        "image_set": row.attack_key,
        "created": row.created,
        "device": row.devices,
        **_figures_json(row),
        "resampled": {"unit": row.images.unit_name, "count": row.images.unit_count},
        "own_goal": row.own_goal and _own_goal_json(row.own_goal),
        "effective_robustness": row.effective_robustness,
        "relative_robustness": row.relative_robustness,
        "alarms": {label: asdict(rates) for label, rates in row.summary.alarms.items()},
        "nms": row.summary.nms and asdict(row.summary.nms),
        **asdict(row.summary.costs),
        "unmatched_classes": {"detector": row.unscored_classes, "data": row.unknown_classes},
        "skipped_images": row.images.skipped,
        "data_notes": row.images.notes,
        "images_dir": row.folder if _has_images(row) else None,
    }
    return cast(RowJson, content)


def worst_case_json(case: WorstCase) -> WorstCaseJson:
    """Its `row` is the worst by pooled AP50. The means over classes are the worst of any row, as in the survey."""
    row = case.row
    class_means = [each.figures.adversarial.ap50 or 0.0 for each in case.rows]
    return {
        **subject_json(row),
        **_threat_json(row),
        "row": row.id,
        "attacks": len(case.rows),
        "clean_pooled_ap50": row.clean_score,
        "worst_pooled_ap50": row.score,
        "pooled_ap50_drop": row.drop,
        "interval": row.drop_interval,
        "clean_ap50": row.figures.clean.ap50,
        "worst_ap50": min(class_means),
        "mean_ap50": statistics.fmean(class_means),
        "control_ap50": min((each.figures.adversarial.ap50 or 0.0 for each in case.controls), default=None),
        "ap50_drop": drop(row.figures.clean.ap50, min(class_means)),
    }


def _threat_json(row: Row) -> ThreatJson:
    return {
        "source": row.source,
        "attack": row.attack,
        "control": row.control,
        "standard": row.is_standard,
        "setting": row.setting,
        "constraint": row.threat.kind,
        "threat": row.threat.label,
        "queries": row.limits.queries,
        "epsilon": row.limits.epsilon,
        "rms": row.limits.rms,
        "patch_share": row.limits.patch_share,
        "view_ranges": row.limits.view_ranges,
        "jpeg_quality": row.limits.jpeg_quality,
        "max_detections": row.protocol.max_detections,
    }


def _figures_json(row: ScoredRow) -> dict[str, object]:
    figures = row.figures
    clean = figures.clean
    attacked = figures.adversarial
    return {
        "clean": _scores_json(row, clean, figures.clean_pooled),
        "adversarial": _scores_json(row, attacked, figures.adversarial_pooled),
        "pooled_ap50_drop": row.drop,
        **{f"{name}_drop": each for name, each in figures.drops.items()},
        "intervals": _intervals_json(row),
        "objects": asdict(figures.objects),
        "per_class": {
            each.name: {
                "clean": asdict(each.clean),
                "adversarial": asdict(each.adversarial),
                "ap50_drop": each.ap50_drop,
            }
            for each in figures.classes
        },
        "class_support": {each.name: {"objects": each.objects} for each in figures.classes},
        "tracks": [_track_json(track) for track in figures.tracks],
        "outcomes": asdict(figures.fates),
        "image_blind_degree_ratio": _ratio(attacked.image_blind_degree, clean.image_blind_degree),
        "instance_blind_degree_ratio": _ratio(attacked.instance_blind_degree, clean.instance_blind_degree),
        "fooling_ratio": figures.fooling_ratio,
        "targeted_success_rate": figures.targeted_success_rate,
        "targeted_success_iou30": figures.targeted_success_iou30,
        "targeted_success_iou90": figures.targeted_success_iou90,
        "lowest_score": figures.lowest_score,
    }


def _scores_json(row: Row, scores: Scores, pooled: PooledScores | None) -> dict[str, float | None]:
    return {**{name: value_of(figure) for name, figure in _by_key(row, pooled).items()}, **asdict(scores)}


def _intervals_json(row: ScoredRow) -> dict[str, list[float | None] | None]:
    figures = {"fooling_ratio": row.figures.fooling}
    for side, pooled in (("clean", row.figures.clean_pooled), ("adversarial", row.figures.adversarial_pooled)):
        figures |= {f"{side}_{name}": figure for name, figure in _by_key(row, pooled).items()}
    intervals = {name: interval_of(estimate(figure)) if figure else None for name, figure in figures.items()}
    return {"pooled_ap50_drop": row.drop_interval, **intervals}


def _by_key(row: Row, pooled: PooledScores | None) -> dict[str, Figure | None]:
    """Recall and precision mean little at a threshold that the user has not chosen, so they are then left out."""
    if pooled is None:
        return {"pooled_ap50": None}
    if not row.confidence_given:
        return {"pooled_ap50": pooled.ap50}
    return {
        "pooled_ap50": pooled.ap50,
        "recall": pooled.recall,
        "precision": pooled.precision,
        "false_positives_per_image": pooled.false_alarms,
    }


def _own_goal_json(goal: OwnGoal) -> OwnGoalJson:
    return {
        "measure": goal.measure,
        "attack": goal.attack,
        "control": goal.control,
        "chance": goal.chance,
        "interval": interval_of(goal.lead),
        "beats_control": goal.beats_control,
    }


def _track_json(track: Track) -> dict[str, object]:
    return {
        "clip": track.clip,
        "track": track.name,
        "class": track.class_name,
        "frames": track.frames,
        "clean": asdict(track.clean),
        "adversarial": asdict(track.adversarial),
    }


def _ratio(attacked: float | None, clean: float | None) -> float | None:
    return attacked / clean if clean and attacked is not None else None


def _has_images(row: Row) -> bool:
    # A corruption's images are deleted once every detector has scored them.
    is_cleared = row.made_with is not None and not (row.store.folder / row.folder).is_dir()
    return row.summary.has_pngs and not is_cleared
