"""What every kind of result says about where it came from."""

import platform
from collections.abc import Iterable, Mapping
from datetime import datetime, timezone
from importlib.metadata import version
from typing import Any

import torch

from art_od import __version__
from art_od.core.identity import digest

FORMAT = 3
"""Of `results.json`."""
_LIBRARIES = ("adversarial-robustness-toolbox", "numpy", "pycocotools", "torch", "torchvision", "transformers")

Environment = dict[str, str | int]
"""Versions and hardware, by name."""


def envelope(kind: str, environment: Environment | None, content: Mapping[str, Any]) -> dict[str, Any]:
    """The content of a `results.json`."""
    return {"format": FORMAT, "kind": kind, "environment": environment, **content}


def data_digest(image_keys: Iterable[str]) -> str:
    """Identifies images with their annotations, whatever their files are called."""
    return digest(sorted(image_keys))


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds")


def environment(device: str) -> Environment:
    if device.startswith("cuda"):
        hardware = torch.cuda.get_device_name(device)
    else:
        capability = torch.backends.cpu.get_cpu_capability()
        hardware = f"{platform.machine()} CPU ({capability}), {torch.get_num_threads()} threads"
    return {
        "art-od": __version__,
        "python": platform.python_version(),
        **{library: version(library) for library in _LIBRARIES},
        "system": platform.system(),
        "device": device,
        "hardware": hardware,
    }
