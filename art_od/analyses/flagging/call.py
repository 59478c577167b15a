"""`measure_flagging`."""

from typing_extensions import Unpack

from art_od.analyses.findings import Findings, written
from art_od.analyses.flagging.measure import Flagger, measure
from art_od.analyses.flagging.present import FlaggingRow, present
from art_od.core.options import showing_keywords
from art_od.defences.flagging.detections import DetectionFlagger
from art_od.estimators.detector import Detector
from art_od.results.store import FolderKind
from art_od.run.inputs import Data, WorkKeywords
from art_od.run.options import RunOptions
from art_od.run.run import open_probe_run
from art_od.run.trials import Named


@showing_keywords(RunOptions)
def measure_flagging(flagger: Flagger, data: Data, **keywords: Unpack[WorkKeywords]) -> Findings[FlaggingRow]:
    """AP or ROC curves on images whose patches have boxes: flying patches, APRICOT, or your own.

    The flagger stays on its own device, unless you name another or ask for workers. With `out`, that folder gets the
    results, and the same call resumes there.
    """
    if not RunOptions(workers=keywords.get("workers"), ray_address=keywords.get("ray_address")).uses_ray:
        keywords.setdefault("device", str(flagger.device))
    detector = flagger.detector if isinstance(flagger, DetectionFlagger) else flagger
    detectors = [Named.of(detector)] if isinstance(detector, Detector) else []
    with open_probe_run(FolderKind.FLAGGING, data, detectors, keywords, prompts=()) as run:
        return written(present(run, measure(run, flagger)), run)
