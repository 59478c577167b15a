"""The tables of corruptions."""

import statistics
from collections.abc import Sequence
from typing import Any

from art_od.evaluation.results.combining import Row, grouped
from art_od.report.cells import Cell, between
from art_od.report.table import Table
from art_od.report.tables import Names, labelling


def corruption_tables(means: Sequence[dict[str, Any]], rows: Sequence[Row]) -> dict[str, Table]:
    """By the stem of their files. Only the `means` that have some of `rows` are shown."""
    by_id = {(row["id"], row.get("run")): row for row in rows}
    subjects = [
        (each, own)
        for each in means
        if (own := [by_id[key] for slot in each["rows"] if (key := (slot, each.get("run"))) in by_id])
    ]
    if not subjects:
        return {}
    names = Names([own[0] for _, own in subjects])
    labels = [", ".join([names.victim(own[0]), *names.setting(own[0], without=["epsilon"])]) for _, own in subjects]
    body: list[list[Cell]] = [
        [
            label,
            len(each["rows"]),
            each["clean_ap"],
            each["mpc"],
            each["rpc"],
            between(each["intervals"]["rpc"]),
            each["rpc_ap50"],
        ]
        for label, (each, _) in zip(labels, subjects, strict=True)
    ]
    note = "mPC is the mean AP under corruption, and rPC that as a percentage of the clean AP. Higher is sturdier."
    if not all(each["complete"] for each in means):
        note += " Published figures are means over all 75 pairs of a corruption and a severity."
    by_kind = [
        {kind[0]["corruption"]: statistics.fmean(row["adversarial"]["ap"] for row in kind) for kind in kinds}
        for kinds in (grouped(own, lambda row: [row["corruption"]]) for _, own in subjects)
    ]
    kinds: list[list[Cell]] = [
        [name, *(own.get(name) for own in by_kind)] for name in dict.fromkeys(name for own in by_kind for name in own)
    ]
    ending = labelling(each for each, _ in subjects)
    header = ["Victim", "Corruptions", "Clean AP", "mPC", "rPC %", "95 % interval", "rPC of AP50 %"]
    return {
        "corruptions": Table(f"Corruptions{ending}", header, body, note=note),
        "each-corruption": Table(
            f"AP by corruption{ending}", ["Corruption", *labels], kinds, note="Means over the severities."
        ),
    }
