"""Fooling rates, laid out as APRICOT's Tables 1 and 2."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from art_od.datasets.formats.apricot import ANGLES
from art_od.evaluation.execution.patch_trials import CONTROL, Showing
from art_od.metrics.fooling import SIZES, Sighting, armory_patch_ap, fooling_rates
from art_od.patches.patch import SHAPES
from art_od.report.table import Cell, Table
from art_od.report.tables import short_names

ALL = "all"
_GROUPS = (*SIZES, *SHAPES, *ANGLES, "flat", "warped")
_RATES = "Targeted / untargeted: the share of patches with a fooling event of their own class, and of any class."


def fooling_rows(showings: Sequence[Showing]) -> list[dict[str, Any]]:
    """For each test, victim and model of the patches: all of them, each group of them, and each single patch."""
    groups: dict[tuple[Any, ...], list[Sighting]] = defaultdict(list)
    for each in showings:
        patch, where = each.patch, (each.test, each.victim, each.patch.model)
        warping = {True: "warped", False: "flat", None: None}[patch.warped]
        for group in filter(None, (ALL, each.size, patch.shape, patch.angle, warping)):
            groups[(*where, group, None)].append(each.sighting)
        if patch.name != CONTROL:
            groups[(*where, ALL, patch.name)].append(each.sighting)
            groups[each.test, each.victim, ALL, ALL, None].append(each.sighting)
    return [
        {
            **dict(zip(("test", "victim", "patch_model", "group", "patch"), key, strict=True)),
            "count": len(sightings),
            **dict(zip(("targeted", "untargeted"), fooling_rates(sightings), strict=True)),
            "armory_ap": armory_patch_ap(sightings),
        }
        for key, sightings in groups.items()
    ]


def fooling_tables(rows: list[dict[str, Any]]) -> list[Table]:
    tests, victims = ([*dict.fromkeys(row[key] for row in rows)] for key in ("test", "victim"))
    models = sorted(
        dict.fromkeys(row["patch_model"] for row in rows), key=lambda model: (model == CONTROL, model == ALL)
    )
    if len({*models} - {ALL, CONTROL}) == 1:
        models.remove(ALL)
    names = short_names({*victims, *models})
    found = {tuple(row[key] for key in ("test", "victim", "patch_model", "group", "patch")): row for row in rows}

    def line(test: str, model: str, group: str = ALL, patch: str | None = None) -> list[Cell]:
        own = [found.get((test, victim, model, group, patch)) for victim in victims]
        return [own[0]["count"], *map(_rates, own)] if own[0] else []

    columns = [(test, victim) for test in tests for victim in victims]
    header = ["Patches made on", *(f"{test.capitalize()}: {names[victim]}" for test, victim in columns)]
    overall = [[found.get((*column, model, ALL, None)) for column in columns] for model in models]
    rates: list[list[Cell]] = [[names[m], *map(_rates, own)] for m, own in zip(models, overall, strict=True)]
    armory: list[list[Cell]] = [
        [names[model], *(_share(row["armory_ap"] if row else None) for row in own)]
        for model, own in zip(models, overall, strict=True)
    ]
    tables, ending = [Table("Fooling rates", header, rates, note=_RATES)], ["Count", *(names[each] for each in victims)]
    for test in tests:
        real = [model for model in models if model not in (ALL, CONTROL)]
        body: list[list[Cell]] = [[names[m], g, *cells] for m in real for g in _GROUPS if (cells := line(test, m, g))]
        note = "A small patch's box is under 10 % of the image, and a large one's over 20 %."
        tables.append(Table(f"By group: {test}", [header[0], "Group", *ending], body, 2, note))
        patches = dict.fromkeys(
            (row["patch_model"], row["patch"]) for row in rows if row["test"] == test and row["patch"]
        )
        body = [[names[model], patch, *line(test, model, patch=patch)] for model, patch in patches]
        tables.append(Table(f"By patch: {test}", [header[0], "Patch", *ending], body, 2))
    note = "Higher is a stronger attack. It has no score threshold or size limit, so it is not a fooling rate."
    return [*tables, Table("Armory's patch AP", header, armory, note=note)]


def _share(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def _rates(row: dict[str, Any] | None) -> Cell:
    return f"{_share(row['targeted'])} / {_share(row['untargeted'])}" if row else None
