"""`results.json`: every row of a store, and what they say together. Figures combine only within a setting."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from art_od.evaluation.checks import warn_of_masking
from art_od.evaluation.results.breaking import breaking_points
from art_od.evaluation.results.controls import add_own_goals
from art_od.evaluation.results.corruptions import corruption_means
from art_od.evaluation.results.provenance import envelope
from art_od.evaluation.results.remedies import REMEDIES
from art_od.evaluation.results.scorecards import scorecards
from art_od.evaluation.results.store import RunStore, StoredRow
from art_od.evaluation.results.summary import Summariser
from art_od.metrics.robustness import effective_robustness, relative_robustness

Row = dict[str, Any]

CONDITIONS = (
    "data",
    "data_digest",
    "defences",
    "threat",
    "epsilon",
    "queries",
    "jpeg_quality",
    "classes",
    "max_detections",
)
"""What two detectors must share to be compared. With the scorer's identity, they are a row's setting."""
_OF_A_CASE = ("victim", "victim_digest", "source", "attack", "standard", "labels", "images", "control", "setting")


def collect(store: RunStore) -> dict[str, Any]:
    summariser, stored = Summariser(store), store.rows()
    # Scorer by scorer, so that each one's clean figures are worked out once.
    by_slot = {row.slot: summariser.summarise(row) for row in sorted(stored, key=lambda row: row.scorer)}
    rows = [{"id": row.slot, **by_slot[row.slot]} for row in stored]
    scored = [row for row in rows if row["adversarial"]["ap50"] is not None]
    attacked = [row for row in scored if not row["corruption"]]
    warn_of_masking(grouped(attacked, lambda row: [row["setting"]]))
    _compare_models(rows, scored)
    add_own_goals(store, rows)
    content: dict[str, Any] = {"protocol": _common_protocol(stored), "rows": rows, "worst_cases": worst_cases(attacked)}
    content["corruptions"] = corruption_means(store, scored)
    content["breaking_points"] = breaking_points(store, rows)
    content["remedies"] = [each for study in (store.document(REMEDIES) or {}).values() for each in study]
    content["scorecards"] = scorecards(store, content)
    return envelope("evaluation", store.document("environment"), content)


def worst_cases(scored: list[Row]) -> list[dict[str, Any]]:
    """The worst and mean result in each setting. Controls count only where there is nothing else."""
    cases = []
    for group in grouped(scored, lambda row: [row["setting"], row["standard"]]):
        rows = [row for row in group if not row["control"]] or group
        worst = min(rows, key=lambda row: row["adversarial"]["ap50"])
        controls = [row["adversarial"]["ap50"] for row in group if row["control"]]
        cases.append(
            {
                **{
                    key: worst[key]
                    for key in (*_OF_A_CASE, *CONDITIONS, "constraint", "rms", "patch_share", "view_ranges")
                },
                "row": worst["id"],
                "attacks": len(rows),
                "clean_ap50": worst["clean"]["ap50"],
                "worst_ap50": worst["adversarial"]["ap50"],
                "mean_ap50": statistics.fmean(row["adversarial"]["ap50"] for row in rows),
                "control_ap50": min(controls, default=None),
                "ap50_drop": worst["ap50_drop"],
            }
        )
    return cases


def _common_protocol(rows: list[StoredRow]) -> dict[str, Any]:
    """A term in which the rows differ is `None`."""
    terms = [row.facts["protocol"] for row in rows]
    names = dict.fromkeys(name for own in terms for name in own)
    return {name: terms[0].get(name) if len({own.get(name) for own in terms}) == 1 else None for name in names}


def _compare_models(rows: list[Row], scored: list[Row]) -> None:
    """Set each model against the others that faced the same images, or the same attack made on themselves."""

    def comparison(row: Row) -> list[Any]:
        shared_images = row["image_set"] if row["image_set"] in transferred else None
        is_oblivious = row["protocol"] == "oblivious"
        return [
            shared_images,
            is_oblivious,
            *(row[key] for key in ("attack", "attack_version", "surrogates", *CONDITIONS)),
        ]

    transferred = {row["image_set"] for row in scored if row["source"] != row["victim"]}
    for row in rows:
        row.update(effective_robustness=None, relative_robustness={})
    for group in grouped(scored, comparison):
        clean, attacked = ([row[side]["ap50"] for row in group] for side in ("clean", "adversarial"))
        for row, score, effective in zip(group, attacked, effective_robustness(clean, attacked), strict=True):
            row["effective_robustness"] = effective
            row["relative_robustness"] = {
                other["victim"]: relative_robustness(score, other["adversarial"]["ap50"])
                for other in group
                if other is not row
            }


def grouped(rows: Iterable[Row], key: Callable[[Row], list[Any]]) -> list[list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[repr(key(row))].append(row)
    return list(groups.values())
