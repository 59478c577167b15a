"""Choosing the hardware, and working on it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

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
    if device.type == "cuda":
        # Pinning keeps the strides, and refuses those of an expanded tensor, whose values share their memory.
        is_dense = values.is_contiguous() or torch.empty_like(values, device="meta").stride() == values.stride()
        values = (values if is_dense else values.contiguous()).pin_memory()
    return values.to(device, non_blocking=True)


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
    with _without_tf32(torch.backends.cudnn), _without_tf32(torch.backends.cuda.matmul):
        yield


@contextmanager
def _without_tf32(backend: Any) -> Iterator[None]:
    """Since 2.9 torch has a second switch, and refuses to read the first once they differ.

    Models still read the first, in `cudnn.flags`, so that one is used unless the user has turned to the second.
    """
    with ExitStack() as stack:
        try:
            if backend.allow_tf32:
                stack.callback(setattr, backend, "allow_tf32", True)
                backend.allow_tf32 = False
        except RuntimeError:
            for part in (backend.conv, backend.rnn) if backend is torch.backends.cudnn else (backend,):
                stack.callback(setattr, part, "fp32_precision", part.fp32_precision)
                part.fp32_precision = "ieee"
        yield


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
