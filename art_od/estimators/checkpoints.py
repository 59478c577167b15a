"""Reading users' weights and class names without running anything in the files."""

import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from art_od.core.errors import UsageError, one_line


def read_checkpoint(path: str | Path, *, trust_pickle: bool = False) -> Any:
    """The contents of a `.safetensors` or `torch.save` file. Only `trust_pickle` lets the file run code."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise UsageError(f"{path}: no such checkpoint file")
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        return torch.load(path, map_location="cpu", weights_only=not trust_pickle)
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
        return [line.strip() for line in Path(classes).read_text("utf-8-sig").rstrip().splitlines()]
    except (OSError, UnicodeError) as error:
        raise UsageError(f"{classes}: cannot read these class names as UTF-8 text: {one_line(error)}") from error
