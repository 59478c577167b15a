"""Rewriting a private copy of a model for fast input gradients."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights
from torch.utils._pytree import tree_map_only

from art_od.estimators.acceleration import self_check
from art_od.estimators.acceleration.cpu_layers import (
    PlainAttention,
    forget_kernels,
    is_plain_convolution,
    unchanged,
    use_cpu_layers,
)
from art_od.estimators.queryable import Acceleratable


@torch.inference_mode(False)
@torch.enable_grad()
def accelerated_model(original: Acceleratable, *, bfloat16: bool) -> nn.Module:
    """A copy of the detector's model, which has been compared with it. It raises if the two differ."""
    original = original.with_changes(preprocessing_operations=[], meter=None)
    model = original.copied_model()
    for weight in model.parameters():  # TorchScript modules refuse `requires_grad_`, and exported programs `eval`.
        weight.requires_grad_(False)
    for module in model.modules():
        module.training = False
    model.stays_frozen = True  # Nobody trains the copy, so queries need not check its flags.
    if next(model.parameters(), None) is None or not original.capabilities & {"loss", "candidates", "features"}:
        return model
    detector, expected = original.with_changes(model=model), self_check.read(original)

    def check(tolerance: self_check.Tolerance) -> None:
        self_check.compare(expected, self_check.read(detector), tolerance)
        forget_kernels(model)  # They were packed for the probe's size, and for the present type of the weights.

    _fold_batch_norms(detector)
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            module.weight.data = module.weight.data.contiguous(memory_format=torch.channels_last)
            if module.in_channels == 3:
                module.register_forward_pre_hook(_to_channels_last)
    if detector.device.type == "cpu":
        use_cpu_layers(model, bfloat16=bfloat16)
    detector._use_fast_layers()
    check(self_check.ROUNDED if detector.rounds_inside else self_check.EXACT)
    if bfloat16 and (parts := detector.bfloat16_modules()):
        for part in parts:
            _run_in_bfloat16(part, detector.device.type)
        check(self_check.ROUNDED)
    if detector.device.type == "cuda":
        from art_od.estimators.acceleration.replay import Replayed  # It checks each recording itself.

        for part in detector.replayable_modules():
            part.forward = Replayed(part.forward, detector.device, list(part.modules())[1:])
    return model


def _fold_batch_norms(detector: Acceleratable) -> None:
    """Fold each norm into the convolution that feeds it and nothing else, as seen on one probe image."""
    for convolution, norm in _foldable_pairs(detector):
        convolution.weight, convolution.bias = fuse_conv_bn_weights(
            convolution.weight, convolution.bias, *_statistics(norm)
        )
        norm.forward = unchanged


def _statistics(norm: Any) -> tuple[Tensor, Tensor, float, Tensor | None, Tensor | None]:
    return norm.running_mean, norm.running_var, getattr(norm, "eps", 1e-5), norm.weight, norm.bias


def _foldable_pairs(detector: Acceleratable) -> list[tuple[Any, Any]]:
    """Pairs are read off the autograd graph, because every framework has its own blocks and its own frozen norm."""
    made_by: dict[Any, nn.Module] = {}
    inputs_of_norms: list[tuple[Any, nn.Module]] = []
    calls: Counter[nn.Module] = Counter()

    def after_convolution(module: nn.Module, _: Any, output: Tensor) -> None:
        calls[module] += 1
        made_by[output.grad_fn] = module

    def after_norm(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        calls[module] += 1
        mean, variance, eps, weight, bias = _statistics(module)
        corner = (..., slice(4), slice(4))
        # Some norms also apply an activation, and cannot be folded.
        if output.ndim == 4 and torch.allclose(
            output[corner],
            nn.functional.batch_norm(inputs[0][corner], mean, variance, weight, bias, eps=eps),
            atol=1e-3,
        ):
            inputs_of_norms.append((inputs[0].grad_fn, module))

    # TorchScript runs its layers without Python, so they can be neither watched nor replaced.
    modules = [each for each in detector.model.modules() if not isinstance(each, torch.jit.ScriptModule)]
    norms = [module for module in modules if getattr(module, "running_var", None) is not None]
    if not norms:
        return []
    hooks = [module.register_forward_hook(after_norm) for module in norms]
    hooks += [module.register_forward_hook(after_convolution) for module in modules if is_plain_convolution(module)]
    try:
        readers = _count_readers(self_check.probe_outputs(detector)[1])
    finally:
        for hook in hooks:
            hook.remove()
    return [
        (made_by[node], norm)
        for node, norm in inputs_of_norms
        if node in made_by and readers[node] == calls[made_by[node]] == calls[norm] == 1
    ]


def _count_readers(outputs: list[Tensor]) -> Counter[Any]:
    """How many operations read the result of each node in the graph behind `outputs`."""
    readers: Counter[Any] = Counter()
    pending = list({output.grad_fn for output in outputs} - {None})
    while pending:
        for source, _ in pending.pop().next_functions:  # type: ignore[union-attr]
            readers[source] += 1
            if source is not None and readers[source] == 1:
                pending.append(source)
    return readers


def _to_channels_last(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return (inputs[0].contiguous(memory_format=torch.channels_last), *inputs[1:])


def _run_in_bfloat16(part: nn.Module, device_type: str) -> None:
    for module in part.modules():
        if isinstance(module, nn.Conv2d) and module.in_channels == 3:
            # bfloat16 has 8 bits, so it would round away a good share of the perturbation itself.
            module.forward = _Autocast(module.forward, device_type, torch.float32, torch.bfloat16)  # type: ignore[method-assign]
        elif isinstance(module, nn.Conv2d | nn.Linear):
            module.to(torch.bfloat16)
    part.forward = _Autocast(part.forward, device_type, torch.bfloat16, torch.float32)


class _Autocast:
    """A `forward` that computes in one type and returns another."""

    def __init__(self, forward: Callable[..., Any], device_type: str, inside: torch.dtype, after: torch.dtype) -> None:
        self.forward, self.device_type, self.inside, self.after = forward, device_type, inside, after

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        is_mixed = self.inside == torch.bfloat16
        attention = PlainAttention() if is_mixed and self.device_type == "cpu" else nullcontext()
        with torch.autocast(self.device_type, torch.bfloat16, enabled=is_mixed), attention:
            result = self.forward(*args, **kwargs)
        return tree_map_only(Tensor, lambda value: value.to(self.after) if value.is_floating_point() else value, result)
