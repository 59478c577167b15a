"""mmcv's compiled operators: the user's own where mmcv has them, and otherwise the same sums in torch.

mmcv-lite has all the Python of `mmcv.ops`, and lacks only the binary module `mmcv._ext`.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from types import SimpleNamespace
from typing import Any

import torch
from mmengine.utils import to_2tuple
from torch import Tensor
from torch.nn.functional import one_hot
from torchvision import ops

from art_od.core.constants import constant
from art_od.core.errors import UsageError, one_line


@contextmanager
def importable() -> Iterator[bool]:
    """Inside, `mmcv.ops` has been imported, and modules that need it can be. It yields whether mmcv is compiled."""
    compiled = find_spec("mmcv._ext") is not None
    if not compiled:
        stand_in = sys.modules["mmcv._ext"] = module_from_spec(ModuleSpec("mmcv._ext", None))
        vars(stand_in).update(nms=nms, __getattr__=_missing)
    try:
        try:
            import_module("mmcv.ops")
        except ImportError as error:
            raise UsageError(
                f"mmcv {sys.modules['mmcv'].__version__} was not compiled for torch {torch.__version__} "
                f"({one_line(error)}); uninstall mmcv, then in the art-od checkout run: pip install '.[mmdet]'"
            ) from error
        yield compiled
    finally:
        if not compiled:
            del sys.modules["mmcv._ext"]


def replacements(compiled: bool) -> Iterator[tuple[Any, str, Any]]:
    """Each module, the name under which it holds an operator, and what is to stand there."""
    # Replacing whole functions leaves the backward pass to autograd, which repeats no work.
    by_module: dict[str, Callable[..., Tensor]] = {
        "roi_align": roi_align,
        "deform_conv": deform_conv2d,
        "modulated_deform_conv": modulated_deform_conv2d,
        "focal_loss": sigmoid_focal_loss,
    }
    modules = [module for name, module in sys.modules.items() if name.startswith(("mmcv.ops", "mmdet."))]
    for module_name, served in by_module.items():
        original = getattr(sys.modules[f"mmcv.ops.{module_name}"], served.__name__)
        function = _on_plain_tensors(original if compiled else served)
        yield from ((each, name, function) for each in modules for name, held in vars(each).items() if held is original)
    attention = sys.modules["mmcv.ops.multi_scale_deform_attn"]
    attend = attention.MultiScaleDeformableAttnFunction.apply if compiled else deformable_attention
    yield attention, "MultiScaleDeformableAttnFunction", SimpleNamespace(apply=_on_plain_tensors(attend))


def _on_plain_tensors(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The accelerated path makes channels-last and bfloat16 tensors, which the compiled kernels misread or refuse."""

    def plain(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        return (value.float() if value.dtype == torch.bfloat16 else value).contiguous()

    return lambda *arguments: function(*map(plain, arguments))


def _missing(name: str) -> Callable[..., Any]:
    """mmcv checks on import that every operator exists, so one that we lack may only fail when it is called."""
    if name.startswith("__"):
        raise AttributeError(name)

    def refuse(*_: Any, **__: Any) -> None:
        raise _needs_compiled(name)

    return refuse


def _needs_compiled(operator: str) -> UsageError:
    return UsageError(f"this model uses the operator {operator!r}, which needs a compiled mmcv 2.1 and not mmcv-lite")


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    return ops.nms(boxes + constant([0, 0, offset, offset], boxes), scores, iou_threshold)


def roi_align(
    maps: Tensor, rois: Tensor, size: Any, scale: float = 1.0, samples: int = 0, pool: str = "avg", aligned: bool = True
) -> Tensor:
    if pool != "avg":
        raise _needs_compiled(f"roi_align with {pool} pooling")
    return ops.roi_align(maps, rois, size, scale, samples, aligned)


def deform_conv2d(
    maps: Tensor, offset: Tensor, weight: Tensor, stride: Any = 1, padding: Any = 0, dilation: Any = 1, *_: Any
) -> Tensor:
    return ops.deform_conv2d(maps, offset, weight, None, stride, padding, dilation)


def modulated_deform_conv2d(
    maps: Tensor,
    offset: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    *_: Any,
) -> Tensor:
    axes = zip(maps.shape[2:], weight.shape[2:], *map(to_2tuple, (stride, padding, dilation)), strict=True)
    height, width = ((side + 2 * pad - gap * (kernel - 1) - 1) // step + 1 for side, kernel, step, pad, gap in axes)

    def as_the_kernel_reads(values: Tensor) -> Tensor:
        # GLIP passes the offsets of a larger level, and was trained with a kernel that reads their first values.
        return values.flatten(1)[:, : values.shape[1] * height * width].reshape(len(values), -1, height, width)

    offset, mask = as_the_kernel_reads(offset), as_the_kernel_reads(mask)
    return ops.deform_conv2d(maps, offset, weight, bias, stride, padding, dilation, mask)


def sigmoid_focal_loss(
    logits: Tensor,
    labels: Tensor,
    gamma: float = 2.0,
    alpha: float = 0.25,
    weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """mmdet calls this for CUDA tensors only. The label after the last class is the background."""
    if weight is not None:
        raise _needs_compiled("sigmoid_focal_loss with class weights")
    loss = ops.sigmoid_focal_loss(logits, one_hot(labels, logits.shape[1] + 1)[:, :-1].to(logits), alpha, gamma)
    return loss if reduction == "none" else loss.sum() / (len(logits) if reduction == "mean" else 1)


def deformable_attention(value: Tensor, shapes: Tensor, _: Tensor, places: Tensor, weights: Tensor, __: int) -> Tensor:
    """mmcv calls this for CUDA tensors only, and otherwise its own torch version."""
    from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch

    return multi_scale_deformable_attn_pytorch(value, shapes, places, weights)
