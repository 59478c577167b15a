"""Reading users' weights and class names without running anything in the files."""

import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from art_od.core.errors import UsageError, one_line

# What training scripts save beside the weights: their arguments, and scores from NumPy.
_BESIDE_WEIGHTS = (
    *("argparse.Namespace", "numpy.dtype", "numpy.ndarray"),
    *(f"{module}.{system}Path" for module in ("pathlib", "pathlib._local") for system in ("Posix", "Windows")),
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("_reconstruct", "scalar")),
)


class _Skipped:
    """Takes the place of an object in a checkpoint, and does nothing."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


def read_checkpoint(path: str | Path, *, trust_pickle: bool = False, skipping: Sequence[str] = ()) -> Any:
    """The contents of a `.safetensors` or `torch.save` file. Only `trust_pickle` lets the file run code.

    Without it, objects of the classes in `skipping`, and the usual ones of training scripts, are left empty.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise UsageError(f"{path}: no such checkpoint file")
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals([(_Skipped, name) for name in (*_BESIDE_WEIGHTS, *skipping)]):
            return torch.load(path, map_location="cpu", weights_only=not trust_pickle)
    except ModuleNotFoundError as error:
        raise UsageError(
            f"{path}: it was pickled with code that is not here (the module {error.name!r}); "
            "where that code is, save the model's state_dict(), or export it and use onnx:FILE"
        ) from error
    except pickle.UnpicklingError as error:
        raise UsageError(
            f"{path}: this is not a checkpoint of plain tensors, and loading it could run code; "
            "if you trust the file, add trust_pickle=true"
        ) from error
    except Exception as error:
        raise UsageError(f"{path}: cannot read this checkpoint: {one_line(error)}") from error


def weights_in(checkpoint: Any) -> Mapping[str, torch.Tensor]:
    """The state dict in what training scripts save, without the prefix that `DataParallel` adds."""
    for key in ("state_dict", "model_state_dict", "model"):
        if isinstance(checkpoint, Mapping) and isinstance(checkpoint.get(key), Mapping | torch.nn.Module):
            checkpoint = checkpoint[key]
    if isinstance(checkpoint, torch.nn.Module):
        checkpoint = checkpoint.state_dict()
    if not isinstance(checkpoint, Mapping):
        raise UsageError(f"the checkpoint holds a {type(checkpoint).__name__}, not a state dict")
    return {name.removeprefix("module."): value for name, value in checkpoint.items()}


def read_class_names(classes: str | Path | Sequence[str]) -> list[str]:
    """Class names from a list, from text such as `cat,dog`, or from a `.txt` or `.names` file with one a line."""
    if not isinstance(classes, str | Path):
        return list(classes)
    if isinstance(classes, str) and not classes.lower().endswith((".txt", ".names")):
        return [name.strip() for name in classes.split(",")]
    try:
        names = [line.strip() for line in Path(classes).expanduser().read_text("utf-8-sig").rstrip().splitlines()]
    except (OSError, UnicodeError) as error:
        raise UsageError(f"{classes}: cannot read these class names as UTF-8 text: {one_line(error)}") from error
    if not names:
        raise UsageError(f"{classes}: this file names no classes")
    return names
