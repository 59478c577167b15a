"""Rows that the first release stored lack a threat and provenance. Opening their store adds what can be known."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Any

from art_od.evaluation.results.store import RunStore, StoredRow
from art_od.threats.base import Threat
from art_od.threats.linf import LInfThreat
from art_od.threats.patch import PatchThreat
from art_od.threats.rendering import RenderingThreat

_EARLIER = "earlier rows"


def upgrade(store: RunStore) -> None:
    if not (rows := [row for row in store.rows() if "threat" not in row.facts]):
        return
    with store.transaction():
        # Kept, since a later row may take the slot, and only these tell under which keys the results lie.
        store.put_document(_EARLIER, [asdict(row) for row in (*earlier_rows(store), *rows)])
        for row in rows:
            facts = row.facts
            added = {
                "threat": _threat(facts).key,
                "control": facts["attack"].partition(",")[0].lower() == "noise",
                "outputs_vary": False,
                "trained_on": 0,
                "created": None,
                "device": (store.document("environment") or {}).get("device"),
            }
            store.put_row(replace(row, facts=facts | added))


def earlier_rows(store: RunStore) -> list[StoredRow]:
    return [StoredRow(**row) for row in store.document(_EARLIER) or ()]


def _threat(facts: dict[str, Any]) -> Threat:
    if "view_ranges" in facts:
        return RenderingThreat(facts["view_ranges"])
    if (share := facts["changed_share"]) is not None:
        return PatchThreat(share if 0 <= share <= 1 else 1)
    return LInfThreat(facts["protocol"]["epsilon"])
