"""`art-od breaking-point`."""

from typing import Annotated, Any

from art_od.cli import options


@options.taking()
def command(
    victim: Annotated[list[str] | None, options.specs("--victim", "A detector to measure; by default DETR.")] = None,
    data: options.Data = None,
    queries: Annotated[
        int, options.of_threats(metavar="N", help="10, or 50 to match a search that the longer attack took over.")
    ] = 10,
    **keywords: Any,
) -> None:
    """Rank detectors by the smallest change, as an RMS in 8-bit levels, that takes half of their AP50."""
    from art_od.analyses.breaking_point.call import breaking_point
    from art_od.analyses.breaking_point.present import breaking_table
    from art_od.cli.printing import end_with
    from art_od.run.inputs import DEFAULT_VICTIM

    victims = victim or [DEFAULT_VICTIM]
    result = breaking_point(victims, data, queries=queries, **options.in_run_folder(keywords, victims[0], data))
    end_with(result, lambda figures: [breaking_table(figures.breaking_points)])
