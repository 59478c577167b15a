"""`art-od list`."""

import json
from collections.abc import Callable
from typing import Annotated, Any

from typer import Argument, Option

from art_od.core.errors import UsageError, unknown_name


def command(
    kind: Annotated[
        str | None,
        Argument(
            help="attacks, detectors, layouts, adapters, defences, corruptions, datasets or studies; by default all."
        ),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print a list of objects.")] = False,
    where: Annotated[
        list[str] | None,
        Option(metavar="AXIS=VALUE", help="Only attacks with this in their taxonomy, such as outcome=vanishing."),
    ] = None,
    taxonomy: Annotated[bool, Option("--taxonomy", help="Show each attack's row of the taxonomy.")] = False,
    markdown: Annotated[bool, Option("--markdown", help="Print that table as Markdown.")] = False,
) -> None:
    """Show what art-od and the installed plugins offer."""
    from art_od.core.plugins.manager import KINDS

    kinds = [*KINDS, "studies"]
    if kind is not None and kind not in kinds:
        raise unknown_name("list", kind, kinds)
    if as_json and markdown:
        raise UsageError("choose one of --json and --markdown")

    from art_od.analyses.studies.study_file import describe_studies
    from art_od.cli.taxonomy import taxonomy_table
    from art_od.registry.catalogue import describe, matching
    from art_od.report.table import Table
    from art_od.report.terminal import print_table

    listed = {each: describe(each) if each in KINDS else describe_studies() for each in ([kind] if kind else kinds)}
    if where or taxonomy or markdown:
        if kind != "attacks":
            raise UsageError("--where, --taxonomy and --markdown go with `art-od list attacks`")
        listed[kind] = matching(listed[kind], where or [])
    if as_json:
        print(json.dumps([entry for entries in listed.values() for entry in entries], indent=1))
        return
    if markdown:
        print(taxonomy_table(listed["attacks"]).to_markdown(), end="")
        return
    if taxonomy:
        print_table(taxonomy_table(listed["attacks"]))
        return
    columns: dict[str, Callable[[dict[str, Any]], str]] = {
        "Name": lambda entry: entry["name"],
        "From": lambda entry: entry["distribution"],
        "Needs": lambda entry: ", ".join(entry["needs"]),
        "Loads": lambda entry: "yes" if entry["available"] else "no",
        "Summary": lambda entry: entry["error"] or entry["summary"],
    }
    for title, entries in listed.items():
        if entries:
            print_table(Table.of(title.capitalize(), entries, columns, text_columns=len(columns)))
