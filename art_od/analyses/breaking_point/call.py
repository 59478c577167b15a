"""`breaking_point`: a figure that ranks detectors."""

from typing import Literal

from typing_extensions import Unpack

from art_od.analyses.breaking_point.measure import search
from art_od.analyses.folder.files import result_of
from art_od.analyses.folder.result import Result
from art_od.core.options import showing_keywords
from art_od.core.settings import checked
from art_od.run.inputs import DEFAULT_VICTIM, Data, RunKeywords, Victims
from art_od.run.options import RunOptions
from art_od.run.run import open_run
from art_od.run.trials import name_each


@showing_keywords(RunOptions)
def breaking_point(
    victim: Victims = DEFAULT_VICTIM, data: Data = None, *, queries: int = 10, **keywords: Unpack[RunKeywords]
) -> Result:
    """Find, for each detector, the RMS in 8-bit levels at which `auto` takes half of its clean pooled AP50.

    It runs only the powers of two from 1/64 to 16 that it needs. The figures are in the result's `breaking_points`,
    the sturdiest first. `queries` is 10, or 50 to match a search that the longer attack has taken over. The other
    arguments are those of `evaluate`.
    """
    queries = checked("--queries", queries, Literal[10, 50])
    victims = name_each(victim)
    with open_run(data, victims, RunOptions(**keywords)) as run:
        search(run, victims, queries=queries)
        return result_of(run)
