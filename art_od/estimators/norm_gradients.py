"""A way round a fault in torch's batch norm on the CPU.

For a batch of one, its backward kernel misreads a gradient that comes back transposed from tokens, as in RT-DETR.
"""

from collections.abc import Iterable
from typing import Any

from torch import Tensor


def straighten_norm_gradients(outputs: Iterable[Tensor]) -> None:
    """Have each norm behind `outputs` get its gradient contiguous. It reads the graph, so it serves TorchScript too."""
    pending: list[Any] = [each.grad_fn for each in outputs if each.is_cpu]
    seen = {None}
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            pending += [source for source, _ in node.next_functions]
            if "BatchNorm" in node.name():
                node.register_prehook(_contiguous)


def _contiguous(gradients: tuple[Tensor | None, ...]) -> tuple[Tensor | None, ...]:
    return tuple(each if each is None or _is_plain(each) else each.contiguous() for each in gradients)


def _is_plain(maps: Tensor) -> bool:
    """Whether the stride of its batch axis is a true one, which is what the kernel goes by."""
    return maps.stride(0) * len(maps) == maps.numel()
