"""Builds docs/leaderboard.md and its plot from the entries in leaderboard/, after adding those of an audit's run.

python -m benchmarks.leaderboard [--add RUN_FOLDER --section NAME --command "art-od audit ..."]
"""

import argparse
import itertools
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from art_od.analyses.audit.measure import PARTS, Part
from art_od.analyses.audit.present import TITLES, part_cell, sample_note
from art_od.core.files import slug
from art_od.report.cells import Cell
from art_od.report.table import Table
from benchmarks.leaderboard_plot import write_plot

ROOT = Path(__file__).parents[1]
FORMAT = 2
Entry = dict[str, Any]

_OPENING = """# Leaderboard

These are the scorecards of [`art-od audit`](audit.md) for public detectors, with 95 % intervals in brackets.
Figures compare only within a table. A `?` is an end beyond the sizes that were tried.

The rank is by the breaking point. It is one more than the number of detectors that are shown to be sturdier, but never
better than the rank above, and `=` marks a tie. A breaking point with a warning has no rank. Detectors that were
audited together are compared by the paired interval of their ratio, and others by whether their intervals overlap.
All figures are of the [pooled AP50](reading.md#scores-and-drops).

The entries in [`leaderboard/`](../leaderboard) hold their digests, versions and commands, and
[you can add one](../CONTRIBUTING.md#adding-to-the-leaderboard).

![Each detector's clean pooled AP50 against its breaking point](leaderboard.svg)
"""


def entries_of(results: dict[str, Any], section: str, command: str) -> list[Entry]:
    """One for each scorecard of a `results.json`."""
    points = {(each["victim"], each["data_digest"]): each for each in results["breaking_points"]}
    entries = []
    for card in results["scorecards"]:
        if card["images"] is None:
            raise SystemExit(f"nothing was measured for {card['victim']}")
        against = points.get((card["victim"], card["data_digest"]), {}).get("against", ())
        paired = {points[each["victim"], card["data_digest"]]["victim_digest"]: each["sturdier"] for each in against}
        about = {"format": FORMAT, "section": section, "command": command, "environment": results["environment"]}
        # The data's folder is the contributor's own business; its digest identifies it.
        entries.append({**about, **card, "data": slug(card["data"]), "is_sturdier_than": paired})
    return entries


def is_sturdier(entry: Entry, other: Entry) -> bool:
    if other["victim_digest"] in entry["is_sturdier_than"]:
        return entry["is_sturdier_than"][other["victim_digest"]]
    if entry["breaking_point"]["warnings"] or other["breaking_point"]["warnings"]:
        return False
    (low, _), (_, high) = (each["breaking_point"]["interval"] or (None, None) for each in (entry, other))
    return low is not None and high is not None and low > high


def _height(entry: Entry) -> float:
    point = entry["breaking_point"]
    return point["figure"] or {"above": float("inf"), "below": 0}.get(point.get("off_ladder"), -1)


def _has_rank(entry: Entry) -> bool:
    """A warning means that the figure may be too high."""
    point = entry["breaking_point"]
    return bool(point["interval"]) and not point["warnings"]


def _cell(name: str, stored: dict[str, Any]) -> Cell:
    fields: dict[str, Any] = {key: stored.get(key) for key in ("figure", "interval", "off_ladder", "not_measured")}
    part = Part(**fields)
    return part_cell(name, part, is_doubted=bool(stored["warnings"]))


def table_of(entries: list[Entry]) -> Table:
    """For entries on the same images."""
    entries = sorted(entries, key=_height, reverse=True)
    ranked = [each for each in entries if _has_rank(each)]
    unranked = [each for each in entries if not _has_rank(each)]
    # A wide interval keeps others from being shown sturdier, which must not lift a detector above them.
    ranks = list(itertools.accumulate((1 + sum(is_sturdier(own, each) for own in entries) for each in ranked), max))
    rows: list[list[Cell]] = [
        [
            rank and f"{rank}{'=' * (ranks.count(rank) > 1)}",
            each["victim"],
            each["clean_pooled_ap50"],
            *(_cell(part, each[part]) for part in PARTS),
        ]
        for rank, each in itertools.zip_longest(ranks, [*ranked, *unranked])
    ]
    header = ["Rank", "Detector", "Clean AP50", *map(TITLES.__getitem__, PARTS)]
    title = f"{entries[0]['section']}, {entries[0]['images']} images"
    return Table(title, header, rows, text_columns=2, note=_note(entries))


def _note(entries: list[Entry]) -> str:
    first = entries[0]
    notes = [f"This is {first['version']} on the images with the digest {first['data_digest'][:12]}."]
    pairs = list(itertools.combinations(entries, 2))
    if pairs:
        ordered = sum(is_sturdier(one, other) or is_sturdier(other, one) for one, other in pairs)
        notes.append(f"The order is shown for {ordered} of the {len(pairs)} pairs.")
    for part in PARTS:
        counts = sorted({each[part]["images"] for each in entries} - {None})
        if counts and counts != [first["images"]]:
            notes.append(sample_note(part, counts))
    if first["labels"] == "model-labelled":
        notes.append("The references are model-labelled: each detector is scored against its own clean predictions.")
    if any(each[part]["warnings"] for each in entries for part in PARTS):
        notes.append("A figure with ‡ has a warning, which its entry gives.")
    return " ".join(notes)


def comparable(entries: list[Entry]) -> list[list[Entry]]:
    """The entries of each table, the largest first."""
    groups = defaultdict(list)
    for each in entries:
        if each["format"] != FORMAT:
            raise SystemExit(f"the entry of {each['victim']} has format {each['format']}, not {FORMAT}")
        groups[tuple(each[term] for term in ("section", "version", "data_digest", "labels", "seed"))].append(each)
    return sorted(groups.values(), key=lambda own: (-len(own) * own[0]["images"], own[0]["section"]))


def page(entries: list[Entry], findings: str) -> str:
    return "\n".join([_OPENING, findings, *(table_of(own).to_markdown() for own in comparable(entries))])


def stored(folder: Path) -> list[Entry]:
    return [json.loads(path.read_bytes()) for path in sorted(folder.glob("*.json"))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--add", type=Path, metavar="RUN_FOLDER")
    parser.add_argument("--section", default="COCO detectors")
    parser.add_argument("--command", help="The command that made the run.")
    arguments, folder = parser.parse_args(), ROOT / "leaderboard"
    if arguments.add:
        if not arguments.command:
            parser.error("--add needs --command")
        results = json.loads((arguments.add / "results.json").read_bytes())
        for entry in entries_of(results, arguments.section, arguments.command):
            name = f"{slug(entry['victim'])}-{entry['images']}-{entry['data_digest'][:6]}.json"
            (folder / name).write_text(json.dumps(entry, indent=1) + "\n", encoding="utf-8")
    entries = stored(folder)
    findings = (folder / "findings.md").read_text("utf-8")
    (ROOT / "docs" / "leaderboard.md").write_text(page(entries, findings), encoding="utf-8")
    write_plot(comparable(entries)[0], ROOT / "docs" / "leaderboard.svg")


if __name__ == "__main__":
    main()
