"""`art-od evaluate`."""

from typing import Annotated, Any

from art_od.cli import options
from art_od.cli.options import of_threats, specs
from art_od.core.options import listed, number


@options.taking()
def command(
    victim: Annotated[list[str] | None, specs("--victim", "A detector to attack; by default DETR.")] = None,
    attack: Annotated[list[str] | None, specs("--attack", "One of `art-od list attacks`, or none.")] = None,
    surrogate: Annotated[list[str] | None, specs("--surrogate", "A detector that attacks may use freely.")] = None,
    score_on: Annotated[list[str] | None, specs("--score-on", "A detector that only scores the images.")] = None,
    data: options.Data = None,
    protocol: Annotated[
        str | None,
        of_threats(
            metavar="NAME",
            help="By default survey-v1. Two are not standard. adaptive has 100 queries, and each step averages over "
            "a random defence. Under oblivious the attack does not know the defences.",
        ),
    ] = None,
    queries: Annotated[
        list[str] | None,
        of_threats(metavar="N", help="Passes through the victim an image, by default 10; 1,5,10 sweeps."),
    ] = None,
    epsilon: Annotated[
        list[str] | None,
        of_threats(metavar="LEVELS", help="The L-inf bound in 8-bit levels, by default 10; 2,4,10 sweeps."),
    ] = None,
    rms: Annotated[
        list[str] | None,
        of_threats(metavar="LEVELS", help="Bound the change's root mean square instead; 0.25,0.5 sweeps."),
    ] = None,
    l2: Annotated[
        list[str] | None, of_threats(metavar="RADIUS", help="The same as a length, for values from 0 to 1.")
    ] = None,
    corruption: Annotated[
        list[str] | None,
        of_threats(metavar="NAME", help="Such as fog,rain. all is COCO-C's fifteen, and camera what cameras meet."),
    ] = None,
    severity: Annotated[
        list[str] | None,
        of_threats(metavar="LEVELS", help="Of the corruptions; by default 1,2,3,4,5. mixed gives each image one."),
    ] = None,
    jpeg_quality: Annotated[
        int | None, of_threats(metavar="Q", help="Not standard: compress attacked images before scoring.")
    ] = None,
    **keywords: Any,
) -> None:
    """Attack detectors under the protocol and score the result.

    A SPEC is `[scheme:]target[,key=value]...`, and `label=NAME` names its rows. Without --data, the photographs that
    scikit-image bundles are used, with model-labelled references.
    """
    from art_od.analyses.evaluation.call import evaluate
    from art_od.cli.printing import end_with
    from art_od.run.inputs import DEFAULT_VICTIM

    victims = victim or [DEFAULT_VICTIM]
    result = evaluate(
        victims,
        attack or None,
        data,
        protocol=protocol,
        queries=_numbers("--queries", queries),
        epsilon=_numbers("--epsilon", epsilon, unit=255),
        rms=_numbers("--rms", rms),
        l2=_numbers("--l2", l2),
        jpeg_quality=jpeg_quality,
        corruption=corruption or [],
        severity="mixed" if severity == ["mixed"] else _numbers("--severity", severity),
        surrogates=surrogate or [],
        score_on=score_on or [],
        **options.in_run_folder(keywords, victims[0], data),
    )
    end_with(result)


def _numbers(option: str, texts: list[str] | None, unit: int = 1) -> Any:
    """`Protocol` refuses a fraction where it takes whole numbers."""
    return [number(option, text, unit) for text in listed(texts)] if texts else None
