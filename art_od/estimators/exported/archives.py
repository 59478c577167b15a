"""Telling torch's archives apart, and finding pickles in one, without loading it."""

import io
import json
import zipfile
from pathlib import Path

import torch

from art_od.core.errors import UsageError

_PICKLED_OBJECTS = ("custom_obj_", "opaque_obj_")


def require_kind(path: Path, scheme: str) -> None:
    """Raise, with the scheme to use, unless `path` is an archive for `scheme`."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.rpartition("/")[2] for name in archive.namelist()}
    except zipfile.BadZipFile:
        raise UsageError("this is not a whole archive of torch's; it may be cut short, or of another format") from None
    found = "torchscript" if "constants.pkl" in names else "weights" if "data.pkl" in names else "export"
    if found == "weights":
        raise UsageError(
            "this is a checkpoint of torch.save, which holds no program; "
            "load it with its framework's scheme, such as ultralytics: or torchvision:"
        )
    if found != scheme:
        raise UsageError(f"this file is for the scheme {found}:, not {scheme}:")


def refuse_pickles(path: Path) -> None:
    """`torch.export.load` unpickles without restriction, so whatever it would unpickle must be plain tensors."""
    with zipfile.ZipFile(path) as archive:
        for name in _pickled_members(archive):
            try:
                if content := archive.read(name):
                    torch.load(io.BytesIO(content), map_location="meta", weights_only=True)
            except Exception:
                raise UsageError(
                    f"its part {name} is not plain tensors, and loading it could run code; "
                    "if you trust the file, add trust_pickle=true"
                ) from None


def _pickled_members(archive: zipfile.ZipFile) -> list[str]:
    members = []
    for name in archive.namelist():
        folder, _, file = name.rpartition("/")
        is_old_state = file in ("serialized_state_dict.json", "serialized_constants.json")
        if file.endswith(".pt") or file.startswith(_PICKLED_OBJECTS) or "/aotinductor/" in name or is_old_state:
            members.append(name)
        elif file.endswith(("_weights_config.json", "_constants_config.json")):
            payloads = json.loads(archive.read(name))["config"].values()
            members += [f"{folder}/{each['path_name']}" for each in payloads if each["use_pickle"]]
    return members
