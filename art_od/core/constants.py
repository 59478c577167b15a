"""Small constant tensors, made once for each device."""

from collections.abc import Iterable
from functools import lru_cache

import torch
from torch import Tensor

from art_od.core.devices import sent


def constant(values: Iterable[float], like: Tensor) -> Tensor:
    """`values` with the type and device of `like`. Callers share the result, so it must not be changed."""
    return _constant(tuple(map(float, values)), like.dtype, like.device)


@lru_cache(maxsize=256)
@torch.inference_mode(False)  # Or a later backward pass could not use it.
def _constant(values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    return sent(torch.tensor(values, dtype=dtype), device)
