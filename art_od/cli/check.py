"""`art-od check`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from art_od.analyses.check import MOST_IMAGES
from art_od.cli import options
from art_od.core.errors import printable
from art_od.core.files import slug


@options.taking("class_map", "classes", "device")
def command(
    victim: Annotated[str, Option(metavar="SPEC", help="The detector to try.", show_default=False)],
    data: options.Data = None,
    limit: Annotated[int, Option(metavar="N", help="Use at most N images; a slow detector gets fewer.")] = MOST_IMAGES,
    out: Annotated[Path | None, Option(metavar="DIR", help="Where check.png goes; by default under runs/.")] = None,
    **keywords: Any,
) -> None:
    """Say whether a detector is loaded rightly, and which option would help if not.

    The exit status is 1 if a problem is found.
    """
    from art_od.analyses.check.call import check

    checkup = check(victim, data, limit=limit, out=out or Path("runs", f"check--{slug(victim)}"), **keywords)
    lines = [*checkup.facts.items(), *(("Problem", problem) for problem in checkup.problems)]
    for subject, text in lines:
        print(printable(f"{subject + ':':14}{text}"))
    if not checkup.problems and checkup.needs_more_images:
        print("No mistake is shown, but it takes more images to rule one out; give more, or a larger --limit.")
    elif not checkup.problems:
        print("It seems to be loaded rightly.")
    raise Exit(1 if checkup.problems else 0)
