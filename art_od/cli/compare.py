"""`art-od compare`."""

import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from art_od.analyses.comparison import BREAKING_POINT_MARGIN


def command(
    old: Annotated[Path, Argument(metavar="OLD_DIR", help="The run folder to compare with.")],
    new: Annotated[Path, Argument(metavar="NEW_DIR", help="The run folder of the new model.")],
    fail_if_worse: Annotated[
        float | None,
        Option(metavar="POINTS", help="Pass only if no pooled AP50, recall or precision can have fallen by more."),
    ] = None,
    breaking_point_margin: Annotated[
        float | None,
        Option(metavar="PERCENT", help=f"The same for a breaking point; by default {BREAKING_POINT_MARGIN:g}."),
    ] = None,
    confidence: Annotated[
        float | None,
        Option(metavar="SCORE", help="The deployed threshold; by default that of the runs."),
    ] = None,
    tags: Annotated[
        Path | None, Option(metavar="FILE.csv", help="Tags to break recall down by, besides those of the runs.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON in place of Markdown.")] = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="Also write results.json and report.html there.")] = None,
) -> None:
    """Say whether a model got worse, by pairing two runs image by image.

    Victims are matched by their labels, so give both the same label=NAME. With --fail-if-worse, the exit status is 0
    for a pass, 1 for a failure and 3 if the evidence does not decide. It is 2 if the runs cannot be compared.
    """
    from art_od.analyses.comparison.call import compare
    from art_od.metrics.verdict import EXIT_STATUS

    comparison = compare(
        old,
        new,
        fail_if_worse=fail_if_worse,
        breaking_point_margin=breaking_point_margin,
        confidence=confidence,
        tags=tags,
        out=out,
    )
    print(json.dumps(comparison.to_dict(), indent=2) if as_json else comparison.to_markdown())
    if out:
        print(f"The report is {out / 'report.html'}", file=sys.stderr)
    raise Exit(EXIT_STATUS[comparison.verdict or "pass"])
