"""Detectors from the transformers library, which takes seconds to import and so is loaded on first use."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
