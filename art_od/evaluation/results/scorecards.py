"""An audit's scorecards, from the rows, breaking points and corruption means of its run."""

from typing import Any

from art_od.evaluation.results.breaking import rungs_of
from art_od.evaluation.results.store import RunStore

VERSION = "audit-v1"
AUDITS = "audits"
"""The key of the store's document with each audited subject's `parts`: the slots of its `rows`, or `why_not`."""
PARTS = ("standard", "breaking_point", "black_box", "patch", "corruptions")
_NAMES = ("victim_digest", "data", "data_digest", "defences", "classes", "images", "labels", "seed")


def scorecards(store: RunStore, results: dict[str, Any]) -> list[dict[str, Any]]:
    """`results` is the rest of `results.json`. Each part has a `figure` and its `interval`, or `not_measured`."""
    by_id, cards = {row["id"]: row for row in results["rows"]}, []
    for audit in (store.document(AUDITS) or {}).values():
        rows = [by_id[slot] for part in audit["parts"].values() for slot in part.get("rows", ())]
        first = next((row for row in rows if row["status"] == "ok"), None)
        card = {
            "victim": audit["victim"],
            "version": audit["version"],
            **{name: first and first[name] for name in _NAMES},
        }
        card["clean_ap50"] = first and first["clean"]["ap50"]
        for name in PARTS:
            part = audit["parts"].get(name, {"why_not": "the audit has not got this far; run the same command again"})
            own = [by_id[slot] for slot in part.get("rows", ())]
            why_not = part.get("why_not") or _why_not(own, first)
            figure = {} if why_not else _figure(name, own, results)
            if not figure:
                why_not = why_not or "it finds nothing in the clean images"
            card[name] = {"figure": None, "interval": None, **figure, "not_measured": why_not}
            card[name]["warnings"] = list(dict.fromkeys(each for row in own for each in row["warnings"]))
        cards.append(card)
    return cards


def _why_not(rows: list[dict[str, Any]], first: dict[str, Any] | None) -> str | None:
    for row in rows:
        if row["status"] != "ok" or first is None:
            return row["error"] or "it is incomplete; run the same command again"
        if any(row[name] != first[name] for name in ("scorer", "data_digest", "seed")):
            return "its rows have since been made for another detector or other images; run the audit again"
    return None


def _figure(name: str, rows: list[dict[str, Any]], results: dict[str, Any]) -> dict[str, Any]:
    slot = rows[0]["id"]
    if name == "breaking_point":
        points = [each for each in results["breaking_points"] if slot in rungs_of([each])]
        point = next((each for each in points if each["rms"] or each["off_ladder"]), None)
        return {"figure": point["rms"], **{key: point[key] for key in ("interval", "off_ladder")}} if point else {}
    if name == "corruptions":
        means = next(
            (each for each in results["corruptions"] if slot in each["rows"] and each["rpc"] is not None), None
        )
        return {"figure": means["rpc"], "interval": means["intervals"]["rpc"], "mpc": means["mpc"]} if means else {}
    (row,) = rows
    if row["ap50_drop"] is None:
        return {}
    attack = {"attack_version": row["attack_version"], "surrogates": row["surrogates"]}
    return {"figure": row["ap50_drop"], "interval": row["intervals"]["ap50_drop"], **attack}
