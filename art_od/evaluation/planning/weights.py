"""Noticing when a model's weights change, and putting them back."""

from typing import Any

import torch
from torch import Tensor, nn


class Snapshot:
    """A copy of every parameter and buffer. Torch's own counters miss whatever is written through `.data`."""

    def __init__(self, model: nn.Module) -> None:
        self._kept: list[tuple[Any, str, Tensor, Tensor]] = [
            (holder, name, tensor, tensor.detach().clone())
            for module in model.modules()
            for holder in (module._parameters, module._buffers)
            for name, tensor in holder.items()
            if tensor is not None and not tensor.is_sparse and name not in module._non_persistent_buffers_set
        ]

    def restore(self) -> bool:
        """Whether anything had changed."""
        changed = [kept for kept in self._kept if kept[1] not in kept[0] or not _same(kept[0][kept[1]], kept[3])]
        for holder, name, tensor, values in changed:
            tensor.data = values.clone()
            holder[name] = tensor
        return bool(changed)


def _same(now: Tensor | None, before: Tensor) -> bool:
    if now is None or now.device != before.device or now.dtype != before.dtype:
        return False
    return torch.equal(now, before) or (now.shape == before.shape and torch.allclose(now, before, 0, 0, equal_nan=True))
