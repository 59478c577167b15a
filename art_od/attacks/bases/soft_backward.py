"""A backward pass that describes a large step better than the exact gradient does. No forward value changes.

The exact gradient holds only until the next activation switches, and a step of several levels switches many.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from art_od.attacks.bases.soft_activations import ACTIVATIONS, softened

_ADDITIONS = (torch.add, Tensor.add, Tensor.add_, Tensor.__add__, Tensor.__iadd__)
_SOFTMAXES = (torch.softmax, Tensor.softmax, functional.softmax)
_PRODUCTS = (torch.matmul, Tensor.matmul, Tensor.__matmul__, torch.bmm, torch.baddbmm, torch.einsum)
_GATHERS = (torch.topk, Tensor.topk, torch.gather, Tensor.gather)
_ATTENTIONS = (functional.scaled_dot_product_attention, functional.multi_head_attention_forward)
_WATCHED = frozenset([*ACTIVATIONS, *_ADDITIONS, *_SOFTMAXES, *_PRODUCTS, *_GATHERS, *_ATTENTIONS])

BRANCH_WEIGHT = 0.6
"""The share of its gradient that a transformer's residual branch keeps, beside the skip connection's whole."""


class SoftBackward(TorchFunctionMode):
    """Run a forward pass inside this. `strength` goes from 1, for the largest steps, to 0, the exact gradient.

    It sees torch's own functions, so it works on any model without changing it, and leaves alone what it does not know.
    """

    def __init__(self, strength: float = 1.0) -> None:
        super().__init__()
        self.strength = strength
        self._last_product: tuple[int, ...] = ()
        self._not_patches: set[int] = set()
        """The lengths of sequences that are object queries or words."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func not in _WATCHED or not self.strength or not torch.is_grad_enabled():
            return func(*args, **kwargs)
        first = args[0] if args else None
        if count := self._attends_among(func, args):
            # Queries and words start out the same for every image, or are chosen among the patches.
            if not args[0].requires_grad:
                self._not_patches.add(count)
            elif count not in self._not_patches:
                looking = 1 if func in _SOFTMAXES else 2
                args = (*map(self._damped, args[:looking]), *args[looking:])
        elif isinstance(first, Tensor) and first.requires_grad and first.ndim >= 3:
            if (activated := softened(func, args, kwargs, self.strength)) is not None:
                return activated
            if func in _ADDITIONS and len(args) == 2 and first.ndim == 3:
                self._damp_branch(*args)
        result = func(*args, **kwargs)
        if func in _PRODUCTS:
            self._last_product = result.shape[-2:]
        elif func in _GATHERS and isinstance(first, Tensor) and first.requires_grad:
            self._not_patches.update((result if isinstance(result, Tensor) else result[0]).shape[1:2])
        return result

    def _attends_among(self, func: Any, args: Any) -> int:
        """How many tokens look at each other in this call, if any do."""
        if func is functional.scaled_dot_product_attention and len(args) >= 3:
            looking, seen = args[0].shape[-2], args[1].shape[-2]
        elif func is functional.multi_head_attention_forward:
            looking, seen = len(args[0]), len(args[1])
        elif func in _SOFTMAXES and args and args[0].ndim >= 3 and args[0].shape[-2:] == self._last_product:
            looking, seen = args[0].shape[-2:]
        else:
            return 0
        return looking if looking == seen else 0

    def _damped(self, values: Tensor) -> Tensor:
        """Where attention looks is the most brittle path, so the gradient goes through what it carries instead."""
        if self.strength == 1:
            return values.detach()
        values = values.view_as(values)
        if values.requires_grad:
            values.register_hook(lambda gradient: gradient * (1 - self.strength))
        return values

    def _damp_branch(self, first: Tensor, second: Any) -> None:
        if isinstance(second, Tensor) and first.shape == second.shape and _is_ordered(first) and _is_ordered(second):
            skip, branch = sorted((first, second), key=lambda each: each.grad_fn._sequence_nr())  # type: ignore[union-attr]
            if _is_made_from(branch.grad_fn, skip.grad_fn):
                branch.register_hook(lambda gradient: gradient * (1 - self.strength * (1 - BRANCH_WEIGHT)))


def _is_ordered(values: Tensor) -> bool:
    """Whether torch tells when `values` was made, which it does only through a private method."""
    return hasattr(values.grad_fn, "_sequence_nr")


def _is_made_from(node: Any, source: Any) -> bool:
    seen, pending = set(), [node]
    while pending:
        if (node := pending.pop()) is source:
            return True
        if node is not None and node not in seen and node._sequence_nr() > source._sequence_nr():
            seen.add(node)
            pending += [parent for parent, _ in node.next_functions]
    return False
