"""Choosing the hardware."""

import torch

from art_od.core.errors import UsageError, one_line


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """`auto` is CUDA where present, then MPS, then the CPU. Any other name is checked."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UsageError(f"device {str(name)!r} cannot be used: {one_line(error)}") from error


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
