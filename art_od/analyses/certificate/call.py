"""`certified_recall`."""

from typing_extensions import Unpack

from art_od.analyses.certificate.measure import measure
from art_od.analyses.certificate.present import CertificateRow, present
from art_od.analyses.findings import Findings, written
from art_od.core.errors import UsageError
from art_od.core.options import showing_keywords
from art_od.core.settings import Positive, checked
from art_od.defences.median_smoothing import MedianSmoothing
from art_od.results.store import FolderKind
from art_od.run.inputs import Data, Victim, WorkKeywords
from art_od.run.options import RunOptions
from art_od.run.run import open_probe_run
from art_od.run.trials import Named


@showing_keywords(RunOptions)
def certified_recall(
    victim: Victim,
    data: Data,
    smoothing: MedianSmoothing,
    radius: float,
    *,
    seed: int = RunOptions.seed,
    **keywords: Unpack[WorkKeywords],
) -> Findings[CertificateRow]:
    """The share of the annotated objects that the smoothed `victim` finds under every change of L2 length `radius`.

    With `out`, that folder gets the results, and the same call resumes there.
    """
    radius = checked("radius", radius, Positive)
    named = Named.of(victim)
    with open_probe_run(FolderKind.CERTIFICATE, data, [named], keywords, seed=seed) as run:
        if not run.dataset.annotated:
            raise UsageError(f"{run.dataset.name}: a certified recall needs annotations, and this data has none")
        return written(present(run, measure(run, named, smoothing, radius)), run)
