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
    """Whether the hardware computes in bfloat16, and faster than in float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and _cpu_gains_from_bfloat16()


def _cpu_gains_from_bfloat16() -> bool:
    # Intel's vector units take twice as long in bfloat16, so there only AMX pays. Virtual machines often hide it.
    name = torch.cpu.get_capabilities()["cpu_name"] if hasattr(torch.cpu, "get_capabilities") else ""
    # Only private functions tell. Without them, float32 is the safe choice.
    has_amx, has_vectors = (getattr(torch.cpu, f"_is_{unit}_supported", bool)() for unit in ("amx_tile", "avx512_bf16"))
    return has_amx or (has_vectors and "Intel" not in name)
