"""From format 1 to format 2: rows get all their fields, documents a kind, and stored figures are dropped.

Format 1 has two forms. In the first, rows lack a threat and provenance. Both hold an endpoint's whole address.
"""

import json
import re
import shlex
import sqlite3
from collections.abc import Iterator
from typing import Any

from art_od.core.addresses import public_spec

Json = dict[str, Any]

_ADDRESS = re.compile("https?://", re.IGNORECASE)
_TABLES = (
    "DROP TABLE documents",
    "DROP TABLE rows",
    "CREATE TABLE documents (kind TEXT, name TEXT, body TEXT NOT NULL, PRIMARY KEY (kind, name))",
    "CREATE TABLE rows (id TEXT PRIMARY KEY, attack_key TEXT NOT NULL, scorer_key TEXT NOT NULL, facts TEXT NOT NULL)",
    "CREATE TABLE observations (probe_key TEXT, image TEXT, body BLOB NOT NULL, PRIMARY KEY (probe_key, image))",
    "CREATE TABLE cache (key TEXT PRIMARY KEY, body BLOB NOT NULL)",
    "ALTER TABLE crafts RENAME TO attacked",
    "ALTER TABLE attacked RENAME COLUMN craft TO attack_key",
    "ALTER TABLE scores RENAME COLUMN craft TO attack_key",
    "ALTER TABLE scores RENAME COLUMN scorer TO scorer_key",
    "ALTER TABLE exhibits RENAME TO gallery",
    "ALTER TABLE gallery RENAME COLUMN craft TO attack_key",
)
_UNCHANGED = (
    *("victim", "source", "attack", "surrogates", "defences", "data", "seed", "precision", "folder"),
    *("attack_version", "black_box", "outcome", "aims_at_annotations", "victim_is_surrogate"),
    *("class_names", "class_table", "source_class_names", "confidence", "is_random"),
)
_DEFAULTS: Json = {
    "classes": None,
    "created": None,
    "confidence_given": False,
    "outputs_vary": False,
    "trained_on": 0,
    "generic_loss_of": [],
    "loading_notes": [],
    "has_own_threshold": False,
}


def migrate(database: sqlite3.Connection) -> None:
    documents = {key: json.loads(body) for key, body in database.execute("SELECT * FROM documents ORDER BY rowid")}
    rows = [_row(columns, documents) for columns in database.execute("SELECT * FROM rows ORDER BY rowid")]
    database.execute("PRAGMA secure_delete = ON")
    for statement in _TABLES:
        database.execute(statement)
    for row in rows:
        columns = (row["id"], row["attack_key"], row["scorer_key"], json.dumps(_public_row(row)))
        database.execute("INSERT INTO rows VALUES (?, ?, ?, ?)", columns)
    for kind, name, body in _documents(documents, rows):
        database.execute("INSERT INTO documents VALUES (?, ?, ?)", (kind, name, json.dumps(_public(body))))
    for place, text in database.execute("SELECT rowid, facts FROM attacked WHERE instr(facts, '\"view\"')").fetchall():
        facts = json.loads(text)
        if "view" in facts:
            facts["evidence"] = {"view": facts.pop("view")}
            database.execute("UPDATE attacked SET facts = ? WHERE rowid = ?", (json.dumps(facts), place))


def _row(columns: tuple[Any, ...], documents: Json) -> Json:
    row_id, attack_key, scorer_key, image_set_key, text, error = columns
    facts = json.loads(text)
    return {
        "id": row_id,
        "attack_key": attack_key,
        "scorer_key": scorer_key,
        "image_set_key": image_set_key.removeprefix("selection:"),
        "error": error,
        **{name: facts[name] for name in _UNCHANGED},
        **{name: facts.get(name, default) for name, default in _DEFAULTS.items()},
        "terms": facts["protocol"],
        "threat_key": facts.get("threat") or _threat_key(facts),
        "control": facts.get("control", facts["attack"].partition(",")[0].lower() == "noise"),
        "device": facts.get("device", documents.get("environment", {}).get("device")),
        "is_fitted_elsewhere": any(each.startswith("fitted elsewhere") for each in facts["departures"]),
        "made_with": facts.get("observed_on"),
        "loading_doubts": facts.get("doubts", []),
        "origin": _origin(documents.get(f"about:{row_id}")),
    }


def _public_row(row: Json) -> Json:
    origin = row["origin"] or {}
    if origin.get("command"):
        command = shlex.join(map(public_spec, shlex.split(origin["command"])))
        row = row | {"origin": origin | {"command": command}}
    if public_spec(row["source"]) != row["source"]:  # The name of its folder ends as the address does.
        row = row | {"folder": "images"}
    return _public(row)


def _public(value: Any, name: str = "") -> Any:
    """A JSON value without what an endpoint's address, or a reply that an error quotes, may keep secret."""
    if isinstance(value, dict):
        return {public_spec(key): _public(each, key) for key, each in value.items()}
    if isinstance(value, list):
        return [_public(each) for each in value]
    if not isinstance(value, str) or name == "command":
        return value
    if name in ("error", "why_not") and _ADDRESS.search(value):
        return "a request failed; the message is not kept, since it could repeat a secret"
    return public_spec(value)


def _threat_key(facts: Json) -> Json:
    if "view_ranges" in facts:
        return {"kind": "rendering", "ranges": facts["view_ranges"]}
    share = facts["changed_share"]
    if share is not None:
        return {"kind": "patch", "share": share if 0 <= share <= 1 else 1}
    return {"kind": "linf", "levels": facts["protocol"]["epsilon"]}


def _origin(about: Json | None) -> Json | None:
    if about is None:
        return None
    return {
        "command": about["command"],
        "spec": about["spec"],
        "attack_summary": about["attack"],
        "citation": about["citation"],
        "is_after": about["after"],
        "annotation_path": about["annotations"],
        "whole_size": about["whole"],
    }


def _documents(documents: Json, rows: list[Json]) -> Iterator[tuple[str, str, Any]]:
    """The kind, name and body of each that is not a stored figure or part of an attack's old key."""
    for key, body in documents.items():
        kind, _, name = key.partition(":")
        if kind in ("environment", "detector"):
            yield kind, name, body
        elif kind == "selection":
            keys = body.pop("images")
            yield "image set", name, {"keys": keys, "frames": [None] * len(keys), **body}
    for name, row_ids in documents.get("searches", {}).items():
        yield "search", name, row_ids
    for name, audit in documents.get("audits", {}).items():
        yield "audit", name, audit
    for title, study in documents.get("studies", {}).items():
        yield "study", title, study
    searches = list(documents.get("searches", {}).values())
    for title, findings in documents.get("remedies", {}).items():
        yield "remedies", title, [_remedy_test(finding, rows, searches) for finding in findings]


def _remedy_test(finding: Json, rows: list[Json], searches: list[list[str]]) -> Json:
    """Format 1 held a remedy's figures. Format 2 names the rows that they come from."""
    test = {name: finding.get(name) for name in ("victim", "remedy", "error", "attack", "time_ratio")}
    if finding["error"]:
        return test
    victim = finding["victim"]
    hardened = f"{victim} + {finding['remedy']}"
    is_defence = any(row["victim"] == victim and row["defences"] == [finding["remedy"]] for row in rows)
    remedied = victim if is_defence else hardened
    defences = [finding["remedy"]] if is_defence else []
    # Where a folder holds several sets of images, the remedy's latest row tells which was studied.
    data = [row["data"] for row in rows if (row["victim"], row["defences"]) == (remedied, defences)][-1]
    rows = [row for row in rows if (row["attack"], row["data"], row["classes"]) == (finding["attack"], data, None)]
    if "breaking_point" in finding:
        for side, subject in (("plain_search", (victim, [])), ("search", (remedied, defences))):
            own = {row["id"] for row in rows if (row["victim"], row["defences"]) == subject}
            test[side] = next((search for search in searches if search[0] in own), [])
        if "checked" not in finding:
            return test
        rms = float(finding["checked"]["threat"].removeprefix("RMS "))
        rows = [row for row in rows if row["terms"].get("rms") == rms]

    def find(scorer: str, source: str, behind: list[str], protocol: str) -> list[str]:
        wanted = (scorer, source, behind, protocol)
        found = [row for row in rows if (row["victim"], row["source"], row["defences"], row["terms"]["name"]) == wanted]
        return [row["id"] for row in found[-1:]]

    test["plain"] = find(victim, victim, [], "survey-v1")
    test["aware"] = find(remedied, remedied, defences, "survey-v1")
    test["unaware"] = find(remedied, victim, defences, "oblivious" if is_defence else "survey-v1")
    if "checked" in finding:
        frozen = f"{hardened}, router frozen"
        test["plain_adaptive"] = find(victim, victim, [], "adaptive")
        test["adaptive"] = find(remedied, remedied, defences, "adaptive") + find(frozen, frozen, [], "adaptive")
    return test
