"""The network that a configuration describes, and its weights."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from art_od import UsageError
from art_od_darknet.config import Section
from art_od_darknet.heads import Head, RegionHead, YoloHead

_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "leaky": functools.partial(nn.LeakyReLU, 0.1, inplace=True),
    "linear": nn.Identity,
    "logistic": nn.Sigmoid,
    "mish": nn.Mish,
    "relu": nn.ReLU,
    "swish": nn.SiLU,
}
# Each changes what a convolution computes, or how its weights are stored.
_UNSUPPORTED = (
    *("xnor", "binary", "bin_output", "antialiasing", "coordconv", "flipped", "share_index"),
    *("stride_x", "stride_y", "dontload", "dontloadscales", "numload"),
)


class Route(nn.Module):
    def __init__(self, groups: int, group: int) -> None:
        super().__init__()
        self.groups, self.group = groups, group

    def forward(self, *maps: Tensor) -> Tensor:
        return torch.cat([each.chunk(self.groups, 1)[self.group] for each in maps], 1)


class Shortcut(nn.Module):
    def __init__(self, activation: nn.Module) -> None:
        super().__init__()
        self.activation = activation

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return self.activation(first + second)


class Reorg(nn.Module):
    """YOLOv2's space-to-depth, in Darknet's own order, which differs from `pixel_unshuffle`."""

    def __init__(self, stride: int) -> None:
        super().__init__()
        self.stride = stride

    def forward(self, maps: Tensor) -> Tensor:
        (count, _, height, width), stride = maps.shape, self.stride
        shuffled = maps.reshape(count, -1, height, stride, width, stride).permute(0, 3, 5, 1, 2, 4)
        return shuffled.reshape(count, -1, height // stride, width // stride)


class Network(nn.Module):
    def __init__(self, sections: list[Section]) -> None:
        super().__init__()
        net, *layers = sections
        if net.integer("channels", 3) != 3:
            raise net.error("must have channels=3")
        self.size = (net.integer("height"), net.integer("width"))
        self.layers = nn.ModuleList()
        self.heads: list[Head] = []
        # Outputs are numbered from 1, after the image, so each layer reads from lower numbers.
        self._sources: list[list[int]] = []
        self._head_outputs: list[int] = []
        self._channels = [3]
        self._header = b""
        for section in layers:
            self._add(section)
        if not self.heads:
            raise net.error("is followed by no [yolo] or [region] section, so this is not a detector")
        self._stages = self._find_stages(layers)
        returned = {*self._head_outputs, *self._stages}
        self._last_readers = {
            source: index for index, sources in enumerate(self._sources) for source in sources if source not in returned
        }

    def forward(self, pixels: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Each head's raw map, and the backbone's stages."""
        outputs = {0: pixels}
        for index, (layer, sources) in enumerate(zip(self.layers, self._sources, strict=True)):
            outputs[index + 1] = layer(*[outputs[source] for source in sources])
            # The next layer then writes to memory that is still in the cache.
            for source in sources:
                if self._last_readers.get(source) == index:
                    outputs.pop(source, None)
        return [outputs[index] for index in self._head_outputs], [outputs[index] for index in self._stages]

    def _add(self, section: Section) -> None:
        kind, sources = section.kind, [len(self.layers)]
        channels = self._channels[-1]
        layer: nn.Module = nn.Identity()
        if kind in ("convolutional", "conv"):
            layer, channels = _convolution(section, channels), section.integer("filters")
        elif kind in ("maxpool", "max"):
            stride = section.integer("stride", 1)
            size = section.integer("size", stride)
            padding = section.integer("padding", size - 1)
            border = nn.ConstantPad2d((padding // 2, padding - padding // 2) * 2, -torch.inf)
            layer = nn.Sequential(border, nn.MaxPool2d(size, stride))
        elif kind == "route":
            sources, layer = (
                self._named(section, "layers"),
                Route(section.integer("groups", 1), section.integer("group_id", 0)),
            )
            channels = sum(self._channels[source] for source in sources) // section.integer("groups", 1)
        elif kind == "shortcut":
            sources, layer = sources + self._named(section, "from"), Shortcut(_activation(section, "linear"))
            if [self._channels[source] for source in sources] != [channels] * 2 or "weights_type" in section.values:
                raise section.error("is supported only as the plain sum of two layers with equal filters")
        elif kind == "upsample":
            layer = nn.Upsample(scale_factor=section.integer("stride", 2))
        elif kind == "reorg":
            layer, channels = Reorg(section.integer("stride", 1)), channels * section.integer("stride", 1) ** 2
        elif kind in ("yolo", "region"):
            self._add_head(section, channels)
        elif kind != "dropout":
            raise section.error("is not supported")
        self.layers.append(layer)
        self._sources.append(sources)
        self._channels.append(channels)

    def _add_head(self, section: Section, channels: int) -> None:
        head = YoloHead(section, self.size) if section.kind == "yolo" else RegionHead(section)
        if channels != head.channels:
            raise section.error(f"needs filters={head.channels} in the layer before it, which has {channels}")
        before = self.layers[-1]
        if section.integer("new_coords", 0) and isinstance(before, nn.Sequential):
            before[-1] = nn.Identity()  # Such files apply the logistic function here; the head wants the logits.
        self.heads.append(head)
        self._head_outputs.append(len(self.layers))

    def _named(self, section: Section, key: str) -> list[int]:
        here = len(self.layers)
        indices = [int(index if index >= 0 else here + index) for index in section.numbers(key)]
        if not all(0 <= index < here for index in indices):
            raise section.error(f"has {key}={section.values[key]}, which names a layer that does not exist")
        return [index + 1 for index in indices]

    def _find_stages(self, layers: list[Section]) -> list[int]:
        """The last output at each of the four coarsest resolutions before the first head or upsampling."""
        ends: list[int] = []
        for index, section in enumerate(layers):
            if section.kind in ("upsample", "reorg") or index + 1 in self._head_outputs:
                return [*ends, index][-4:]
            if section.integer("stride", 1) > 1:
                ends.append(index)
        return ends

    def load_weights(self, path: Path) -> None:
        try:
            data = path.read_bytes()
        except OSError as error:
            raise UsageError(f"{path}: cannot read the weights: {error.strerror}") from error
        tensors = self._stored_tensors()
        sizes = [tensor.numel() for tensor in tensors]
        major, minor = (int.from_bytes(data[start : start + 4], "little") for start in (0, 4))
        header = 20 if major * 10 + minor >= 2 and major < 1000 and minor < 1000 else 16
        if len(data) != header + 4 * sum(sizes):
            raise UsageError(
                f"{path}: has {len(data):,} bytes, but the configuration needs {header + 4 * sum(sizes):,}; "
                "the file is cut short or belongs to another network"
            )
        values = torch.from_numpy(np.frombuffer(data, "<f4", offset=header).astype(np.float32))
        for tensor, part in zip(tensors, values.split(sizes), strict=True):
            tensor.data.copy_(part.view_as(tensor))
        self._header = data[:header]

    def write_weights(self, path: Path) -> None:
        values = torch.cat([tensor.detach().cpu().flatten() for tensor in self._stored_tensors()])
        path.write_bytes(self._header + values.numpy().astype("<f4").tobytes())

    def _stored_tensors(self) -> list[Any]:
        """In the order of a .weights file."""
        tensors: list[Any] = []
        for layer in self.layers:
            if isinstance(layer, nn.Sequential) and isinstance(convolution := layer[0], nn.Conv2d):
                norm = layer[1]
                has_norm = isinstance(norm, nn.BatchNorm2d)
                tensors += (
                    [norm.bias, norm.weight, norm.running_mean, norm.running_var] if has_norm else [convolution.bias]
                )
                tensors.append(convolution.weight)
        return tensors


def _convolution(section: Section, channels: int) -> nn.Sequential:
    for key in _UNSUPPORTED:
        if section.integer(key, 0):
            raise section.error(f"has {key}={section.values[key]}, which is not supported")
    filters, size, dilation = section.integer("filters"), section.integer("size", 1), section.integer("dilation", 1)
    has_norm, groups = bool(section.integer("batch_normalize", 0)), section.integer("groups", 1)
    if channels % groups or filters % groups:
        raise section.error(f"has groups={groups}, which does not divide {channels} channels and {filters} filters")
    padding = dilation * (size // 2 if section.integer("pad", 0) else section.integer("padding", 0))
    convolution = nn.Conv2d(
        channels, filters, size, section.integer("stride", 1), padding, dilation, groups, not has_norm
    )
    return nn.Sequential(convolution, *[nn.BatchNorm2d(filters)] * has_norm, _activation(section, "logistic"))


def _activation(section: Section, default: str) -> nn.Module:
    name = section.values.get("activation", default)
    if name not in _ACTIVATIONS:
        raise section.error(f"has activation={name}; supported are {', '.join(_ACTIVATIONS)}")
    return _ACTIVATIONS[name]()
