"""`art-od study`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from art_od.cli import options


def command(
    name_or_file: Annotated[str, Argument(help="A study file, or a name from `art-od list studies`.")],
    victim: Annotated[
        list[str] | None, options.specs("--victim", "A detector in place of the study's victims.")
    ] = None,
    surrogate: Annotated[list[str] | None, options.specs("--surrogate", "A catalogue's surrogate.")] = None,
    data: options.Data = None,
    train_data: options.TrainData = None,
    limit: Annotated[int | None, Option(metavar="N", min=1, help="Use N images instead of the study's number.")] = None,
    skip_bad_images: options.SkipBadImages = False,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    no_acceleration: options.NoAcceleration = False,
    batch_size: options.BatchSize = None,
    workers: options.Workers = None,
    ray_address: options.RayAddress = None,
    save_images: options.SaveImages = False,
    out: options.Out = None,
    debug: options.Debug = False,
    dry_run: Annotated[bool, Option("--dry-run", help="List the rows and the downloads, and stop.")] = False,
    show: Annotated[bool, Option("--show", help="Print the study file, to copy and change.")] = False,
) -> None:
    """Run many detectors, attacks and budgets from one YAML file."""
    from art_od.evaluation.studies.study import find_study

    path = find_study(name_or_file)
    if show:
        print(path.read_text("utf-8-sig"), end="")
        return

    from art_od.api.studies import preview_study, run_study
    from art_od.cli.printing import print_result, print_table

    if dry_run:
        for table in preview_study(path, victim or (), surrogate or ()):
            print_table(table)
        return
    result, tables = run_study(
        path,
        victims=victim or (),
        surrogates=surrogate or (),
        data=data,
        train_data=train_data,
        limit=limit,
        skip_bad_images=skip_bad_images,
        device=device,
        precision=precision,
        acceleration=not no_acceleration,
        batch_size=batch_size,
        workers=workers,
        ray_address=ray_address,
        save_images=save_images,
        out=out or Path("runs", path.stem),
        progress=True,
        debug=debug,
    )
    print_result(result, tables)
    raise Exit(1 if result.failed else 0)
