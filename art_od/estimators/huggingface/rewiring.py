"""Changing how a transformers model runs for one pass, while the model itself stays as it is."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import batch_norm, binary_cross_entropy_with_logits
from torch.overrides import TorchFunctionMode


def stand_in(module: nn.Module, changes: Mapping[str, Any]) -> Any:
    """A shallow copy of `module` in which the attributes at these dotted paths are replaced."""
    result = copy.copy(module)
    # A wrapped `forward`, such as accelerate installs, is bound to the original and would skip the changes.
    vars(result).pop("forward", None)
    for path, value in changes.items():
        name, _, rest = path.partition(".")
        vars(result)[name] = stand_in(getattr(result, name), {rest: value}) if rest else value
    return result


def recording(layers: Sequence[nn.Module], outputs: list[Tensor]) -> list[Callable[..., Tensor]]:
    """Functions that run `layers`, and append what they return to `outputs`."""

    def run(layer: nn.Module, *args: Any, **kwargs: Any) -> Tensor:
        outputs.append(layer(*args, **kwargs))
        return outputs[-1]

    return [partial(run, layer) for layer in layers]


class WholeGradient(TorchFunctionMode):
    """Makes the gradient the true derivative, chiefly by making `detach` do nothing. No value changes.

    Decoders that refine boxes or pick their queries from the encoder cut those paths to steady their training. The
    outputs still depend on the image through them, so an attack that lacked them would overrate the model.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if func is Tensor.detach:
            return args[0]
        if func is binary_cross_entropy_with_logits and kwargs.get("reduction") == "none":
            # The varifocal loss's weights depend on the image, and torch has no derivative for this argument.
            weight = kwargs.pop("weight", None)
            return func(*args, **kwargs) * (1 if weight is None else weight)
        if func is Tensor.pow and isinstance(args[-1], float) and 0 < args[-1] < 1:
            return func(args[0].clamp(min=1e-30), args[-1])  # The root of an IoU of zero has an infinite slope.
        result = func(*args, **kwargs)
        if func is batch_norm and len(result) == 1 and result.requires_grad:
            # For a batch of one, torch's CPU kernel misreads a gradient that comes back transposed from tokens.
            result.register_hook(Tensor.contiguous)
        return result
