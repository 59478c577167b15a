"""How robust is your object detector? Attacks, one protocol and one number, as an extension of ART."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from art_od.api.auditing import audit
    from art_od.api.breaking import breaking_point
    from art_od.api.checking import check
    from art_od.api.comparing import compare
    from art_od.api.drawing import draw
    from art_od.api.evaluating import evaluate
    from art_od.api.running import Result
    from art_od.core.detections import Detections
    from art_od.core.errors import UsageError
    from art_od.core.plugins.hooks import hookimpl
    from art_od.datasets.base import Dataset, Record
    from art_od.estimators.adapters.wrap import as_detector
    from art_od.estimators.capabilities import Candidates, Pass, Proposals, Regions
    from art_od.estimators.detector import Detector
    from art_od.estimators.exported.layouts.base import Layout
    from art_od.estimators.frames import Frame
    from art_od.evaluation.protocol import Protocol
    from art_od.registry.loading import load_dataset, load_detector

__version__ = "0.1.0"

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
]

# Names are imported on first use, so that `art-od --help` and plugin discovery do not wait for torch.
_NAMES_BY_MODULE = {
    "api.auditing": ("audit",),
    "api.breaking": ("breaking_point",),
    "api.checking": ("check",),
    "api.comparing": ("compare",),
    "api.drawing": ("draw",),
    "api.evaluating": ("evaluate",),
    "api.running": ("Result",),
    "core.detections": ("Detections",),
    "core.errors": ("UsageError",),
    "datasets.base": ("Dataset", "Record"),
    "estimators.capabilities": ("Candidates", "Pass", "Proposals", "Regions"),
    "estimators.detector": ("Detector",),
    "estimators.adapters.wrap": ("as_detector",),
    "estimators.exported.layouts.base": ("Layout",),
    "estimators.frames": ("Frame",),
    "evaluation.protocol": ("Protocol",),
    "core.plugins.hooks": ("hookimpl",),
    "registry.loading": ("load_dataset", "load_detector"),
}


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
