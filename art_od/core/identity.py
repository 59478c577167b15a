"""Stable digests: what decides whether a stored result may be reused, and each image's seed."""

import dataclasses
import enum
import functools
import hashlib
import inspect
import linecache
import os
import random
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch


def digest(*values: Any) -> str:
    """A hash that is the same in every process for equal data, weights and settings.

    Any other object counts only by its `fingerprint`, or by its name. What it does has to be measured.
    """
    hasher = hashlib.sha256()
    for chunk in _chunks(values, frozenset()):
        hasher.update(len(chunk).to_bytes(8, "little"))
        hasher.update(chunk)
    return hasher.hexdigest()[:32]


def files_digest(texts: Iterable[str]) -> list[str]:
    """One for each of `texts` that is the path of a file."""
    return [sha256_of(Path(path))[:32] for path in filter(os.path.isfile, map(os.path.expanduser, texts))]


def sha256_of(path: Path) -> str:
    """As `sha256sum` prints it."""
    hasher = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            hasher.update(block)
    return hasher.hexdigest()


def source_digest(things: Iterable[Any]) -> str:
    """Of the source files, or notebook cells, that define these functions, classes and the classes of objects.

    art-od's own files are left out: versions stand for them, so that a run outlives an upgrade.
    """
    files, codes = set(), []
    things = [each.func if isinstance(each, functools.partial) else getattr(each, "__func__", each) for each in things]
    for owner in dict.fromkeys(
        each if inspect.isfunction(each) or isinstance(each, type) else type(each) for each in things
    ):
        for part in getattr(owner, "__mro__", [owner]):
            if (file := getattr(sys.modules.get(part.__module__), "__file__", None) or "").endswith(".py"):
                files.add(file)
            members = vars(part).values() if isinstance(part, type) else [part]
            codes += [each.__code__ for each in members if inspect.isfunction(each)]
    texts = set()
    for name in files | {code.co_filename for code in codes}:
        if not Path(name).is_relative_to(Path(__file__).parents[1]):
            linecache.checkcache(name)
            texts.add("".join(linecache.getlines(name)))
    return digest(texts - {""})


def derive_seed(*values: Any) -> int:
    return int(digest(*values)[:8], 16)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global Python, NumPy and torch generators, which stock ART draws from, and restore them after."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    others = [] if device.type in ("cpu", "meta") else [device]
    with torch.random.fork_rng(devices=others, device_type=device.type if others else "cuda"):
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        elif others:
            module = torch.get_device_module(device)
            (getattr(module, "manual_seed_all", None) or module.manual_seed)(seed)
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
            value = value.dequantize() if value.is_quantized else value.to_dense()
            yield value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data
    elif id(value) not in parents:
        parts = _parts(value)
        yield f"({len(parts)}".encode()
        for part in parts:
            yield from _chunks(part, parents | {id(value)})


def _on_host(values: Mapping[Any, Any]) -> dict[Any, Any]:
    """A state dict leaves its device in one copy for each type, since each copy waits."""
    groups: dict[Any, dict[Any, torch.Tensor]] = {}
    for name, value in values.items():
        if isinstance(value, torch.Tensor) and not value.is_cpu and not value.is_sparse and not value.is_quantized:
            groups.setdefault((value.device, value.dtype), {})[name] = value.detach()
    fetched = dict(values)
    for group in groups.values():
        parts = torch.cat([each.flatten() for each in group.values()]).cpu().split([e.numel() for e in group.values()])
        fetched |= {name: part.view(each.shape) for (name, each), part in zip(group.items(), parts, strict=True)}
    return fetched


def _parts(value: Any) -> list[Any]:
    """What identifies a compound value."""
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, Mapping):
        return sorted(_on_host(value).items(), key=lambda item: str(item[0]))
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if isinstance(value, np.ndarray | np.generic):
        return [value.tolist()]
    if isinstance(value, type):
        return [value.__name__]
    if isinstance(value, torch.nn.Module):
        return [type(value), value.state_dict()]
    if isinstance(getattr(value, "fingerprint", None), str):
        return [value.fingerprint]
    if dataclasses.is_dataclass(value):
        return [type(value), {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}]
    return [type(value), value.name if isinstance(value, enum.Enum) else getattr(value, "__qualname__", None)]
