"""Choosing the hardware, and working on it."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from art_od.core.errors import UsageError, one_line


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """`auto` is CUDA where present, then MPS, then the CPU. Any other name is checked."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UsageError(f"device {str(name)!r} cannot be used: {one_line(error)}") from error


def sent(values: Tensor, device: torch.device | str) -> Tensor:
    """`values` on `device`. A plain copy from the host would first wait until the device has finished all its work."""
    device = torch.device(device)
    if not values.is_cpu or not copies_ahead(device):
        return values.to(device)
    return (values.pin_memory() if device.type == "cuda" else values).to(device, non_blocking=True)


def copies_ahead(device: torch.device) -> bool:
    """Whether a copy to `device` may run later. MPS would read the host's memory after it has been freed."""
    return device.type not in ("cpu", "mps")


def is_out_of_memory(error: BaseException) -> bool:
    """MPS, the CPU and CUDA's own libraries say so only in words."""
    signs = ("out of memory", "can't allocate memory", "_ALLOC_FAILED")
    return isinstance(error, torch.OutOfMemoryError) or any(sign in str(error) for sign in signs)


@contextmanager
def true_float32() -> Iterator[None]:
    """By default CUDA rounds the inputs of a float32 convolution to TF32, which has 11 bits."""
    cudnn, products = torch.backends.cudnn, torch.backends.cuda.matmul
    # Since 2.9 torch has a new switch, and refuses to read the old one once that has been used.
    parts, name, off = [cudnn, products], "allow_tf32", False
    if hasattr(cudnn, "conv"):
        parts, name, off = [cudnn.conv, cudnn.rnn, products], "fp32_precision", "ieee"  # type: ignore[assignment]
    before = [getattr(part, name) for part in parts]
    try:
        for part in parts:
            setattr(part, name, off)
        yield
    finally:
        for part, value in zip(parts, before, strict=True):
            setattr(part, name, value)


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
