"""How robust is your object detector? Attacks, one protocol and one number, as an extension of ART."""

import lazy_loader

__version__ = "0.3.0"

# The names in `__init__.pyi` are imported on first use, so that `art-od --help` does not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
