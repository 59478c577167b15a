"""Reading a `.pt` file without running code from it. Ultralytics pickles whole models, not state dicts."""

from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import nn

from art_od import UsageError
from art_od_ultralytics.library import modules

_LAYER_PACKAGES = ("torch.nn.modules.", "ultralytics.nn.modules.")
# The model's outer shell, and what training stores beside it: settings, loss objects, metrics and paths.
_INERT_PACKAGES = (
    *("ultralytics.nn.tasks.", "ultralytics.nn.distill_model.", "ultralytics.utils.", "ultralytics.yolo.utils."),
    *("ultralytics.models.utils.", "numpy.", "pathlib."),
)


class _Inert:
    """Stands in for an object whose attributes may be read, but whose code is not needed."""

    def __init__(self, *args: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state if isinstance(state, dict) else {})


def read_checkpoint(path: Path, *, trust_pickle: bool) -> Any:
    try:
        wanted = _globals_in(path, trust_pickle)
        if any(name.startswith("models.") for name in wanted):
            raise UsageError(
                "this is a pickle of the yolov5 repository or a fork of it, which only that code can load; "
                "export it there with `python export.py --include onnx`, and use onnx:FILE"
            )
        if any(name.startswith("modelopt.") for name in wanted):
            raise quantised_by_modelopt()
        if trust_pickle:
            return torch.load(path, map_location="cpu", weights_only=False)
        with torch.serialization.safe_globals([(_stand_in(name), name) for name in wanted]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"cannot read this checkpoint: {' '.join(str(error).split())[:200]}") from error


def _globals_in(path: Path, trusted: bool) -> list[str]:
    try:
        return torch.serialization.get_unsafe_globals_in_checkpoint(path)
    except Exception:
        if trusted:  # The plain loader reads more kinds of pickle.
            return []
        raise


def quantised_by_modelopt() -> UsageError:
    return UsageError(
        "it was trained with modelopt's quantisation, which this plugin cannot apply; export it, and use onnx:FILE"
    )


def is_plain_layer(kind: Any) -> bool:
    """Whether building one only allocates weights. Ultralytics' `TorchVision` layer downloads them."""
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        return False
    return f"{kind.__module__}.".startswith(_LAYER_PACKAGES) and kind is not modules.TorchVision


def _stand_in(name: str) -> Any:
    """What the pickle gets when it asks for the global `name`."""
    if name.startswith(_INERT_PACKAGES):
        return _Inert
    if name == "builtins.getattr":
        return _method
    if name == "ultralytics.nn.modules.block.Silence":  # Early YOLOv9 checkpoints.
        return nn.Identity
    module, _, attribute = name.rpartition(".")
    if name.startswith(_LAYER_PACKAGES) and is_plain_layer(layer := getattr(import_module(module), attribute, None)):
        return layer
    raise needs_trust(name)


def _method(layer: Any, name: str) -> Any:
    """A method that a layer holds is pickled as a call of `getattr`."""
    if name == "forward" and is_plain_layer(layer):  # The mask and pose heads of 8.0 and 8.1 hold their base's.
        return None
    if name != "forward_fuse" or not is_plain_layer(type(layer)):
        raise needs_trust(f"getattr(..., {name!r})")
    return type(layer).forward_fuse.__get__(layer)


def needs_trust(what: str) -> UsageError:
    return UsageError(f"it asks for {what}, so loading it could run code; if you trust the file, add trust_pickle=true")
