"""`art-od breaking-point`."""

from typing import Annotated

from typer import Exit

from art_od.cli import options


def command(
    victim: Annotated[list[str] | None, options.specs("--victim", "A detector to measure; by default DETR.")] = None,
    defence: options.Defences = None,
    data: options.Data = None,
    train_data: options.TrainData = None,
    class_map: options.ClassMap = None,
    classes: options.Classes = None,
    confidence: options.Confidence = None,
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
    save_images: options.SaveImages = False,
    out: options.Out = None,
    debug: options.Debug = False,
) -> None:
    """Rank detectors by the smallest change, as an RMS in 8-bit levels, that takes half of their AP50."""
    from art_od.api.breaking import breaking_point
    from art_od.api.evaluating import DEFAULT_VICTIM
    from art_od.cli.printing import print_result
    from art_od.report.breaking import breaking_table

    victims = victim or [DEFAULT_VICTIM]
    result = breaking_point(
        victims,
        data,
        defences=defence or [],
        train_data=train_data,
        class_map=options.class_pairs(class_map or []),
        classes=classes,
        confidence=confidence,
        max_detections=max_detections,
        limit=limit,
        skip_bad_images=skip_bad_images,
        seed=seed,
        device=device,
        precision=precision,
        acceleration=not no_acceleration,
        batch_size=batch_size,
        workers=workers,
        ray_address=ray_address,
        save_images=save_images,
        out=out or options.default_folder(victims[0], data),
        progress=True,
        debug=debug,
    )
    print_result(result, list(filter(None, [breaking_table(result.breaking_points)])))
    raise Exit(1 if result.failed else 0)
