"""Fooling rates, by the model that the patches were made on and by group, as in APRICOT's Tables 1 and 2."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from art_od.datasets.formats.apricot import ANGLES
from art_od.evaluation.execution.patch_trials import CONTROL, Showing
from art_od.metrics.fooling import CONFIDENCE, SIZES, armory_patch_ap, fooling_intervals, fooling_rates
from art_od.patches.patch import SHAPES
from art_od.report.cells import Cell, number, with_interval
from art_od.report.table import Table
from art_od.report.tables import short_names

ALL = "all"
_GROUPS = (*SIZES, *SHAPES, *ANGLES, "flat", "warped")
_KINDS = ("targeted", "untargeted")
_RATES = (
    f"A patch fools the detector if something is reported on it with a score above {CONFIDENCE}. Targeted counts only "
    "the class that it aims at. In brackets are 95 % intervals."
)


def fooling_rows(showings: Sequence[Showing]) -> list[dict[str, Any]]:
    """For each test, victim and model of the patches: all of them, each group of them, and each single patch."""
    groups: dict[tuple[Any, ...], list[Showing]] = defaultdict(list)
    for each in showings:
        patch, where = each.patch, (each.test, each.victim, each.patch.model)
        warping = {True: "warped", False: "flat", None: None}[patch.warped]
        for group in filter(None, (ALL, each.size, patch.shape, patch.angle, warping)):
            groups[(*where, group, None)].append(each)
        if patch.name != CONTROL:
            groups[(*where, ALL, patch.name)].append(each)
            groups[each.test, each.victim, ALL, ALL, None].append(each)
    return [
        {
            **dict(zip(("test", "victim", "patch_model", "group", "patch"), key, strict=True)),
            "count": len(own),
            **dict(zip(_KINDS, fooling_rates(sightings), strict=True)),
            "intervals": dict(zip(_KINDS, fooling_intervals(sightings, [each.image for each in own]), strict=True)),
            "armory_ap": armory_patch_ap(sightings),
        }
        for key, own in groups.items()
        if (sightings := [each.sighting for each in own])
    ]


def fooling_tables(rows: list[dict[str, Any]]) -> list[Table]:
    names = short_names({row[key] for row in rows for key in ("victim", "patch_model")})
    several = len({row["patch_model"] for row in rows} - {ALL, CONTROL}) > 1
    places = [(row["test"], row["victim"]) for row in rows]

    def place(row: dict[str, Any]) -> tuple[Any, ...]:
        model = row["patch_model"]
        return (
            places.index((row["test"], row["victim"])),
            (ALL, *_GROUPS).index(row["group"]),
            model == CONTROL,
            model == ALL,
        )

    def table(title: str, own: list[dict[str, Any]], note: str, *key: str) -> Table:
        body: list[list[Cell]] = [
            [
                row["test"],
                names[row["victim"]],
                names[row["patch_model"]],
                *map(row.get, key),
                row["count"],
                *_rates(row),
            ]
            for row in sorted(own, key=place)
        ]
        header = ["Test", "Victim", "Patches made on", *map(str.capitalize, key), "Count", "Targeted %", "Untargeted %"]
        return Table(title, [*header, "Armory's patch AP %"], body, text_columns=3 + len(key), note=note)

    whole = [row for row in rows if row["group"] == ALL and not row["patch"] and (several or row["patch_model"] != ALL)]
    armory = "Armory's patch AP has no score threshold or size limit, so it is not a fooling rate."
    sizes = "A small patch's box is under 10 % of the image, and a large one's over 20 %."
    return [
        table("Fooling rates", whole, f"{_RATES} {armory}"),
        table("By group", [row for row in rows if row["group"] != ALL], sizes, "group"),
        table("By patch", [row for row in rows if row["patch"]], "", "patch"),
    ]


def in_percent(ends: Sequence[float] | None) -> list[float] | None:
    return None if ends is None else [100.0 * end for end in ends]


def _rates(row: dict[str, Any]) -> list[Cell]:
    def percent(key: str) -> float | None:
        return None if row[key] is None else 100.0 * row[key]

    return [
        *(with_interval(number(percent(kind)), in_percent(row["intervals"][kind])) for kind in _KINDS),
        percent("armory_ap"),
    ]
