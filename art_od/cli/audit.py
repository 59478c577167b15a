"""`art-od audit`."""

from typing import Annotated

from typer import Exit

from art_od.cli import options


def command(
    victim: Annotated[list[str] | None, options.specs("--victim", "A detector to audit; by default DETR.")] = None,
    defence: options.Defences = None,
    data: options.Data = None,
    train_data: options.TrainData = None,
    class_map: options.ClassMap = None,
    classes: options.Classes = None,
    max_detections: options.MaxDetections = 100,
    limit: options.Limit = None,
    skip_bad_images: options.SkipBadImages = False,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    no_acceleration: options.NoAcceleration = False,
    batch_size: options.BatchSize = None,
    workers: options.Workers = None,
    ray_address: options.RayAddress = None,
    out: options.Out = None,
    debug: options.Debug = False,
) -> None:
    """Measure detectors under five threats, with nothing to choose, and give each a scorecard."""
    settings = {name: value for name, value in locals().items() if name not in ("victim", "data", "out")}

    from art_od.api.auditing import audit
    from art_od.api.evaluating import DEFAULT_VICTIM
    from art_od.cli.printing import print_result
    from art_od.report.scorecards import scorecard_table

    victims = victim or [DEFAULT_VICTIM]
    settings["defences"], settings["acceleration"] = settings.pop("defence") or [], not settings.pop("no_acceleration")
    settings["class_map"] = options.class_pairs(class_map or [])
    result = audit(victims, data, out=out or options.default_folder(victims[0], data), progress=True, **settings)
    print_result(result, list(filter(None, [scorecard_table(result.scorecards)])))
    raise Exit(1 if result.failed else 0)
