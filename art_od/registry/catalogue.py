"""Describing what is registered."""

import inspect
from dataclasses import asdict
from typing import Any

from art_od.attacks.taxonomy import AttackInfo, info_of
from art_od.core.errors import UsageError
from art_od.registry.manager import entries, find


def describe(kind: str) -> list[dict[str, Any]]:
    """Each entry's name, distribution, needs and summary, and whether it can be loaded."""
    described = []
    for entry in entries(kind):
        facts = {"name": entry.name, "kind": kind, "distribution": entry.distribution, "needs": [], "summary": ""}
        try:
            factory = find(kind, entry.name).load()
        except UsageError as error:
            described.append({**facts, "available": False, "error": str(error)})
            continue
        facts["summary"] = (inspect.getdoc(factory) or "").partition("\n")[0].rstrip(".")
        if kind == "attacks":
            info = info_of(factory)
            facts |= {**asdict(info), "needs": _needs(info), "summary": info.summary or facts["summary"]}
        described.append({**facts, "available": True, "error": None})
    return described


def _needs(info: AttackInfo) -> list[str]:
    return [*info.needs, *(f"surrogate {need}" for need in info.surrogate_needs), *["training data"] * info.trains]
