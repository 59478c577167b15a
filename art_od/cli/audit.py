"""`art-od audit`."""

from typing import Annotated, Any

from art_od.cli import options


@options.taking()
def command(
    victim: Annotated[list[str] | None, options.specs("--victim", "A detector to audit; by default DETR.")] = None,
    data: options.Data = None,
    minutes: Annotated[
        float | None, options.of_data(metavar="N", help="Give each part as many images as fit in this time.")
    ] = None,
    **keywords: Any,
) -> None:
    """Measure detectors under six threats, with nothing to choose, and give each a scorecard.

    The exit status is 1 if a row failed, and 3 if a part could not be measured.
    """
    from art_od.analyses.audit.call import audit
    from art_od.analyses.audit.measure import PARTS
    from art_od.analyses.audit.present import scorecard_table
    from art_od.cli.printing import end_with
    from art_od.run.inputs import DEFAULT_VICTIM

    victims = victim or [DEFAULT_VICTIM]
    result = audit(victims, data, minutes=minutes, **options.in_run_folder(keywords, victims[0], data))
    cards: list[Any] = result.scorecards
    is_whole = not any(card[part]["not_measured"] for card in cards for part in PARTS)
    end_with(result, lambda figures: [scorecard_table(figures.scorecards)], is_whole=is_whole)
