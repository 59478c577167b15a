"""Private copies of a user's network."""

import copy
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

M = TypeVar("M", bound=nn.Module)


@torch.no_grad()  # Or the copy of a TorchScript module would hang on the original's graph.
def copied(model: M) -> M:
    """A deep copy. Pruning and weight norms keep a computed weight on their layer, which `deepcopy` alone refuses."""
    attributes = (value for module in model.modules() for value in vars(module).values())
    computed: dict[int, Any] = {
        id(value): value.detach().clone() for value in attributes if isinstance(value, Tensor) and not value.is_leaf
    }
    return copy.deepcopy(model, computed)
