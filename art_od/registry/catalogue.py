"""Describing what is registered."""

import inspect
from dataclasses import asdict
from typing import Any

from art_od.attacks.bases.taxonomy import AttackInfo, Taxonomy, info_of
from art_od.core.errors import UsageError, unknown_name
from art_od.core.plugins.manager import entries, find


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


def matching(attacks: list[dict[str, Any]], conditions: list[str]) -> list[dict[str, Any]]:
    """The described attacks whose taxonomy meets every `axis=value`."""
    kept = known = [each for each in attacks if each["available"]]
    for axis, _, value in (condition.lower().partition("=") for condition in conditions):
        axis = {"component": "components", "constraint": "constraints"}.get(axis.strip(), axis.strip())
        if axis not in vars(Taxonomy()):
            raise unknown_name("taxonomy axis", axis, vars(Taxonomy()))
        values = {each["name"]: _values(each["taxonomy"][axis]) for each in known}
        if (value := value.strip()) not in set().union(*values.values()):
            raise unknown_name(axis, value, set().union(*values.values()))
        kept = [each for each in kept if value in values[each["name"]]]
    return kept


def _values(entry: Any) -> set[str]:
    if isinstance(entry, bool):
        return {"true", "yes"} if entry else {"false", "no"}
    return {each.lower() for each in ([entry] if isinstance(entry, str) else entry or ["none"])}


def _needs(info: AttackInfo) -> list[str]:
    theirs = () if info.brings_surrogates else info.surrogate_needs
    return [*info.needs, *(f"surrogate {need}" for need in theirs), *["training data"] * info.trains]
