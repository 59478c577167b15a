from . import hub
from .loading import from_module, load

__all__ = ["from_module", "hub", "load"]
