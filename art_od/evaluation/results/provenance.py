"""What every kind of result says about where it came from."""

import platform
from collections.abc import Iterable
from datetime import datetime, timezone
from importlib.metadata import version
from typing import Any

import torch

from art_od import __version__
from art_od.core.identity import digest
from art_od.datasets.base import Dataset

FORMAT = 1
_LIBRARIES = ("adversarial-robustness-toolbox", "numpy", "pycocotools", "torch", "torchvision", "transformers")


def envelope(kind: str, environment: dict[str, Any] | None, content: dict[str, Any]) -> dict[str, Any]:
    """The content of a `results.json`. Each of its `rows` holds its own `provenance`."""
    return {"format": FORMAT, "kind": kind, "environment": environment, **content}


def provenance(victim: str | None, images: Iterable[str], created: str | None, device: str | None) -> dict[str, Any]:
    """`victim` is the detector's digest, and `images` are the keys of the images with their annotations."""
    return {"victim_digest": victim, "data_digest": data_digest(images), "created": created, "device": device}


def data_digest(images: Iterable[str]) -> str:
    return digest(sorted(images))


def about_key(slot: str) -> str:
    """Of the store's document with what only the report says of a row. Earlier releases wrote none."""
    return f"about:{slot}"


def about_data(dataset: Dataset) -> dict[str, Any]:
    """What a report says of a data set, beside its name and digest."""
    return {"annotations": dataset.annotation_path, "whole": dataset.whole_size}


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds")


def environment(device: str) -> dict[str, Any]:
    on_cuda = device.startswith("cuda")
    processor = (
        f"{platform.machine()} CPU ({torch.backends.cpu.get_cpu_capability()}), {torch.get_num_threads()} threads"
    )
    return {
        "art-od": __version__,
        "python": platform.python_version(),
        **{library: version(library) for library in _LIBRARIES},
        "system": platform.system(),
        "device": device,
        "hardware": torch.cuda.get_device_name(device) if on_cuda else processor,
    }
