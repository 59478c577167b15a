"""Flying patches: a COCO data set of photographs with patches pasted at random, to train a patch detector on."""

import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import torch
from torchvision.ops import box_convert

from art_od.core.artefacts import FilePath
from art_od.core.draws import Draws
from art_od.core.errors import UsageError
from art_od.core.files import write_atomically
from art_od.core.identity import derive_seed
from art_od.core.progress import tracked
from art_od.core.settings import Count, checked
from art_od.datasets.base import Dataset
from art_od.datasets.formats import coco
from art_od.datasets.formats.apricot import PATCH_CLASS
from art_od.datasets.images import to_picture
from art_od.patches.pasting import Variation, box_around, paste
from art_od.patches.patch import SHAPES, Patch

Source = Literal["high-confidence", "mixed", "gaussian"]
_SHARES = (0.01, 0.2)  # Reaching down to photographed patches, whose median is 2 % of the image.
_VARIATION = Variation(perspective=0.2, contrast=0.3, brightness=0.15, blur=1)


def write_flying_patches(
    data: Dataset,
    out: FilePath,
    patches: Sequence[Patch] = (),
    *,
    source: Source = "high-confidence",
    copies: int = 1,
    seed: int = 0,
) -> Dataset:
    """Write `copies` of each image, each with one patch in a random shape, place, size, angle and light.

    `high-confidence` takes the `patches` that were trained without an intensity limit, `mixed` takes them all, and
    `gaussian` draws noise instead. The images keep their annotations, and gain the class `adversarial patch`.
    """
    chosen, out = _of_source(patches, checked("source", source, Source)), Path(out)
    if out.exists() and any(out.iterdir()):
        raise UsageError(f"{out}: this folder is not empty; choose another")
    if PATCH_CLASS in data.class_names:
        raise UsageError(f"{data.name}: this data has patches already; use clean images")
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for record in tracked(data.records, "pasting patches", len(data)):
        clean = data.read(record) / 255
        for copy in range(checked("copies", copies, Count)):
            draws, number = Draws.seeded(derive_seed(seed, str(record.id), copy)), len(images) + 1
            pixels, shape = draws.choice(chosen).pixels if chosen else _gaussian(draws), draws.choice(SHAPES)
            image, covered = paste(clean, pixels, shape, _VARIATION.anywhere(clean.shape[1:], shape, _SHARES, draws))
            name, buffer = f"{data.stem(record)}-{copy}.jpg", io.BytesIO()
            to_picture((image * 255).round().byte()).save(buffer, "JPEG", quality=95)
            write_atomically(out / "images" / name, buffer.getvalue())
            images.append({"id": number, "file_name": name, "height": clean.shape[1], "width": clean.shape[2]})
            objects = [(box_around(covered), len(data.class_names), False)]
            if (truth := record.truth) is not None:
                crowds = torch.zeros(len(truth)) if truth.iscrowd is None else truth.iscrowd
                objects += zip(truth.boxes, truth.labels.tolist(), crowds.tolist(), strict=True)
            for box, label, is_crowd in objects:
                bbox = box_convert(box, "xyxy", "xywh").tolist()
                fields = {"category_id": label + 1, "bbox": bbox, "area": bbox[2] * bbox[3], "iscrowd": int(is_crowd)}
                annotations.append({"id": len(annotations) + 1, "image_id": number, **fields})
    categories = [{"id": label, "name": name} for label, name in enumerate([*data.class_names, PATCH_CLASS], 1)]
    info = {"description": f"Flying patches: {source}", "version": "1"}
    content = {"info": info, "images": images, "annotations": annotations, "categories": categories}
    write_atomically(out / "annotations" / "instances_default.json", json.dumps(content).encode())
    return coco.load(out)


def _of_source(patches: Sequence[Patch], source: str) -> list[Patch]:
    unlimited = [patch for patch in patches if not patch.training.get("intensity")]
    if source == "gaussian":
        return []
    if source == "mixed" and not 0 < len(unlimited) < len(patches):
        raise UsageError("mixed needs patches that were trained with an intensity limit, and others without")
    if not unlimited:
        raise UsageError("high-confidence needs a patch that was trained without an intensity limit")
    return list(patches) if source == "mixed" else unlimited


def _gaussian(draws: Draws) -> torch.Tensor:
    """Of a random grain, since fine noise would shrink to plain grey."""
    side = int(draws.uniform(16, 128))
    return (0.5 + draws.noise(torch.empty(3, side, side), 0.25)).clamp(0, 1)
