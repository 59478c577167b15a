"""`art-od list`."""

import json
from typing import Annotated

from typer import Argument, Option

from art_od.core.errors import UsageError, unknown_name


def command(
    kind: Annotated[
        str | None,
        Argument(help="attacks, detectors, layouts, adapters, defences, datasets or studies; by default all."),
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

    from art_od.cli.printing import print_table
    from art_od.evaluation.studies.study import describe_studies
    from art_od.registry.catalogue import describe, matching
    from art_od.report.table import Table
    from art_od.report.taxonomy import taxonomy_table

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
    for title, entries in filter(lambda pair: pair[1], listed.items()):
        rows = [
            [
                e["name"],
                e["distribution"],
                ", ".join(e["needs"]),
                "yes" if e["available"] else "no",
                e["error"] or e["summary"],
            ]
            for e in entries
        ]
        print_table(Table(title.capitalize(), ["Name", "From", "Needs", "Loads", "Summary"], rows, text_columns=5))
