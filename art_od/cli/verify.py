"""`art-od verify`."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from art_od.cli import options
from art_od.core.errors import UsageError
from art_od.core.files import slug
from art_od.core.options import MODELS
from art_od.run.options import RunOptions

_DEFAULT_FILE = Path("requirements.yaml")


@options.taking(*(each.name for each in dataclasses.fields(RunOptions) if each.name != "classes"))
def command(
    requirements: Annotated[
        Path | None, Argument(metavar="REQUIREMENTS.yaml", help="What the detector must do.", show_default=False)
    ] = None,
    victim: Annotated[str | None, Option(metavar="SPEC", help="The detector.", rich_help_panel=MODELS)] = None,
    data: options.Data = None,
    junit: Annotated[
        Path | None, options.of_output(metavar="FILE.xml", help="Also write this for a CI server.")
    ] = None,
    init: Annotated[bool, Option("--init", help="Write a file to start from, with your classes and tags.")] = False,
    **keywords: Any,
) -> None:
    """Say whether a detector meets its requirements, and write the evidence.

    The exit status is 0 if all pass, 1 if one fails, 3 if the evidence does not decide, and 2 for wrong input.
    """
    if data is None:
        raise UsageError("name your images with --data")
    if init:
        from art_od.analyses.verification.starter import write_starter

        path = requirements or _DEFAULT_FILE
        write_starter(path, data, victim=victim, tags=keywords["tags"], confidence=keywords["confidence"])
        print(f"Wrote {path}. Set your own limits in it, and then run `art-od verify {path}` with --victim and --data.")
        return
    if requirements is None:
        raise UsageError("name a file of requirements; `art-od verify --init --data PATH` writes one to start from")
    if victim is None:
        raise UsageError("name the detector with --victim")

    from art_od.analyses.verification.call import verify
    from art_od.metrics.verdict import EXIT_STATUS
    from art_od.report.table import Table
    from art_od.report.terminal import print_ending, print_table

    keywords["out"] = keywords["out"] or Path(
        "runs", f"verify--{slug(requirements.stem)}--{slug(victim)}--{slug(data)}"
    )
    verification = verify(requirements, victim, data, junit=junit, progress=True, **keywords)
    page = verification.page
    print_table(next(part for part in page.results if isinstance(part, Table)))
    reasons = [f"{each['name']}: {each['reason']}" for each in verification.requirements if each["verdict"] != "pass"]
    lines = [*verification.content["remarks"], *reasons, f"Verdict: {verification.verdict}"]
    print_ending(lines, page.conclusion, keywords["out"])
    raise Exit(EXIT_STATUS[verification.verdict])
