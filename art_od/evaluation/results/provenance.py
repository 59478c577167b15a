"""The versions and hardware that a run states."""

import platform
from importlib.metadata import version
from typing import Any

import torch

from art_od import __version__

_LIBRARIES = ("adversarial-robustness-toolbox", "numpy", "pycocotools", "torch", "torchvision", "transformers")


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
