"""`art-od report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def command(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="A run folder, or several to compare.")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where to write; by default the run folder, or runs/comparison.")
    ] = None,
) -> None:
    """Write a run's page, its tables as CSV, Markdown and LaTeX, and its detections as COCO result files."""
    from art_od.api.reporting import export
    from art_od.cli.printing import print_table

    out = out or (folders[0] if len(folders) == 1 else Path("runs", "comparison"))
    print_table(export(folders, out).tables["worst-cases"])
    print(f"Wrote report.html, tables and coco in {out}")
