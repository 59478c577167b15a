"""Running mmdet's own methods with other settings or cached inputs, while the model itself stays as it is."""

import copy
from typing import Any

from mmengine.utils import apply_to
from torch import is_tensor, nn


def variant(module: nn.Module, **changes: Any) -> Any:
    """A shallow copy of `module` with some attributes, methods or children replaced. It shares the weights."""
    twin = copy.copy(module)
    # Instance attributes are found before children, so anything may stand in for a child.
    vars(twin).update(changes)
    return twin


def returning(value: Any) -> Any:
    """A method that answers with `value`, whatever it is asked."""
    return lambda *_, **__: value


def only_image(outputs: Any, index: int, dim: int = 0) -> Any:
    """Nested batches of tensors, each cut down to a batch of one."""
    return apply_to(outputs, is_tensor, lambda batch: batch.narrow(dim, index, 1))
