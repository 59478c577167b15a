"""`art-od audit`."""

from typing import Annotated, Any

from art_od.cli import options


@options.taking()
def command(
    victim: Annotated[list[str] | None, options.specs("--victim", "A detector to audit; by default DETR.")] = None,
    data: options.Data = None,
    **keywords: Any,
) -> None:
    """Measure detectors under five threats, with nothing to choose, and give each a scorecard."""
    from art_od.analyses.audit.call import audit
    from art_od.analyses.audit.present import scorecard_table
    from art_od.cli.printing import end_with
    from art_od.run.inputs import DEFAULT_VICTIM

    victims = victim or [DEFAULT_VICTIM]
    result = audit(victims, data, **options.in_run_folder(keywords, victims[0], data))
    end_with(result, lambda figures: [scorecard_table(figures.scorecards)])
