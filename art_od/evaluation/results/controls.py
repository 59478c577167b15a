"""Whether an attack does more towards its own goal than chance does."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from art_od.core.identity import digest
from art_od.evaluation.results.row_data import RowData
from art_od.evaluation.results.store import RunStore, StoredRow
from art_od.metrics.bootstrap import draw_resamples
from art_od.metrics.outcomes import harm


def add_own_goals(store: RunStore, rows: Sequence[dict[str, Any]]) -> None:
    """Give each of the `rows` of `results.json` its `own_goal`, where the run has a control to set it against."""
    stored, controls = store.rows_by_slot(), defaultdict(list)
    for row in rows:
        if row["control"] and row["status"] == "ok":
            controls[_conditions(stored[row["id"]])].append(stored[row["id"]])
    for row in rows:
        own, row["own_goal"] = stored[row["id"]], None
        if (
            row["status"] == "ok"
            and not (row["control"] or row["corruption"])
            and (rivals := controls[_conditions(own)])
        ):
            key = (
                f"own-goal:{digest([(each.craft, each.scorer, each.selection, each.facts) for each in (own, *rivals)])}"
            )
            if store.document(key) is None:
                with store.transaction():
                    store.put_document(key, _against(RowData(store, own), [RowData(store, each) for each in rivals]))
            row["own_goal"] = store.document(key)


def _conditions(row: StoredRow) -> str:
    """An attack with a budget or threat of its own is set against the controls of the protocol that was asked for."""
    terms = row.facts["protocol"]
    bound = [10 if terms["name"] == "paper" else terms["epsilon"], terms.get("rms"), terms.get("l2")]
    names = [row.facts.get(name) for name in ("source", "class_table", "confidence")]
    return digest(row.scorer, row.selection, names, bound, terms["jpeg_quality"])


def _against(data: RowData, controls: list[RowData]) -> dict[str, Any]:
    """Means for an image, and the 95 % interval of the lead over the stronger control, paired image by image."""
    pairs = data.confident_pairs()

    def harms(of: RowData) -> list[tuple[str, int]]:
        both = zip(pairs if of is data else of.confident_pairs(), pairs, strict=True)
        return [harm(data.facts["outcome"], before, after, goal) for (before, after, _), (*_, goal) in both]

    measures, own = zip(*harms(data), strict=True)
    by_control = {each.facts["attack"]: np.array([count for _, count in harms(each)]) for each in controls}
    name, chance = max(by_control.items(), key=lambda each: each[1].sum())
    resamples = draw_resamples(data.units, data.facts["seed"])
    low, high = np.percentile(resamples @ (own - chance) / resamples.sum(1), [2.5, 97.5]).tolist()
    return {
        "measure": "targets met" if "targets met" in measures else measures[0],
        "attack": float(np.mean(own)),
        "control": name,
        "chance": float(chance.mean()),
        "interval": [low, high] if max(data.units) else None,
        "beats_control": low > 0 if max(data.units) else None,
    }
