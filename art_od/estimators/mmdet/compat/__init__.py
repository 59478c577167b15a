"""Every fix that MMDetection 3.3.0 needs to run beside current torch and transformers, with no compiler.

`operators` serves mmcv's compiled operators, `bert` adapts the text models, and `configs` repairs the configs.
"""

import importlib.util
import sys
import warnings
from pathlib import Path

from packaging.specifiers import SpecifierSet

from art_od.core.errors import UsageError, import_extra, one_line

_SUPPORTED = {"mmengine": ">=0.7.1,<1", "mmcv": ">=2.0.0rc4,<2.2", "mmdet": "==3.3.*"}


def import_mmdet() -> None:
    """Import `mmdet.models` with the fixes in place, or say in one line what is wrong with the installation."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Deprecations inside these packages, which a user can do nothing about.
        _check_versions()
        from art_od.estimators.mmdet.compat import bert, operators

        operators.install()
        with bert.old_import_path():
            import_extra("mmdet.models", extra="mmdet")
        bert.adapt()
    _find_packages_without_setuptools()
    _declare_training_over()
    # The models call torch in deprecated ways, on every run.
    warnings.filterwarnings("ignore", module=r"mm(det|cv)\.")
    warnings.filterwarnings("ignore", "torch.meshgrid: in an upcoming release")


def _check_versions() -> None:
    """mmdet comes last, since importing it beside the wrong mmcv ends in a bare assertion."""
    for package, supported in _SUPPORTED.items():
        try:
            version = import_extra(package, extra="mmdet").__version__
        except ImportError as error:
            raise UsageError(
                f"{package} cannot be imported: {one_line(error)}; "
                "on a server, OpenCV needs the system packages libgl1 and libglib2.0-0"
            ) from error
        if not SpecifierSet(supported).contains(version, prereleases=True):
            raise UsageError(
                f"the mmdet back end (MMDetection 3.3.0) needs {package}{supported}, but {version} is installed; "
                f"uninstall {package}, then in the art-od checkout run: pip install '.[mmdet]'"
            )


def _find_packages_without_setuptools() -> None:
    """mmengine resolves `_base_ = "mmdet::..."` in a config through pkg_resources, which setuptools has dropped."""
    from mmengine.config import config

    config.is_installed = lambda package: importlib.util.find_spec(package) is not None
    config.get_installed_path = lambda package: str(Path(importlib.import_module(package).__path__[0]))


def _declare_training_over() -> None:
    """TOOD's loss asks mmengine for the epoch, to see whether its warm-up is over. A real training run has its own."""
    from mmengine import MessageHub

    hub = MessageHub.get_current_instance()
    hub.update_info("epoch", hub.get_info("epoch", sys.maxsize))
