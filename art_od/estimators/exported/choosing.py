"""Finding out, on one photograph, which layouts a network's outputs fit."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import torch
from skimage.data import astronaut
from torch import Tensor

from art_od.core.batching import Size
from art_od.core.detections import Detections
from art_od.core.errors import UsageError, abridged, one_line
from art_od.core.plugins.manager import entries, find
from art_od.estimators.capabilities import Candidates
from art_od.estimators.exported.layouts.base import Layout
from art_od.estimators.exported.network import Network
from art_od.estimators.exported.options import Options
from art_od.estimators.exported.preparation import FREE_FITS, SETTINGS, Preparation, read_size
from art_od.estimators.query import frozen


@cache
@torch.inference_mode(False)
def photograph() -> Tensor:
    """A person and a face, in an image that is not square."""
    return torch.from_numpy(astronaut()[:384]).permute(2, 0, 1)[None].contiguous() / 255


@dataclass(frozen=True, eq=False)
class Probe:
    """The photograph, prepared for one layout, and what the network makes of it."""

    name: str
    layout: Layout
    preparation: Preparation
    pixels: Tensor
    outputs: list[Tensor]

    @property
    def size(self) -> Size:
        return self.pixels.shape[2], self.pixels.shape[3]

    @cached_property
    def found(self) -> Candidates | Detections:
        return self.decoded(self.outputs)

    @property
    def has_named_classes(self) -> bool:
        """Whether it has as many as the file or the user names. Final detections do not show that."""
        return isinstance(self.found, Detections) or self.layout.classes in (None, self.found.logits.shape[1])

    def decoded(self, outputs: list[Tensor]) -> Candidates | Detections:
        """It raises if the outputs do not fit the layout."""
        found = self.layout.read(outputs, self.size)
        if not ((found.scores >= 0) & (found.scores <= 1)).all():
            raise ValueError("its scores would not lie between 0 and 1")
        if not found.boxes.isfinite().all():
            raise ValueError("its boxes would not be finite")
        sides = found.boxes[:, 2:] - found.boxes[:, :2]
        if (sides < 0).float().mean() > 0.02 and isinstance(found, Candidates) and self.layout.nms is not None:
            raise ValueError("its boxes would end before they start")
        return found


def chosen_layout(network: Network, options: Options, classes: int | None) -> Probe:
    """The layout that `options` names, or else the only one that the file's metadata and outputs leave."""
    if options.layout is not None:
        probe = _probe(network, *_named(options.layout), options, classes)
        if (problem := _misfit(probe)) is None:
            return probe
        others = f"; it fits {_listed(names)}" if (names := fitting_layouts(network, probe)) else ""
        raise UsageError(f"its outputs, {_shapes(probe)}, do not fit the layout {probe.name}: {problem}{others}")
    first = _probe(network, "", Layout, options, classes)
    names = fitting_layouts(network, first)
    if len(names) == 1:
        return chosen_layout(network, replace(options, layout=names[0]), classes)
    if names:
        raise UsageError(f"its outputs fit the layouts {_listed(names)}; choose one with layout=NAME")
    raise UsageError(
        f"its outputs, {_shapes(first)}, are typical of no layout, so it may not be a detector; if it is, name one "
        f"with layout=NAME, of {', '.join(entry.name for entry in entries('layouts'))}"
    )


def fitting_layouts(network: Network, probe: Probe) -> list[str]:
    """Of those that can read the outputs, the ones that the evidence speaks for. Metadata outranks shapes."""
    readable = []
    for entry in entries("layouts"):
        try:
            other = replace(probe, name=entry.name, layout=entry.load()(network.metadata, probe.layout.classes))
        except UsageError:  # A layout that cannot be loaded disables only itself; `art-od list` says why.
            continue
        if _misfit(other) is None:
            readable.append(other)
    named = [each for each in readable if each.layout.is_named_by_metadata()]
    if len(named) == 1 and named[0].has_named_classes:
        return [named[0].name]
    typical = [each for each in named or readable if each.layout.recognises(probe.outputs, probe.size)]
    # If none has as many classes as are named, the names are wrong, which is said later.
    return [each.name for each in [each for each in typical if each.has_named_classes] or typical]


def _named(layout: Any) -> tuple[str, type[Layout]]:
    if isinstance(layout, type) and issubclass(layout, Layout):
        return layout.__name__, layout
    return str(layout), find("layouts", str(layout)).load()


def _probe(network: Network, name: str, kind: type[Layout], options: Options, classes: int | None) -> Probe:
    layout = kind(network.metadata, classes)
    preparation = _preparation(network, layout, options)
    device = next(network.parameters(), next(network.buffers(), torch.empty(0))).device
    pixels = preparation.apply(photograph().to(device)).pixels
    try:
        with torch.no_grad(), frozen(network):
            return Probe(name, layout, preparation, pixels, network.shipped(pixels))
    except UsageError:
        raise
    except Exception as error:
        advice = "" if all(network.fixed_size) else "; if it needs another size, give size=WIDTHxHEIGHT"
        shown = f"{pixels.shape[3]}x{pixels.shape[2]}"
        raise UsageError(f"it does not run on an image of {shown} ({last_line(error)}){advice}") from error


def last_line(error: Exception) -> str:
    """TorchScript puts its own traceback before the cause."""
    return one_line(type(error)(str(error).strip().rpartition("\n")[2]) if type(error) is RuntimeError else error)


def _preparation(network: Network, layout: Layout, options: Options) -> Preparation:
    given = None if options.size is None else read_size("size", options.size)
    known = given or recorded_size(network)
    free = known or read_size("size", layout.size)
    height, width = (fixed or side for fixed, side in zip(network.fixed_size, free, strict=True))
    if given not in (None, (height, width)):
        raise UsageError(f"its input is fixed at {width}x{height}, so it cannot take size={given[1]}x{given[0]}")
    usual = {name: getattr(layout, name) for name in SETTINGS}
    if layout.fit in FREE_FITS and (known or any(network.fixed_size)):
        usual["fit"] = "stretch"
    if network.black_level is not None:
        usual |= {"mean": -network.black_level, "std": 1}
    base = Preparation(size=(height, width), interpolation=layout.interpolation, **usual).changed(**usual)
    preparation = base.changed(**{name: getattr(options, name) for name in SETTINGS})
    if preparation.fit in FREE_FITS and any(network.fixed_size):
        raise UsageError(f"its input is fixed at {width}x{height}, so it cannot take fit={preparation.fit}")
    return preparation


def recorded_size(network: Network) -> Size | None:
    """Ultralytics writes `imgsz`, and YOLOv5 the whole `shape`."""
    recorded = network.metadata.get("imgsz") or network.metadata.get("shape")
    if all(network.fixed_size) or not isinstance(recorded, int | list | tuple):
        return None
    return read_size("its recorded size", recorded if isinstance(recorded, int) else recorded[-2:])


def _misfit(probe: Probe) -> str | None:
    try:
        _ = probe.found
    except Exception as error:
        return one_line(error).removeprefix("ValueError: ")
    return None


def _listed(names: list[str]) -> str:
    return " and ".join([", ".join(names[:-1]), names[-1]]) if len(names) > 1 else names[0]


def _shapes(probe: Probe) -> str:
    return abridged([str(tuple(each.shape)) for each in probe.outputs], 4) or "none"
