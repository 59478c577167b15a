"""Fetching mmdet's checkpoints, reading them without running them, and putting them into a model."""

import re
import warnings
from collections.abc import Mapping
from http.client import HTTPException
from pathlib import Path
from typing import Any

import torch
from torch import nn

from art_od.core.errors import UsageError, abridged, one_line
from art_od.estimators.checkpoints import read_checkpoint, weights_in

# What mmengine's training log, which it saves beside the weights, is made of.
_TRAINING_LOG = ("mmengine.logging.history_buffer.HistoryBuffer", "builtins.getattr")
# Tensors that no detection depends on, and that a fitting checkpoint may have or lack.
_OPTIONAL = re.compile(
    r"^(ema_|data_preprocessor\.|dn_query_generator\.|roi_head\.(mask_|point_head))"
    r"|\.pooler\.|\.(num_batches_tracked|position_ids|relative_position_index)$"
)


def cache_path(url: str) -> Path:
    """Where mmdet itself keeps this checkpoint, so that neither downloads what the other has."""
    return Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])


def fetch(url: str) -> Path:
    path = cache_path(url)
    if not path.is_file():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(url, str(path))
        except (OSError, HTTPException) as error:
            raise UsageError(
                f"cannot download {url}: {one_line(error)}; save it as {path}, or add weights=FILE"
            ) from error
    return path


def read(path: str | Path, *, trust_pickle: bool) -> Any:
    return read_checkpoint(path, trust_pickle=trust_pickle, skipping=_TRAINING_LOG)


def class_names_in(checkpoint: Any) -> list[str] | None:
    """The names that training recorded, in the form of mmdet 3 or of mmdet 2."""
    meta = checkpoint.get("meta") if isinstance(checkpoint, Mapping) else None
    if not isinstance(meta, Mapping):
        return None
    recorded = {key.lower(): value for key, value in (meta.get("dataset_meta") or meta).items()}
    return as_names(recorded.get("classes"))


def as_names(classes: Any) -> list[str] | None:
    """`("cat")` for `("cat",)` is common in configs."""
    return [classes] if isinstance(classes, str) else list(classes) if isinstance(classes, list | tuple) else None


def fits(model: nn.Module, checkpoint: Any) -> bool:
    given = weights_in(checkpoint)
    shapes = {name: own.shape for name, own in model.state_dict().items() if not _OPTIONAL.search(name)}
    return all(getattr(given[name], "shape", None) == shapes[name] for name in shapes.keys() & given.keys())


def fill(model: nn.Module, checkpoint: Any, path: str | Path) -> None:
    """Unlike mmdet, refuse a checkpoint that leaves part of the model random: its scores would mean nothing."""
    given, own = weights_in(checkpoint), model.state_dict()
    for name in sorted(given.keys() & own.keys()):
        if (shape := tuple(getattr(given[name], "shape", ()))) != own[name].shape and not _OPTIONAL.search(name):
            raise UsageError(
                f"{path}: {name} is shaped {shape}, but the config needs {tuple(own[name].shape)}; "
                "check the config, and name the checkpoint's classes with classes="
            )
    fitting = {name: value for name, value in given.items() if name not in own or value.shape == own[name].shape}
    unmatched = model.load_state_dict(fitting, strict=False)
    missing, spare = ([name for name in names if not _OPTIONAL.search(name)] for names in unmatched)
    if missing:
        raise UsageError(f"{path}: this checkpoint is not for this config; it lacks {abridged(missing, 3)}")
    if deeper := [name for name in spare if name.startswith("backbone.")]:
        raise UsageError(f"{path}: this checkpoint is for another backbone; it also has {abridged(deeper, 3)}")
    if spare:
        warnings.warn(f"{path}: the config has no place for {abridged(spare, 3)}", stacklevel=2)
