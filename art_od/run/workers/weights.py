"""Noticing when a model's weights change, and putting them back."""

from collections import Counter, defaultdict
from typing import Any

import torch
from torch import Tensor, nn

_MOST_VALUES = 2**22  # Compared at once. Each comparison makes a device wait, and joining tensors takes memory.

_Place = tuple[Any, str, Tensor, torch.Size]


class Snapshot:
    """A copy of every parameter and buffer. Torch's own counters miss whatever is written through `.data`."""

    def __init__(self, model: nn.Module) -> None:
        groups: dict[Any, list[_Place]] = defaultdict(list)
        counts: Counter[Any] = Counter()
        for module in model.modules():
            for holder in (module._parameters, module._buffers):
                for name, tensor in holder.items():
                    if tensor is None or tensor.is_sparse or name in module._non_persistent_buffers_set:
                        continue
                    kind = (tensor.device, tensor.dtype)
                    counts[kind] += tensor.numel()
                    is_alone = tensor.is_cpu or tensor.is_quantized
                    key = (id(holder), name) if is_alone else (kind, counts[kind] // _MOST_VALUES)
                    groups[key].append((holder, name, tensor, tensor.shape))
        self._kept = [(places, _joined([place[2] for place in places]).clone()) for places in groups.values()]

    def restore(self) -> bool:
        """Whether anything had changed."""
        changed = [(places, values) for places, values in self._kept if not _holds(places, values)]
        for places, values in changed:
            parts = [values] if len(places) == 1 else values.split([shape.numel() for *_, shape in places])
            for (holder, name, tensor, shape), part in zip(places, parts, strict=True):
                tensor.data = part.clone().reshape(shape)
                holder[name] = tensor
        return bool(changed)


def _joined(tensors: list[Tensor]) -> Tensor:
    return tensors[0].detach() if len(tensors) == 1 else torch.cat([each.detach().flatten() for each in tensors])


def _holds(places: list[_Place], before: Tensor) -> bool:
    tensors = [holder[name] if name in holder else None for holder, name, *_ in places]  # noqa: SIM401 - scripts lack `get`.
    for now, (*_, shape) in zip(tensors, places, strict=True):
        if now is None or (now.device, now.dtype, now.shape) != (before.device, before.dtype, shape):
            return False
    values = _joined(tensors)  # type: ignore[arg-type]
    return torch.equal(values, before) or torch.allclose(values, before, 0, 0, equal_nan=True)
