"""`art-od evaluate`."""

from typing import Annotated, Any

from art_od.cli import options
from art_od.cli.options import of_threats, specs
from art_od.core.errors import UsageError


@options.taking()
def command(
    victim: Annotated[list[str] | None, specs("--victim", "A detector to attack; by default DETR.")] = None,
    attack: Annotated[list[str] | None, specs("--attack", "An attack; see `art-od list attacks`.")] = None,
    surrogate: Annotated[list[str] | None, specs("--surrogate", "A detector that attacks may use freely.")] = None,
    score_on: Annotated[list[str] | None, specs("--score-on", "A detector that only scores the images.")] = None,
    data: options.Data = None,
    protocol: Annotated[
        str,
        of_threats(
            help="Two are not standard. adaptive has 100 queries, and each step averages over a random defence. "
            "Under oblivious the attack does not know the defences."
        ),
    ] = "survey-v1",
    queries: Annotated[
        str | None, of_threats(metavar="N", help="Passes through the victim an image, by default 10; 1,5,10 sweeps.")
    ] = None,
    epsilon: Annotated[
        str | None, of_threats(metavar="LEVELS", help="The L-inf bound in 8-bit levels, by default 10; 2,4,10 sweeps.")
    ] = None,
    rms: Annotated[
        str | None, of_threats(metavar="LEVELS", help="Bound the change's root mean square instead; 0.25,0.5 sweeps.")
    ] = None,
    l2: Annotated[
        str | None, of_threats(metavar="RADIUS", help="The same as a length, for values from 0 to 1.")
    ] = None,
    corruption: Annotated[
        list[str] | None, of_threats(metavar="NAME", help="One of COCO-C's, such as fog, or all. May be repeated.")
    ] = None,
    severity: Annotated[
        str | None, of_threats(metavar="LEVELS", help="Of the corruptions; by default 1,2,3,4,5.")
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
    from art_od.results.protocol import check_count, protocol_named

    counts = [None] if queries is None else options.numbers("--queries", queries)
    bounds = _bounds(epsilon, rms, l2)
    check_count(len(counts) * len(bounds))
    terms = {"jpeg_quality": jpeg_quality, "max_detections": keywords["max_detections"]}
    protocols = [protocol_named(protocol, queries=count, **terms, **bound) for count in counts for bound in bounds]
    if severity is not None:
        if not corruption:
            raise UsageError("--severity goes with --corruption")
        keywords["severity"] = options.numbers("--severity", severity)

    from art_od.analyses.evaluation.call import evaluate
    from art_od.cli.printing import end_with
    from art_od.run.inputs import DEFAULT_ATTACK, DEFAULT_VICTIM

    victims = victim or [DEFAULT_VICTIM]
    if not attack:
        attack = [] if corruption else [DEFAULT_ATTACK]
    result = evaluate(
        victims,
        attack,
        data,
        protocol=protocols,
        corruption=corruption or [],
        surrogates=surrogate or [],
        score_on=score_on or [],
        **options.in_run_folder(keywords, victims[0], data),
    )
    end_with(result)


def _bounds(epsilon: str | None, rms: str | None, l2: str | None) -> list[dict[str, float]]:
    """Each as the keywords of a protocol."""
    bounds = [] if epsilon is None else [{"epsilon": levels} for levels in options.numbers("--epsilon", epsilon)]
    for name, text in (("rms", rms), ("l2", l2)):
        if text is not None:
            bounds += [{name: size} for size in options.fractions(f"--{name}", text)]
    return bounds or [{}]
