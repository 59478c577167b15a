"""Networks that torch runs itself: modules in memory, TorchScript files and exported programs."""

import json
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from art_od.core.errors import UsageError
from art_od.estimators.detector import Detector
from art_od.estimators.exported.archives import refuse_pickles, require_kind
from art_od.estimators.exported.assembling import assemble
from art_od.estimators.exported.choosing import last_line
from art_od.estimators.exported.metadata import read_metadata
from art_od.estimators.exported.network import Network, Trace
from art_od.estimators.exported.options import Options, file_loader

_ULTRALYTICS_METADATA = "config.txt"


class ModuleNetwork(Network):
    def __init__(self, module: nn.Module, *, metadata: Mapping[str, Any] | None = None, like: Any = None) -> None:
        """`like` is the input that a program was exported with."""
        super().__init__()
        self.module, self.metadata = module, dict(metadata or {})
        self._batch, self._dtype = 1, torch.float32
        if like is not None:
            batch, _, height, width = (side if isinstance(side, int) else None for side in like.shape)
            self._batch, self._dtype, self.fixed_size = batch or 1, like.dtype, (height, width)
        # torchvision's scripted detectors take a list of images, and have their NMS inside.
        schema = getattr(module.forward, "schema", None)
        self._takes_list = self.has_nms = schema is not None and str(schema.arguments[1].type) == "List[Tensor]"
        self._takes_batches: bool | None = False if self._takes_list or self._batch > 1 else None

    def forward(self, pixels: Tensor) -> Trace:
        outputs = self._outputs(pixels.expand(self._batch, -1, -1, -1))
        outputs = [each[:1] if self._batch > 1 and each.shape[:1] == (self._batch,) else each for each in outputs]
        return Trace(outputs, [], [])

    def traces(self, pixels: Tensor, *, only_before_nms: bool = False) -> list[Trace]:
        if len(pixels) > 1 and self._takes_batches is None:
            self._takes_batches = self._agrees_in_a_batch(pixels[:2])
        if len(pixels) == 1 or not self._takes_batches:
            return super().traces(pixels)
        by_output = [each.split(1) for each in self._outputs(pixels)]
        return [Trace(list(own), [], []) for own in zip(*by_output, strict=True)]

    def _outputs(self, pixels: Tensor) -> list[Tensor]:
        pixels = pixels.to(self._dtype)
        outputs = _tensors_in(self.module(list(pixels) if self._takes_list else pixels))
        return [each.float() if each.is_floating_point() else each for each in outputs]

    @torch.no_grad()
    def _agrees_in_a_batch(self, pair: Tensor) -> bool:
        """A trace may have the batch of its example written into it, and then fails or mixes the images up."""
        try:
            alone = [torch.cat(own) for own in zip(*map(self._outputs, pair.split(1)), strict=True)]
            torch.testing.assert_close(self._outputs(pair), alone, rtol=1e-3, atol=1e-3)
        except Exception:
            return False
        return all(len(each) == 2 for each in alone)


class ScriptNetwork(ModuleNetwork):
    suffixes = (".torchscript", ".pt", ".pth", ".ts", ".jit")

    def __init__(self, module: nn.Module, metadata: Mapping[str, Any], source: Path) -> None:
        super().__init__(module, metadata=metadata)
        self._source = source.absolute()

    def write(self, path: Path) -> None:
        """The source is read again, since this one has been converted to float32."""
        with zipfile.ZipFile(self._source) as archive:
            extra = {
                name.partition("/extra/")[2]: archive.read(name) for name in archive.namelist() if "/extra/" in name
            }
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*is deprecated")
            module = torch.jit.load(self._source, map_location="cpu")
            module.load_state_dict(self.module.state_dict())
            torch.jit.save(module, path, extra)


def from_module(module: nn.Module, options: Options) -> Detector:
    """Ultralytics' and YOLOv5's modules hold their `names`, and transformers' hold them in their configuration."""
    names = getattr(module, "names", None) or getattr(getattr(module, "config", None), "id2label", None)
    name = getattr(module, "original_name", type(module).__name__)
    try:
        return assemble(ModuleNetwork(module, metadata={"names": names}), options, name=name)
    except UsageError as error:
        raise UsageError(f"this {name}: {error}") from error


@file_loader
def load_torchscript(path: Path, options: Options) -> Detector:
    """A TorchScript file, read through a layout. Loading it runs the code in it."""
    require_kind(path, "torchscript")
    if not hasattr(torch.jit, "load"):
        raise UsageError(f"torch {torch.__version__} has dropped TorchScript; install torch 2.14, or export to ONNX")
    extra = {_ULTRALYTICS_METADATA: b""}
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*is deprecated")  # The user has the file, and cannot act on that.
            module = torch.jit.load(path, map_location="cpu", _extra_files=extra)
        metadata = json.loads(extra[_ULTRALYTICS_METADATA] or "{}")
    except Exception as error:
        raise UsageError(f"cannot read this TorchScript: {last_line(error)}") from error
    for parameter in module.parameters():
        parameter.requires_grad_(False)
    return assemble(ScriptNetwork(module.eval().float(), read_metadata(metadata), path), options, name=path.stem)


@file_loader
def load_program(path: Path, options: Options, *, trust_pickle: bool = False) -> Detector:
    """A .pt2 file of torch.export, read through a layout."""
    require_kind(path, "export")
    if not trust_pickle:
        refuse_pickles(path)
    try:
        with path.open("rb") as file:
            program = torch.export.load(file)
    except Exception as error:
        raise UsageError(f"cannot read this program: {last_line(error)}") from error
    names = program.graph_signature.user_inputs
    inputs = [node.meta["val"] for node in program.graph.nodes if node.op == "placeholder" and node.name in names]
    if len(inputs) != 1 or inputs[0].ndim != 4:
        raise UsageError("it must take one input, a batch of images as (N, 3, H, W)")
    return assemble(ModuleNetwork(program.module().requires_grad_(False), like=inputs[0]), options, name=path.stem)


def _tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [tensor for part in value for tensor in _tensors_in(part)]
    return [value] if isinstance(value, Tensor) else []
