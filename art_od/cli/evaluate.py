"""`art-od evaluate`."""

from typing import Annotated

from typer import Context, Exit

from art_od.cli import options
from art_od.cli.options import specs
from art_od.core.errors import UsageError


def command(
    context: Context,
    victim: Annotated[list[str] | None, specs("--victim", "A detector to attack; by default DETR.")] = None,
    attack: Annotated[list[str] | None, specs("--attack", "An attack; see `art-od list attacks`.")] = None,
    surrogate: Annotated[list[str] | None, specs("--surrogate", "A detector that attacks may use freely.")] = None,
    score_on: Annotated[list[str] | None, specs("--score-on", "A detector that only scores the images.")] = None,
    defence: options.Defences = None,
    data: options.Data = None,
    train_data: options.TrainData = None,
    class_map: options.ClassMap = None,
    classes: options.Classes = None,
    confidence: options.Confidence = None,
    max_detections: options.MaxDetections = 100,
    limit: options.Limit = None,
    skip_bad_images: options.SkipBadImages = False,
    protocol: Annotated[
        str,
        options.of_threats(
            help="Two are not standard. adaptive has 100 queries, and each step averages over a random defence. "
            "Under oblivious the attack does not know the defences."
        ),
    ] = "survey-v1",
    queries: Annotated[
        str | None,
        options.of_threats(metavar="N", help="Passes through the victim an image, by default 10; 1,5,10 sweeps."),
    ] = None,
    epsilon: Annotated[
        str, options.of_threats(metavar="LEVELS", help="The L-inf bound in 8-bit levels; 2,4,10 sweeps.")
    ] = "10",
    rms: Annotated[
        str | None,
        options.of_threats(metavar="LEVELS", help="Bound the change's root mean square instead; 0.25,0.5 sweeps."),
    ] = None,
    l2: Annotated[
        str | None, options.of_threats(metavar="RADIUS", help="The same as a length, for values from 0 to 1.")
    ] = None,
    corruption: Annotated[
        list[str] | None,
        options.of_threats(metavar="NAME", help="One of COCO-C's, such as fog, or all. May be repeated."),
    ] = None,
    severity: Annotated[
        str | None, options.of_threats(metavar="LEVELS", help="Of the corruptions; by default 1,2,3,4,5.")
    ] = None,
    jpeg_quality: Annotated[
        int | None, options.of_threats(metavar="Q", help="Not standard: compress attacked images before scoring.")
    ] = None,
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
    """Attack detectors under the protocol and score the result.

    A SPEC is `[scheme:]target[,key=value]...`, and `label=NAME` names its rows. Without --data, the photographs that
    scikit-image bundles are used, with model-labelled references.
    """
    from art_od.evaluation.protocol import check_count, protocol_named

    counts = [None] if queries is None else options.numbers("--queries", queries)
    is_given = getattr(context.get_parameter_source("epsilon"), "name", None) != "DEFAULT"
    bounds = [{"epsilon": levels} for levels in options.numbers("--epsilon", epsilon) if is_given]
    for name, text in {"rms": rms, "l2": l2}.items():
        bounds += [] if text is None else [{name: size} for size in options.fractions(f"--{name}", text)]
    check_count(len(counts) * len(bounds))
    protocols = [
        protocol_named(protocol, queries=count, jpeg_quality=jpeg_quality, max_detections=max_detections, **bound)
        for count in counts
        for bound in bounds or [{}]
    ]
    if severity is not None and not corruption:
        raise UsageError("--severity goes with --corruption")
    pairs = options.class_pairs(class_map or [])

    from art_od.api import evaluating
    from art_od.cli.printing import print_result
    from art_od.threats.corruption import SEVERITIES

    victims = victim or [evaluating.DEFAULT_VICTIM]
    result = evaluating.evaluate(
        victims,
        attack or [evaluating.DEFAULT_ATTACK] * (not corruption),
        data,
        protocol=protocols,
        corruption=corruption or [],
        severity=SEVERITIES if severity is None else options.numbers("--severity", severity),
        surrogates=surrogate or [],
        score_on=score_on or [],
        defences=defence or [],
        train_data=train_data,
        class_map=pairs,
        classes=classes,
        confidence=confidence,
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
    print_result(result)
    raise Exit(1 if result.failed else 0)
