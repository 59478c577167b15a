"""`art-od compare`."""

import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option


def command(
    old: Annotated[Path, Argument(metavar="OLD_DIR", help="The run folder to compare with.")],
    new: Annotated[Path, Argument(metavar="NEW_DIR", help="The run folder of the new model.")],
    fail_if_worse: Annotated[
        float | None,
        Option(
            metavar="POINTS", help="Fail if an AP really falls by more points, or a breaking point by more percent."
        ),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON in place of Markdown.")] = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="Also write results.json and report.html there.")] = None,
) -> None:
    """Say whether a model got worse, by pairing two runs image by image.

    Victims are matched by their labels, so give both the same label=NAME. The exit status is 1 if --fail-if-worse
    fails, and 2 if the runs cannot be compared.
    """
    from art_od.analyses.comparison.call import compare

    comparison = compare(old, new, fail_if_worse=fail_if_worse, out=out)
    print(json.dumps(comparison.to_dict(), indent=2) if as_json else comparison.to_markdown())
    if out:
        print(f"The report is {out / 'report.html'}", file=sys.stderr)
    raise Exit(1 if comparison.failed else 0)
