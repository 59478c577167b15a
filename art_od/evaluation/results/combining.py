"""`results.json`: every row of a store, and what they say together."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from art_od.evaluation.results.store import RunStore
from art_od.evaluation.results.summary import Summariser
from art_od.metrics.robustness import effective_robustness, relative_robustness

FORMAT = 1
Row = dict[str, Any]

_SETTING = (
    "data",
    "images",
    "defences",
    "queries",
    "epsilon",
    "jpeg_quality",
    "constraint",
    "patch_share",
    "view_ranges",
)


def collect(store: RunStore) -> dict[str, Any]:
    summariser, stored = Summariser(store), store.rows()
    # Scorer by scorer, so that each one's clean figures are worked out once.
    by_slot = {row.slot: summariser.summarise(row) for row in sorted(stored, key=lambda row: row.scorer)}
    rows = [{"id": row.slot, **by_slot[row.slot]} for row in stored]
    scored = [row for row in rows if row["adversarial"]["ap50"] is not None]
    _warn_of_masking(scored)
    _compare_models(rows, scored)
    return {
        "format": FORMAT,
        "protocol": store.document("protocol"),
        "environment": store.document("environment"),
        "rows": rows,
        "worst_cases": worst_cases(scored),
    }


def worst_cases(scored: list[Row]) -> list[dict[str, Any]]:
    """Each victim's worst and mean result over the attacks that share a budget and a constraint."""
    cases = []
    for rows in grouped(scored, lambda row: [row[key] for key in ("victim", "standard", *_SETTING)]):
        worst = min(rows, key=lambda row: row["adversarial"]["ap50"])
        cases.append(
            {
                **{key: worst[key] for key in ("victim", "source", "attack", "standard", "labels", *_SETTING)},
                "row": worst["id"],
                "attacks": len(rows),
                "clean_ap50": worst["clean"]["ap50"],
                "worst_ap50": worst["adversarial"]["ap50"],
                "mean_ap50": statistics.fmean(row["adversarial"]["ap50"] for row in rows),
                "ap50_drop": worst["ap50_drop"],
            }
        )
    return cases


def _warn_of_masking(scored: list[Row]) -> None:
    """Gradients that lose to no gradients are suspect. Only each victim's best white-box attack is held to that."""
    for rows in grouped(scored, lambda row: [row[key] for key in ("victim", *_SETTING)]):
        white = [row for row in rows if row["knowledge"] == "white-box"]
        blind = [row for row in rows if row["knowledge"] != "white-box"]
        if white and blind:
            best, rival = (min(group, key=lambda row: row["adversarial"]["ap50"]) for group in (white, blind))
            if rival["adversarial"]["ap50"] < best["adversarial"]["ap50"]:
                best["warnings"].append(
                    f"gradients may be masked: {rival['attack']} ({rival['knowledge']}) beats every white-box attack"
                )


def _compare_models(rows: list[Row], scored: list[Row]) -> None:
    """Set each model against the others that faced the same images, or the same attack made on themselves."""

    def comparison(row: Row) -> list[Any]:
        shared_images = row["source"] if row["source"] in sources_of_transfer else None
        return [shared_images, *(row[key] for key in ("attack", "surrogates", *_SETTING))]

    sources_of_transfer = {row["source"] for row in scored if row["source"] != row["victim"]}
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
