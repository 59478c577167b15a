"""The tables of a study, laid out as in the survey, with published figures beside ours."""

import statistics
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from art_od.evaluation.results.combining import Row, grouped
from art_od.report.cells import Cell, number
from art_od.report.table import Table
from art_od.report.tables import SIZES, Names, field, footnotes, interval, labelling, row_table

_BUDGET = ("queries", "epsilon", "jpeg_quality", "data_digest")


def study_tables(study: dict[str, Any], all_rows: list[Row]) -> list[Table]:
    """`study` is a stored study, with the ids of its `rows`. There is a set of tables for each budget."""
    by_id = {row["id"]: row for row in all_rows}
    rows = [by_id[slot] for slot in study["rows"]]
    if study["design"] == "catalogue":
        return _catalogue(study, rows)
    names, tables = Names(rows), []
    for group in grouped(rows, lambda row: [row[key] for key in _BUDGET]):
        title = ", ".join([study["title"], *names.setting(group[0])]) + labelling(group)
        layout = {"effectiveness": _effectiveness, "cross-model": _cross_model, "transferability": _transferability}
        tables += [_without_empty_published(table) for table in layout[study["design"]](title, study, group)]
        if study["transfer"]:
            tables.append(_kinds_of_transfer(title, study, group))
    return tables


def _published(study: dict[str, Any], row: Row, attack: str, figure: str) -> float | None:
    if row["epsilon"] != 10:
        return None
    for entry in study["published"]:
        queries = entry["queries"] or (row["queries"] if attack == "clean" else 10)
        if (entry["victim"], entry["attack"], queries) == (row["victim"], attack, row["queries"]):
            return entry[figure]
    return None


def _effectiveness(title: str, study: dict[str, Any], rows: list[Row]) -> list[Table]:
    names = Names(rows)
    columns = {
        "Clean AP50": lambda row: row["clean"]["ap50"],
        "Published clean": lambda row: _published(study, row, "clean", "ap50"),
        "AP50": lambda row: row["adversarial"]["ap50"],
        "Published AP50": lambda row: _published(study, row, row["attack"], "ap50"),
        "Drop %": lambda row: row["ap50_drop"],
        "Published drop %": lambda row: _published(study, row, row["attack"], "drop"),
        "Targeted success %": lambda row: row["targeted_success_rate"],
        "Seconds": lambda row: row["seconds_per_image"],
        "PSNR": lambda row: row["psnr"],
    }
    body = [[*names.both(row), *(read(row) for read in columns.values())] for row in rows]
    return [Table(title, ["Victim", "Attack", *columns], body, text_columns=2, note=footnotes(rows))]


def _catalogue(study: dict[str, Any], rows: list[Row]) -> list[Table]:
    """Every attack, the strongest first, and the reasons for those that were left out."""

    def goal(key: str, form: Any = str) -> Any:
        return lambda row: None if (value := (row["own_goal"] or {}).get(key)) is None else form(value)

    columns = {
        "Constraint": field("constraint"),
        "Drop %": field("ap50_drop"),
        "95 % interval": interval,
        "Own goal": goal("measure"),
        "For an image": goal("attack", lambda mean: number(mean, "{:.2f}".format)),
        "Under noise": goal("chance", lambda mean: number(mean, "{:.2f}".format)),
        "Beats noise": goal("beats_control", lambda beats: "yes" if beats else "no"),
        "Queries": field("queries_max"),
        "PSNR": field("psnr"),
        "Seconds": field("seconds_per_image"),
    }
    ranked = sorted(rows, key=lambda row: (row["victim"], row["ap50_drop"] is None, -(row["ap50_drop"] or 0)))
    note = "An attack beats noise if it does more towards its own goal than the stronger control, by the 95 % interval."
    left_out = Table(
        "Left out", ["Victim", "Attack", "Reason"], [*map(list, dict.fromkeys(map(tuple, study["unsuited"])))], 3
    )
    return [row_table(study["title"], ranked, columns, note), *[left_out] * bool(left_out.rows)]


def _cross_model(title: str, study: dict[str, Any], rows: list[Row]) -> list[Table]:
    tables = []
    for attacked in grouped((row for row in rows if row["victim"] == row["source"]), lambda row: [row["attack"]]):
        surrogates = list(dict.fromkeys(" + ".join(row["surrogates"]) or "none" for row in attacked))
        body: list[list[Cell]] = []
        for own in grouped(attacked, lambda row: [row["victim"], row["scorer"]]):
            drops, victim = {" + ".join(row["surrogates"]) or "none": row["ap50_drop"] for row in own}, own[0]["victim"]
            white, black = (_published(study, own[0], kind, "drop") for kind in ("white-box", "black-box"))
            others = _mean(drop for name, drop in drops.items() if name != victim)
            body.append(
                [Names(rows).victim(own[0]), *map(drops.get, surrogates), white, _mean(drops.values()), others, black]
            )
        header = ["Victim", *surrogates, "Published diagonal", "Mean", "Black-box mean", "Published black-box mean"]
        note = "AP50 drop in percent, by surrogate. On the diagonal the attack is white-box, and not standard."
        tables.append(Table(f"{title}: {attacked[0]['attack']}", header, body, note=note, shaded=len(surrogates)))
    return tables


def _transferability(title: str, study: dict[str, Any], rows: list[Row]) -> list[Table]:
    header = ["Detector", "Role", "Clean AP50", "AP50 drop %", "Published drop %", *(f"AP drop % {s}" for s in SIZES)]
    order, tables = list(study["detectors"]), []
    for image_set in grouped(rows, lambda row: [row["source"], row["attack"], row["image_set"]]):
        body: list[list[Cell]] = [
            [
                row["victim"],
                _role(row),
                row["clean"]["ap50"],
                row["ap50_drop"],
                _published(study, row, row["attack"], "drop"),
                *(row[f"ap_{size}_drop"] for size in SIZES),
            ]
            for row in sorted(image_set, key=lambda row: order.index(row["victim"]))
        ]
        first = image_set[0]
        note = f"Surrogates: {', '.join(first['surrogates'])}." if first["surrogates"] else ""
        tables.append(Table(f"{title}: {first['attack']} on {first['source']}", header, body, 2, note))
    return tables


def _role(row: Row) -> str:
    if row["victim"] in row["surrogates"]:
        return "seen"
    return "victim" if row["victim"] == row["source"] else "unseen"


def _kinds_of_transfer(title: str, study: dict[str, Any], rows: list[Row]) -> Table:
    body: list[list[Cell]] = []
    for image_set in grouped(rows, lambda row: [row["source"], row["attack"], row["image_set"]]):
        drops, first = {row["victim"]: row["ap50_drop"] for row in image_set}, image_set[0]
        own = drops.get(first["source"])
        across = (_mean(drops.get(name) for name in names) for names in study["transfer"].values())
        body.append(
            [first["source"], first["attack"], *([None, own] if first["fit_queries"] else [own, None]), *across]
        )
    header = ["Victim", "Attack", "No transfer", "Across images", *(f"Across {kind}" for kind in study["transfer"])]
    note = "Mean AP50 drop in percent. Only an attack that is fitted on other images transfers across images."
    return Table(f"{title}: by kind of transfer", header, body, 2, note, shaded=len(header) - 2)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None


def _without_empty_published(table: Table) -> Table:
    def is_empty(index: int) -> bool:
        return table.header[index].startswith("Published") and all(row[index] is None for row in table.rows)

    kept = [index for index in range(len(table.header)) if not is_empty(index)]
    header, rows = [table.header[index] for index in kept], [[row[index] for index in kept] for row in table.rows]
    return replace(table, header=header, rows=rows)
