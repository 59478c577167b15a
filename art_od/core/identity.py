"""Stable digests: what decides whether a stored result may be reused, and each image's seed."""

import functools
import hashlib
import inspect
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import PurePath
from types import CodeType
from typing import Any

import numpy as np
import torch


def digest(*values: Any) -> str:
    """A hash that is the same in every process for equal data, weights, settings and code."""
    hasher = hashlib.sha256()
    for chunk in _chunks(values, frozenset()):
        hasher.update(len(chunk).to_bytes(8, "little"))
        hasher.update(chunk)
    return hasher.hexdigest()[:32]


def derive_seed(*values: Any) -> int:
    return int(digest(*values)[:8], 16)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global Python, NumPy and torch generators, which stock ART draws from, and restore them after."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    on_cuda = device.type == "cuda"
    with torch.random.fork_rng(devices=[device] if on_cuda else []):
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if on_cuda:
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def _chunks(value: Any, parents: frozenset[int]) -> Iterator[bytes | memoryview]:
    if isinstance(value, bytes):
        yield value
    elif value is None or isinstance(value, str | int | float | PurePath):
        yield repr(value).encode()
    elif isinstance(value, torch.Tensor):
        yield f"{value.dtype}{tuple(value.shape)}".encode()
        if value.numel():
            yield value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data
    elif id(value) not in parents:
        parts = _parts(value)
        yield f"({len(parts)}".encode()
        for part in parts:
            yield from _chunks(part, parents | {id(value)})


def _parts(value: Any) -> list[Any]:
    """What identifies a compound value."""
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, Mapping):
        return sorted(value.items(), key=lambda item: str(item[0]))
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if isinstance(value, np.ndarray | np.generic):
        return [value.tolist()]
    if isinstance(value, type):
        return [value.__name__]
    if isinstance(value, torch.nn.Module):
        return [type(value), value.state_dict()]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if inspect.isfunction(value):
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__qualname__, value.__code__, value.__defaults__, value.__kwdefaults__, closure]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(getattr(value, "fingerprint", None), str):
        return [value.fingerprint]
    # Other objects count by their public settings, which leaves out caches and connections.
    settings = {} if inspect.ismodule(value) else getattr(value, "__dict__", {})
    return [type(value), {key: item for key, item in settings.items() if not key.startswith("_")}]
