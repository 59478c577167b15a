"""Sending calls and fitted attacks between the processes of one run, without the models that both sides hold."""

import io
import pickle
from collections.abc import Sequence
from typing import Any


def pack(value: Any, shared: Sequence[Any]) -> bytes:
    """`value`, in which each member of `shared` is only a position."""
    from ray import cloudpickle

    positions = {id(each): position for position, each in enumerate(shared)}

    class Packer(cloudpickle.Pickler):
        def persistent_id(self, part: Any) -> int | None:
            return positions.get(id(part))

    Packer(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue()


def unpack(data: bytes, shared: Sequence[Any]) -> Any:
    """The inverse of `pack`, with this side's own `shared` objects in those positions."""

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, position: int) -> Any:
            return shared[position]

    return Unpacker(io.BytesIO(data)).load()
