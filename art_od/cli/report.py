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
    from art_od.analyses.folder.files import export
    from art_od.analyses.verification.call import SUMMARY
    from art_od.report.terminal import print_ending

    if out is None and len(folders) > 1:
        out = Path("runs", "comparison")
    elif out is None:  # A verification's own page is evidence, and stays.
        out = folders[0] / "rows" if (folders[0] / SUMMARY).exists() else folders[0]
    page = export(folders, out)
    print_ending([f"Wrote the tables to {out / 'tables'}, and the detections to {out / 'coco'}."], page.conclusion, out)
