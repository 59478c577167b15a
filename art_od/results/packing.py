"""Records that hold arrays, as safetensors: their plain values are JSON, and reading one runs no code."""

import dataclasses
import functools
import json
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy
import torch
from pydantic import ConfigDict, TypeAdapter

T = TypeVar("T")

_PLAIN_VALUES = "json"
_PLACEHOLDER = "$array"


def pack_record(record: object) -> bytes:
    """A dataclass of plain values, lists, dictionaries, bytes, arrays, tensors and further dataclasses."""
    arrays: dict[str, np.ndarray] = {}

    def set_aside(kind: str, array: np.ndarray) -> dict[str, list[str]]:
        name = str(len(arrays))
        arrays[name] = array.copy(order="C")
        return {_PLACEHOLDER: [kind, name]}

    def plain(value: Any) -> object:
        if isinstance(value, torch.Tensor):
            return set_aside("tensor", value.detach().cpu().numpy())
        if isinstance(value, np.ndarray):
            return set_aside("array", value)
        if isinstance(value, bytes):
            return set_aside("bytes", np.frombuffer(value, np.uint8))
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}

    text = json.dumps(record, default=plain)
    return safetensors.numpy.save({**arrays, _PLAIN_VALUES: np.frombuffer(text.encode(), np.uint8)})


def unpack_record(data: bytes, shape: type[T]) -> T:
    """The inverse of `pack_record`."""
    arrays = safetensors.numpy.load(data)

    def restored(members: dict[str, Any]) -> object:
        if _PLACEHOLDER not in members:
            return members
        kind, name = members[_PLACEHOLDER]
        if kind == "tensor":
            return torch.from_numpy(arrays[name].copy())
        return arrays[name].tobytes() if kind == "bytes" else arrays[name]

    plain = json.loads(arrays[_PLAIN_VALUES].tobytes(), object_hook=restored)
    (record,) = _list_adapter(shape).validate_python([plain])  # type: ignore[arg-type]
    return record


@functools.cache
def _list_adapter(shape: Any) -> TypeAdapter[Any]:
    # Pydantic takes settings for a list of dataclasses, and not for a bare one.
    return TypeAdapter(list[shape], config=ConfigDict(arbitrary_types_allowed=True))
