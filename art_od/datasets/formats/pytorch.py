"""Any torch `Dataset` whose items follow torchvision's convention for detection."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.ops import box_convert
from torchvision.tv_tensors import BoundingBoxes

from art_od.core.detections import Detections
from art_od.core.errors import UsageError, one_line
from art_od.core.identity import digest
from art_od.datasets.base import Dataset, DeferredRecord, Record, check_boxes, raise_fault
from art_od.datasets.boxes import FIFTH_NUMBER, Box, BoxValidator, Form, Rotated, around, check_in_pixels
from art_od.datasets.images import check_pixels, to_tensor
from art_od.datasets.reading.labels import Classes
from art_od.datasets.spellings import merged
from art_od.datasets.tags import Tags

_ROUNDING = 1e-3


def load(
    source: Any,
    *,
    class_names: Sequence[str] | Mapping[int, str] | None = None,
    boxes: Form | None = None,
    rotated: Rotated = "refuse",
) -> Dataset:
    """Items are `(image, {"boxes": ..., "labels": ...})`, and `class_names[i]` names label `i`."""
    name = type(source).__name__
    if not (hasattr(source, "__len__") and hasattr(source, "__getitem__")):
        raise UsageError(f"the data must be a path, or a torch Dataset with a length and indexing, not {name}")
    if class_names is None or isinstance(class_names, str) or not len(class_names):
        raise UsageError(f"{name}: name its labels with art_od.load_dataset(dataset, class_names=[...])")
    return of_items(source, name, class_names, boxes, rotated, [{}] * len(source))


def of_items(
    source: Any,
    name: str,
    class_names: Sequence[str] | Mapping[int, str],
    boxes: Form | None,
    rotated: Rotated,
    tags: Sequence[Tags],
) -> Dataset:
    named = class_names.items() if isinstance(class_names, Mapping) else enumerate(class_names)
    classes = Classes((int(label), str(each)) for label, each in named)
    return merged(_Items(source, name, classes, BoxValidator("xyxy", boxes, rotated), tags))


class _Items(Dataset):
    def __init__(self, source: Any, name: str, classes: Classes, validator: BoxValidator, tags: Sequence[Tags]) -> None:
        self._source, self._classes, self._validator = source, classes, validator
        self._contents: dict[int | str, str] = {}
        records = [
            DeferredRecord(functools.partial(self._describe, index), id=index, path=Path(name, str(index)), tags=own)
            for index, own in enumerate(tags)
        ]
        super().__init__(records, name=name, class_names=classes.names, class_ids=classes.ids)
        self.notes += classes.notes

    def read(self, record: Record) -> Tensor:
        content = self.inspect(record)[1]
        image = self._item(int(record.id))[0]
        if digest(image) != content:  # The boxes came with the first reading, and would no longer fit.
            raise UsageError(f"{self.name}[{record.id}] differs each time it is read; turn off random transforms")
        return image

    def inspect(self, record: Record) -> tuple[tuple[int, int], str]:
        raise_fault(record)
        assert record.size is not None
        check_boxes(record, record.size)
        return record.size, self._contents[record.id]

    def _describe(self, index: int) -> dict[str, Any]:
        image, truth, fault = self._item(index)
        self._contents[index] = digest(image)
        return {
            "truth": truth,
            "size": (image.shape[1], image.shape[2]),
            "fault": fault and f"{self.name}[{index}]: {fault}",
        }

    def _item(self, index: int) -> tuple[Tensor, Detections, str | None]:
        try:
            item = self._source[index]
            if not isinstance(item, tuple | list) or len(item) < 2:
                raise UsageError("an item must be a pair (image, target)")
            return _image(item[0]), *_truth(item[1], self._classes, self._validator or BoxValidator())
        except Exception as error:  # The user's code may raise anything for one bad image.
            raise UsageError(f"{self.name}[{index}]: {one_line(error)}") from error


def _image(given: Any) -> Tensor:
    if isinstance(given, np.ndarray) and given.dtype == np.uint8 and given.shape[2:] in ((), (3,), (4,)):
        given = Image.fromarray(given)
    image = to_tensor(given) if isinstance(given, Image.Image) else torch.as_tensor(given).as_subclass(Tensor)
    if image.ndim != 3 or len(image) not in (1, 3, 4):
        raise UsageError(f"the image must be a PIL image or a (3, H, W) tensor, not {tuple(image.shape)}")
    check_pixels((image.shape[1], image.shape[2]), "the image")
    if image.dtype != torch.uint8:
        if not (image.is_floating_point() and image.min() >= -_ROUNDING and image.max() <= 1 + _ROUNDING):
            raise UsageError("the image must be uint8, or floats from 0 to 1; leave normalisation to the detector")
        image = (image.float() * 255).round().to(torch.uint8)
    return image[:3].detach().cpu().expand(3, -1, -1).clone()


def _truth(target: Any, classes: Classes, validator: BoxValidator) -> tuple[Detections, str | None]:
    if isinstance(target, Mapping) and target.keys() <= {"image_id"}:  # torchvision's COCO image without objects.
        return Detections.empty(), None
    if not isinstance(target, Mapping) or not {"boxes", "labels"} <= target.keys():
        raise UsageError(
            "the target must be a dict with 'boxes' and 'labels'; "
            "torchvision.datasets.wrap_dataset_for_transforms_v2 gives that for torchvision's own data sets"
        )
    fields = {key: _plain(target[key]) for key in ("labels", "iscrowd", "area") if key in target}
    boxes = _boxes(target["boxes"], validator)
    truth = Detections.from_dict({**fields, "boxes": [box[:4] for box in boxes]}).to("cpu")
    for key in ("iscrowd", "area"):
        if (values := getattr(truth, key)) is not None and values.shape != truth.labels.shape:
            raise UsageError(f"{len(truth)} labels need as many values of {key!r}, not {tuple(values.shape)}")
    check_in_pixels(truth.boxes.numpy(), "target")
    if unknown := [label for label in truth.labels.tolist() if str(label) not in classes.labels]:
        raise UsageError(f"the label {unknown[0]} is out of range; class_names has {len(classes.labels)} names")
    labels = [classes.labels[str(label)] for label in truth.labels.tolist()]
    return replace(truth, labels=torch.tensor(labels, dtype=torch.int64)), validator.fault(boxes)


def _boxes(given: Any, validator: BoxValidator) -> list[Box]:
    if isinstance(given, BoundingBoxes):
        form, values = given.format.name.lower(), _plain(given).float()
        if values.shape[1] == 4:
            return [BoxValidator().box(row, "") for row in box_convert(values, form, "xyxy").tolist()]
        return [around(points, "") for points in box_convert(values, form, "xyxyxyxy").view(-1, 4, 2).tolist()]
    values = _plain(given).float() if isinstance(given, Tensor) else torch.from_numpy(np.array(given, np.float32))
    if values.numel() and values.shape[-1] != 4:
        why = f"; {FIFTH_NUMBER}" * (values.shape[-1] == 5)
        raise UsageError(f"the labels need boxes shaped (K, 4), not {tuple(values.shape)}{why}")
    return [validator.box(row, "") for row in values.reshape(-1, 4).tolist()]


def _plain(values: Any) -> Any:
    """A tensor of torchvision's own types as an ordinary one."""
    return values.as_subclass(Tensor) if isinstance(values, Tensor) else values
