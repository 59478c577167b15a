"""Every fix that MMDetection 3.3.0 needs to run beside current torch and transformers, with no compiler.

`operators` serves mmcv's compiled operators, `bert` adapts the text models, and `configs` repairs the configs.
The fixes hold only inside `applied()`, so that the rest of the process sees these packages as they are.
"""

import importlib.util
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from packaging.specifiers import SpecifierSet

from art_od.core.errors import UsageError, import_extra, one_line
from art_od.core.scopes import shared_scope

_SUPPORTED = {"mmengine": ">=0.7.1,<1", "mmcv": ">=2.0.0rc4,<2.2", "mmdet": "==3.3.*"}
_replacements: list[tuple[Any, str, Any]] = []


def import_mmdet() -> None:
    """Import `mmdet.models`, or say in one line what is wrong with the installation."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Deprecations inside these packages, which a user can do nothing about.
        _check_versions()
        from art_od.estimators.mmdet.compat import bert, operators

        with operators.importable() as compiled, bert.old_import_path():
            import_extra("mmdet.models", extra="mmdet")
        _replacements[:] = [
            *operators.replacements(compiled),
            *bert.replacements(),
            *_package_finders(),
            *_index_types(),
        ]


@shared_scope
@contextmanager
def applied() -> Iterator[None]:
    from mmengine import MessageHub

    with warnings.catch_warnings(), ExitStack() as undo:
        # The models call torch in deprecated ways, on every run.
        warnings.filterwarnings("ignore", module=r"mm(det|cv)\.")
        warnings.filterwarnings("ignore", "torch.meshgrid: in an upcoming release")
        for replacement in _replacements:
            undo.enter_context(patch.object(*replacement, create=True))
        # TOOD's loss asks for the epoch, to see whether its warm-up is over. A real training run has its own.
        info = MessageHub.get_current_instance().runtime_info
        if "epoch" not in info:
            info["epoch"] = sys.maxsize
            undo.callback(info.pop, "epoch", None)
        yield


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


def _index_types() -> list[tuple[Any, str, Any]]:
    """mmengine indexes its instances only by tensors of the devices that it knows, which MPS is not among."""
    from mmengine.structures import instance_data

    class OnAnyDevice(type):
        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, torch.Tensor) and value.dtype == torch.bool

    any_index = instance_data.IndexType | torch.Tensor
    any_mask = instance_data.BoolTypeTensor | OnAnyDevice("Mask", (), {})
    return [(instance_data, "IndexType", any_index), (instance_data, "BoolTypeTensor", any_mask)]


def _package_finders() -> list[tuple[Any, str, Any]]:
    """mmengine resolves `_base_ = "mmdet::..."` in a config through pkg_resources, which setuptools has dropped."""
    from mmengine.config import config

    return [
        (config, "is_installed", lambda package: importlib.util.find_spec(package) is not None),
        (config, "get_installed_path", lambda package: str(Path(importlib.import_module(package).__path__[0]))),
    ]
