"""`art-od study`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from art_od.cli import options
from art_od.cli.options import specs
from art_od.core.errors import UsageError

# The study's file says what is measured, so only these are left to choose.
_OF_THE_DATA = ("train_data", "limit", "skip_bad_images")
_OF_THE_WORK = ("device", "precision", "acceleration", "batch_size", "workers", "ray_address")


@options.taking(*_OF_THE_DATA, *_OF_THE_WORK, "save_images", "out", "debug")
def command(
    name_or_file: Annotated[str, Argument(help="A study file, or a name from `art-od list studies`.")],
    victim: Annotated[list[str] | None, specs("--victim", "A detector in place of the study's victims.")] = None,
    surrogate: Annotated[list[str] | None, specs("--surrogate", "A catalogue's surrogate.")] = None,
    data: options.Data = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the rows and the downloads, and stop.")] = False,
    show: Annotated[bool, Option("--show", help="Print the study file, to copy and change.")] = False,
    **keywords: Any,
) -> None:
    """Run many detectors, attacks and budgets from one YAML file.

    --data, --train-data and --limit take the place of the file's data, train_data and images.
    """
    from art_od.analyses.studies.study_file import find_study, load_study

    if show and (dry_run or victim or surrogate or data):
        raise UsageError("--show prints the file as it is, so it takes no other option")
    path = find_study(name_or_file)
    if show:
        print(path.read_text("utf-8-sig"), end="")
        return

    from art_od.analyses.folder.present import tables_of_study
    from art_od.analyses.studies.call import run_study
    from art_od.analyses.studies.present import preview_tables
    from art_od.cli.printing import end_with
    from art_od.report.terminal import print_table

    study = load_study(path, victim or (), surrogate or ())
    if dry_run:
        for table in preview_tables(study):
            print_table(table)
        return
    keywords["out"] = keywords["out"] or Path("runs", path.stem)
    result = run_study(study, path, data, progress=True, **keywords)
    end_with(result, lambda figures: tables_of_study(figures, study.title, of_remedies=bool(study.remedies)))
