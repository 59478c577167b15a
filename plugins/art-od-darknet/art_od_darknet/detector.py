"""A Darknet network as an art-od detector."""

from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from art_od import Candidates, Detections, Detector, Frame, Pass, UsageError
from art_od_darknet.config import read_config, read_lines
from art_od_darknet.heads import Grid
from art_od_darknet.network import Network


@lru_cache(maxsize=256)
@torch.inference_mode(False)
def _for_corners(x: float, y: float, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor([x, y, x, y], dtype=dtype, device=device)


class DarknetPass(Pass):
    def __init__(self, detector: "DarknetDetector", images: Tensor) -> None:
        super().__init__(detector, images)
        (height, width), (rows, columns) = self.size, self.model.size
        self.placing = self.frame(detector, self.size)
        inner, (left, _, top, _) = self.placing.inner, self.placing.border
        # A share of the network's input is `pixels * scale + shift`.
        kind = images.dtype, images.device
        self.scale = _for_corners(inner[1] / width / columns, inner[0] / height / rows, *kind)
        self.shift = _for_corners(left / columns, top / rows, *kind)

    @classmethod
    def frame(cls, detector: Any, size: tuple[int, int]) -> Frame:
        (height, width), (rows, columns) = size, detector.model.size
        fit = min(rows / height, columns / width)
        inner = (max(1, round(height * fit)), max(1, round(width * fit))) if detector.letterbox else (rows, columns)
        top, left = (rows - inner[0]) // 2, (columns - inner[1]) // 2
        border = (left, columns - inner[1] - left, top, rows - inner[0] - top)
        return Frame(inner=inner, border=border, fill=(0.5,) * 3, clips=("predictions",))

    @cached_property
    def outputs(self) -> tuple[list[Tensor], list[Tensor]]:
        return self.model(self.placing.apply(self.images))

    @cached_property
    def grids(self) -> list[Grid]:
        return [head.decode(maps) for head, maps in zip(self.model.heads, self.outputs[0], strict=True)]

    def candidates(self) -> list[Candidates]:
        return Candidates.from_sigmoid(
            (torch.cat([grid.boxes for grid in self.grids], 1) - self.shift) / self.scale,
            torch.cat([head.class_logits(grid) for head, grid in zip(self.model.heads, self.grids, strict=True)], 1),
            torch.cat([grid.raw[..., 4] for grid in self.grids], 1),
        ).unbind()

    def predictions(self) -> list[Detections]:
        found, corner = super().predictions(), _for_corners(*self.size[::-1], self.images.dtype, self.images.device)
        boxes = torch.cat([each.boxes for each in found]).clamp(min=0).minimum(corner).split([*map(len, found)])
        return [replace(each, boxes=own) for each, own in zip(found, boxes, strict=True)]

    def loss(self, targets: list[Detections]) -> list[dict[str, Tensor]]:
        boxes = pad_sequence([each.boxes for each in targets], batch_first=True) * self.scale + self.shift
        labels = pad_sequence([each.labels for each in targets], batch_first=True, padding_value=-1)
        parts = [head.loss(grid, boxes, labels) for head, grid in zip(self.model.heads, self.grids, strict=True)]
        totals = {name: torch.stack([part[name] for part in parts]).sum(0) for name in parts[0]}
        return [dict(zip(totals, own, strict=True)) for own in zip(*totals.values(), strict=True)]

    def features(self) -> list[list[Tensor]]:
        return [list(stages) for stages in zip(*self.outputs[1], strict=True)]


class DarknetDetector(Detector):
    pass_type = DarknetPass
    confidence = 0.2
    file_suffixes = (".weights",)
    file_option = "weights"

    def __init__(self, network: Network, *, class_names: list[str], letterbox: bool, nms: float, config: Any) -> None:
        super().__init__(network, class_names=class_names)
        self.letterbox, self.nms_threshold, self._config = letterbox, nms, config

    def settings(self) -> dict[str, Any]:
        return {"letterbox": self.letterbox, "config": self._config}

    def write(self, path: Path) -> None:
        self.model.write_weights(path)

    def replayable_modules(self) -> list[nn.Module]:
        return [self.model]


def load(
    target: str,
    *,
    weights: str | None = None,
    names: str | None = None,
    size: int | None = None,
    letterbox: bool | None = None,
    nms: float = 0.45,
) -> Detector:
    """YOLOv2, v3 or v4 from a Darknet .cfg, with its .weights and .names beside it."""
    path = Path(target).expanduser()
    sections = read_config(path)
    if size is not None:
        if size < 32 or size % 32:
            raise UsageError(f"{target}: size must be a multiple of 32, not {size}")
        sections[0].values.update(width=str(size), height=str(size))
    network = Network(sections)
    network.load_weights(Path(weights).expanduser() if weights else path.with_suffix(".weights"))
    names_path = Path(names).expanduser() if names else _names_beside(path)
    class_names = [line.strip() for line in read_lines(names_path) if line.strip()]
    if any(head.classes != len(class_names) for head in network.heads):
        raise UsageError(
            f"{names_path}: has {len(class_names)} names, but {path} has {network.heads[0].classes} classes"
        )
    return DarknetDetector(
        network.eval().requires_grad_(False),
        class_names=class_names,
        letterbox=bool(sections[0].integer("letter_box", 0)) if letterbox is None else letterbox,
        nms=nms,
        config=[(section.kind, section.values) for section in sections],
    )


def _names_beside(config: Path) -> Path:
    own = config.with_suffix(".names")
    found = [own] if own.is_file() else list(config.parent.glob("*.names"))
    if len(found) != 1:
        raise UsageError(f"{config}: found {len(found)} .names files beside it; choose one with names=FILE")
    return found[0]
