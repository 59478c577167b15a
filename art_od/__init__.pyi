from . import maite
from .analyses.audit.call import audit
from .analyses.breaking_point.call import breaking_point
from .analyses.check.call import check
from .analyses.comparison.call import compare
from .analyses.evaluation.call import evaluate
from .analyses.folder.result import Result
from .analyses.verification.call import verify
from .core.detections import Detections
from .core.errors import UsageError
from .core.plugins.hooks import hookimpl
from .datasets.base import Dataset, Record
from .estimators.adapters.wrap import as_detector
from .estimators.capabilities import Candidates, Pass, Proposals, Regions
from .estimators.detector import Detector
from .estimators.exported.layouts.base import Layout
from .estimators.frames import Frame
from .registry.loading import load_dataset, load_detector
from .report.drawing import draw
from .results.protocol import Protocol

__version__: str
__all__ = [
    "Candidates",
    "Dataset",
    "Detections",
    "Detector",
    "Frame",
    "Layout",
    "Pass",
    "Proposals",
    "Protocol",
    "Record",
    "Regions",
    "Result",
    "UsageError",
    "as_detector",
    "audit",
    "breaking_point",
    "check",
    "compare",
    "draw",
    "evaluate",
    "hookimpl",
    "load_dataset",
    "load_detector",
    "maite",
    "verify",
]
