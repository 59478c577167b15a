"""A torch device, `sim`, that computes on the CPU and is as strict as CUDA about where tensors lie.

It counts the kernels that are launched, and the calls at which a host would wait for a real device. Importing this
changes torch for the rest of the process, so the tests in this folder have a pytest run of their own.
"""

import ctypes
import inspect
import re
import traceback
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
import torchvision  # noqa: F401 - its operators get kernels too.
from torch.utils import backend_registration
from torch.utils._pytree import tree_map

NAME = "sim"
READ_VALUES = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount", "repeat_interleave", "nms"}
READ_VALUES |= {"_unique2", "unique_dim", "unique_consecutive"}
INDEXING = {"index", "index_put_", "_index_put_impl_"}
TAKE_HOST_SCALARS = {"fill_", "masked_fill_", "index_fill_", "where", "_index_put_impl_", "floor_divide"}
TAKE_HOST_SCALARS |= {name + end for name in ("eq", "ne", "lt", "le", "gt", "ge") for end in ("", "_")}
FLOATS_ONLY = {"mm", "bmm", "addmm", "baddbmm", "mv", "addmv", "dot", "convolution"}
NO_DATA = {"as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex", "set_", "is_set_to"}
CPU_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
PLUMBING = re.compile(r"/torch/|soft_backward|rewiring|core/devices")
GENERATOR = torch.Generator()


@dataclass
class Counts:
    kernels: int = 0
    waits: Counter = field(default_factory=Counter)
    """By the innermost line of Python outside torch."""
    doubles: int = 0
    """Uses of float64, which MPS lacks."""


_open_counts = []


@contextmanager
def counting():
    _open_counts.append(counts := Counts())
    try:
        yield counts
    finally:
        _open_counts.pop()


def _note(tensors, *, waits):
    for counts in _open_counts:
        counts.kernels += 1
        counts.doubles += any(each.dtype == torch.float64 and not each.is_cpu for each in tensors)
        if waits:
            frames = ((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(inspect.currentframe()))
            own = (f"{name}:{line}" for name, line in frames if name != __file__ and not PLUMBING.search(name))
            counts.waits[next(own, "a backward pass")] += 1


class _Backend(backend_registration._DummyBackendModule):
    def manual_seed_all(self, seed):
        GENERATOR.manual_seed(seed)

    def get_rng_state(self, device=None):
        return GENERATOR.get_state()

    def set_rng_state(self, state, device=None):
        GENERATOR.set_state(state)

    def get_amp_supported_dtype(self):
        return [torch.bfloat16]


backend_registration._setup_privateuseone_for_python_backend(NAME, backend_module=_Backend())
torch.autograd.set_multithreading_enabled(False)
_address = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _seen_from(tensor, *, host):
    """The same memory under the other device's name. In DLPack's struct, the device's code follows the data pointer."""
    capsule = torch._C._to_dlpack(tensor.resolve_conj() if tensor.is_conj() and not host else tensor)
    ctypes.c_int32.from_address(_address(capsule, b"dltensor") + 8).value = 1 if host else 12
    ctypes.c_int32.from_address(_address(capsule, b"dltensor") + 12).value = 0
    seen = torch._C._from_dlpack(capsule)
    return seen.conj() if host and tensor.is_conj() else seen


def _point_at(tensor, memory):
    move = torch.ops.aten.set_.source_Storage_storage_offset
    return move.redispatch(CPU_KEYS, tensor, memory.untyped_storage(), 0, memory.shape, memory.stride())


@contextmanager
def _below_autograd():
    with torch._C._AutoDispatchBelowADInplaceOrView(), torch._C.DisableTorchFunction():
        yield


class _Kernel:
    def __init__(self, operator):
        self.operator, self.name = operator, operator.overloadpacket.__name__
        self.arguments = {each.name: each for each in operator._schema.arguments}
        self.on_cuda = torch._C._dispatch_has_computed_kernel_for_dispatch_key(operator.name(), "CUDA")

    def __call__(self, *args, **kwargs):
        given, written = dict(zip(self.arguments, args, strict=False)) | kwargs, []
        tensors = [
            (key, each)
            for key, value in given.items()
            for each in (value if isinstance(value, list | tuple) else [value])
            if isinstance(each, torch.Tensor)
        ]
        self._check(tensors, given)
        picks = self.name in INDEXING and any(
            key == "indices" and (each.is_cpu or each.dtype in (torch.bool, torch.uint8)) for key, each in tensors
        )
        _note([each for _, each in tensors], waits=picks or self.name in READ_VALUES)
        if "generator" in self.arguments and "generator" not in list(given)[: len(args)]:
            kwargs["generator"] = GENERATOR
        args = [self._on_host(key, value, written) for key, value in zip(self.arguments, args, strict=False)]
        kwargs = {key: self._on_host(key, value, written) for key, value in kwargs.items()}
        with _below_autograd():
            result = self.operator(*args, **kwargs)
            for stand_in, own in written:
                if stand_in.shape != own.shape:
                    _point_at(own, _seen_from(stand_in, host=False))
            owners = {id(stand_in): own for stand_in, own in written}

            def on_device(value):
                if not isinstance(value, torch.Tensor):
                    return value
                return owners[id(value)] if id(value) in owners else _seen_from(value, host=False)

            return tree_map(on_device, result)

    def _check(self, tensors, given):
        takes_scalars = self.name in TAKE_HOST_SCALARS or torch.Tag.pointwise in self.operator.tags
        for key, each in tensors:
            is_free = (key == "indices" and self.name in INDEXING) or (takes_scalars and not each.ndim)
            if each.is_cpu and (not is_free or self._writes(key)):
                raise RuntimeError(f"{self.name}: {key} is on the CPU, and other tensors are on {NAME}")
        if not self.on_cuda or (self.name in FLOATS_ONLY and not tensors[0][1].is_floating_point()):
            raise RuntimeError(f"CUDA has no such {self.name}")
        if given.get("generator") is not None:
            raise RuntimeError(f"{self.name}: a CPU's generator cannot fill a tensor on {NAME}")

    def _writes(self, key):
        return bool((alias := self.arguments[key].alias_info) and alias.is_write)

    def _on_host(self, key, value, written):
        if isinstance(value, list | tuple):
            return [self._on_host(key, each, written) for each in value]
        if isinstance(value, torch.device):
            return torch.device("cpu")
        if not isinstance(value, torch.Tensor):
            # Python gets a number where torch has wrapped one as a tensor, and not every operator takes it back.
            is_wrapped = isinstance(value, int | float) and str(self.arguments[key].type) == "Tensor"
            return (
                torch.tensor(value)
                if is_wrapped and not torch._C._should_allow_numbers_as_tensors(self.name)
                else value
            )
        if value.is_cpu:
            return value
        stand_in = _seen_from(value, host=True) if value.numel() else torch.empty(value.shape, dtype=value.dtype)
        if self._writes(key):
            written.append((stand_in, value))
        return stand_in


def _copy_from(source, target, non_blocking=False):
    _note([source, target], waits=target.is_cpu or (source.is_cpu and not non_blocking))
    with _below_autograd():
        into, values = (each if each.is_cpu else _seen_from(each, host=True) for each in (target, source))
        into.copy_(values)
    return target


def _resize(tensor, size, memory_format=None):
    if tuple(size) == tensor.shape:
        return tensor
    return _point_at(tensor, _seen_from(torch.empty(size, dtype=tensor.dtype, memory_format=memory_format), host=False))


def _register():
    libraries = {space: torch.library.Library(space, "IMPL") for space in ("aten", "torchvision")}
    own = {"aten::_copy_from": _copy_from, "aten::resize_": _resize}
    names = {*torch._C._dispatch_get_registrations_for_dispatch_key("CPU"), *own}
    for name in names | {"aten::convolution", "aten::convolution_backward"}:
        space, packet, overload, *_ = [*name.replace("::", ".").split("."), "default"]
        if space in libraries and not torch._C._dispatch_has_kernel_for_dispatch_key(name, "CompositeImplicitAutograd"):
            operator = getattr(getattr(getattr(torch.ops, space), packet), overload)
            if packet in NO_DATA:
                own[name] = lambda *args, operator=operator, **kwargs: operator.redispatch(CPU_KEYS, *args, **kwargs)
            libraries[space].impl(operator, own.get(name) or _Kernel(operator), "PrivateUse1")
    return libraries


_LIBRARIES = _register()  # The kernels last as long as these do.


def _copied(tensor, memo, plain=torch.Tensor.__deepcopy__):
    """Torch's own would make a bare storage, for which this device has no allocator."""
    if tensor.device.type != NAME:
        return plain(tensor, memo)
    return memo.setdefault(id(tensor), tensor.detach().clone().requires_grad_(tensor.requires_grad))


torch.Tensor.__deepcopy__ = _copied
