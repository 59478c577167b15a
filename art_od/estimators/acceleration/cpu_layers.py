"""Layers for the accelerated path on x86 CPUs. Each computes what the layer that it replaces does, with frozen weights.

They call oneDNN directly, with weights packed once. Left to itself, torch repacks the weights in every call, and
sends small maps, 1x1 kernels on one thread and linear layers to routines that are two to eight times slower.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, pixel_unshuffle, scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

from art_od.estimators.acceleration.shortcuts import shortcuts_allowed

_LARGEST_COPY = 2**17  # Float32 weights. Packing larger ones gains 3 % of the time, and costs 10 % more memory.
_SMALLEST_PRODUCT = 2**22  # Float32 multiplications. With fewer, calling oneDNN costs more than it saves.
_LARGEST_ATTENTION = 2**21  # Pairs of tokens. Plain attention keeps them all for the backward pass.


def use_cpu_layers(model: nn.Module, *, bfloat16: bool = False) -> None:
    if not torch.backends.mkldnn.is_available() or not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return
    if bfloat16 and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        return
    for module in model.modules():
        if type(module) is nn.Linear and _holds_its_weights(module):
            module.__class__ = _Linear
        elif is_plain_convolution(module) and module.padding_mode == "zeros" and not isinstance(module.padding, str):
            module.__class__ = _Stem if _Stem.suits(module) else _Convolution
    for module in model.modules():
        if type(module) is nn.Sequential and _Rectified.suits(module):
            module.__class__ = _Rectified


def forget_kernels(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, _Packed):
            module._kernel = None


def unchanged(maps: Tensor) -> Tensor:
    """The `forward` of a norm that has been folded into its convolution."""
    return maps


def is_plain_convolution(module: nn.Module) -> bool:
    """Not one that rescales its weights or output, as weight standardisation does."""
    return isinstance(module, nn.Conv2d) and type(module).forward is nn.Conv2d.forward and _holds_its_weights(module)


def _holds_its_weights(layer: nn.Module) -> bool:
    """Pruning and weight norms compute them anew for each call."""
    return {"weight", "bias"} <= layer._parameters.keys()


def _channels_last(maps: Tensor) -> Tensor:
    return maps.contiguous(memory_format=torch.channels_last)


class _Kernel:
    """One convolution, and its gradient in the input."""

    def __init__(self, weight: Tensor, bias: Tensor | None, layer: Any = None, **changes: Any) -> None:
        self.weight, self.bias = _channels_last(weight.detach()), None if bias is None else bias.detach()
        defaults = {"stride": (1, 1), "padding": (0, 0), "dilation": (1, 1), "groups": 1}
        self.settings: dict[str, Any] = {key: getattr(layer, key, value) for key, value in defaults.items()} | changes
        self._geometry: list[Any] = [self.settings[key] for key in ("padding", "stride", "dilation", "groups")]
        self._keeps_copies = weight.dtype != torch.float32 or weight.numel() <= _LARGEST_COPY
        self._packed: Tensor | None = None
        self._reverse: _Kernel | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_packed": None}  # Packed weights have no storage to copy.

    def __call__(self, maps: Tensor, slope: float | None = None) -> Tensor:
        """With a `slope`, a leaky ReLU follows, and the gradient in the result may be overwritten: a shortcut."""
        return _Convolve.apply(_channels_last(maps.to(self.weight.dtype)), self, slope)

    def forward(self, maps: Tensor, slope: float | None = None) -> Tensor:
        if self._packed is None and self._keeps_copies:
            self._packed = torch.ops.mkldnn._reorder_convolution_weight(self.weight, *self._geometry, maps.shape)
        weight = self.weight if self._packed is None else self._packed
        then = ("none", []) if slope is None else ("leaky_relu", [slope])
        return torch.ops.mkldnn._convolution_pointwise.default(maps, weight, self.bias, *self._geometry, *then, "")

    def backward(self, gradient: Tensor, shape: torch.Size) -> Tensor:
        padding, stride, dilation, groups = self._geometry
        rest = [
            step * (size - 1) - own for size, step, own in zip(self.weight.shape[2:], dilation, padding, strict=True)
        ]
        # Torch's own routine is faster for a wide kernel into few channels, and it alone can be differentiated again.
        is_thin = shape[1] < 16 and self.weight.shape[2:] != (1, 1)
        if stride != (1, 1) or min(rest) < 0 or is_thin or gradient.requires_grad:
            maps = torch.empty(shape, dtype=gradient.dtype, memory_format=torch.channels_last)
            settings = (None, stride, padding, dilation, False, (0, 0), groups, (True, False, False))
            return torch.ops.aten.convolution_backward(gradient, maps, self.weight, *settings)[0]
        if not self._keeps_copies:
            transposed = torch.ops.mkldnn._convolution_transpose_pointwise.default
            return transposed(gradient, self.weight, None, padding, (0, 0), stride, dilation, groups, "none", [], "")
        if self._reverse is None:
            mirrored = self.weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1).flip(2, 3)
            self._reverse = _Kernel(mirrored, None, **{**self.settings, "padding": rest})
        return self._reverse.forward(gradient)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, kernel: _Kernel, slope: float | None) -> Tensor:
        ctx.kernel, ctx.shape, ctx.slope, ctx.owns_gradient = kernel, maps.shape, slope, False
        result = kernel.forward(maps, slope)
        if slope is not None:
            ctx.save_for_backward(result)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        if ctx.slope is not None:
            into = {"grad_input": gradient} if ctx.owns_gradient and not gradient.requires_grad else {}
            gradient = torch.ops.aten.leaky_relu_backward(gradient, ctx.saved_tensors[0], ctx.slope, True, **into)
        ctx.owns_gradient, source = False, ctx.next_functions[0][0]
        if type(source) is type(ctx):
            # It gets what is made here, or a sum with that. Nothing else holds either, and it is still in the cache.
            source.owns_gradient = True
        return ctx.kernel.backward(_channels_last(gradient), ctx.shape), None, None


class _Packed:
    """The kernel is made on first use, once the weights have their final type."""

    _kernel: _Kernel | None = None

    def make_kernel(self) -> _Kernel:
        raise NotImplementedError

    def kernel(self) -> _Kernel:
        if self._kernel is None:
            self._kernel = self.make_kernel()
        return self._kernel


class _Convolution(_Packed, nn.Conv2d):
    @property
    def _only_picks(self) -> bool:
        """Whether the stride merely skips pixels, which is cheaper to do first."""
        return self.kernel_size == (1, 1) and self.padding == (0, 0) and self.stride != (1, 1)

    def make_kernel(self) -> _Kernel:
        return _Kernel(self.weight, self.bias, self, stride=(1, 1) if self._only_picks else self.stride)

    def forward(self, input: Tensor) -> Tensor:
        if not input.is_cpu or input.ndim != 4 or not input.numel():
            return super().forward(input)
        if self._only_picks:
            # Picked as (N, H, W, C), so that the gradient is laid out as the maps are.
            input = input.permute(0, 2, 3, 1)[:, :: self.stride[0], :: self.stride[1]].permute(0, 3, 1, 2)
        return self.kernel()(input)


class _Rectified(nn.Sequential):
    """A convolution, its folded norm and a leaky ReLU, in one pass over the maps."""

    @staticmethod
    def suits(layers: nn.Sequential) -> bool:
        if len(layers) < 2:
            return False
        first, *between, last = layers
        is_plain = type(first) is _Convolution and not first._only_picks
        is_leaky = type(last) is nn.LeakyReLU and last.inplace and last.negative_slope > 0
        return is_plain and is_leaky and all(each.forward is unchanged for each in between)

    def forward(self, input: Tensor) -> Tensor:
        layers: list[Any] = list(self)
        # Hooks, and modes such as the soft backward pass, must see each layer.
        is_watched = torch.overrides.has_torch_function_unary(input) or any(each._forward_hooks for each in layers)
        if is_watched or not (shortcuts_allowed.get() and input.is_cpu and input.ndim == 4 and input.numel()):
            return super().forward(input)
        return layers[0].kernel()(input, layers[-1].negative_slope)


class _Stem(_Packed, nn.Conv2d):
    """ResNet's first convolution, on 2x2 blocks: a gradient into 3 channels leaves the CPU's lanes idle."""

    @staticmethod
    def suits(module: Any) -> bool:
        shape = (module.in_channels, module.kernel_size, module.stride, module.padding, module.dilation, module.groups)
        return shape == (3, (7, 7), (2, 2), (3, 3), (1, 1), 1)

    def make_kernel(self) -> _Kernel:
        return _Kernel(pixel_unshuffle(pad(self.weight, (1, 0, 1, 0)), 2), self.bias)

    def forward(self, input: Tensor) -> Tensor:
        if not input.is_cpu:
            return super().forward(input)
        height, width = input.shape[-2:]
        return self.kernel()(pixel_unshuffle(pad(input, (4, 2 + width % 2, 4, 2 + height % 2)), 2))


class _Linear(_Packed, nn.Linear):
    def make_kernel(self) -> _Kernel:
        return _Kernel(self.weight[:, :, None, None], self.bias)

    def forward(self, input: Tensor) -> Tensor:
        rows = input.numel() // self.in_features
        is_small = self.weight.dtype == torch.float32 and rows * self.weight.numel() < _SMALLEST_PRODUCT
        if not input.is_cpu or rows < 64 or is_small:
            return super().forward(input)
        result = self.kernel()(input.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2))
        return result.permute(0, 2, 3, 1).reshape(*input.shape[:-1], self.out_features)


class PlainAttention(TorchFunctionMode):
    """Attention as two matrix products, which use the CPU's bfloat16 units where the fused routine does not."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is scaled_dot_product_attention and len(args) == 3:
            query, key, value = args
            is_plain = not any(isinstance(each, Tensor) or each for name, each in kwargs.items() if name != "scale")
            if is_plain and query.shape[-2] * key.shape[-2] <= _LARGEST_ATTENTION:
                scale = kwargs.get("scale") or query.shape[-1] ** -0.5
                return ((query * scale) @ key.mT).softmax(-1) @ value
        return func(*args, **kwargs)
