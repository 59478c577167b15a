"""COCO's JSON format."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from pydantic import BaseModel, FiniteFloat, ValidationError

from art_od.core.detections import Detections
from art_od.core.errors import UsageError
from art_od.datasets.base import Dataset, Record


class _Image(BaseModel):
    id: int | str
    file_name: str
    width: int | None = None
    height: int | None = None


class _Annotation(BaseModel):
    image_id: int | str
    category_id: int | str
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    area: FiniteFloat | None = None
    iscrowd: bool = False


class _Category(BaseModel):
    id: int | str
    name: str


class _File(BaseModel):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def _annotation_files(path: Path) -> list[Path]:
    if path.is_file():
        return [path] if path.suffix.lower() == ".json" else []
    return sorted(path.glob("annotations/*.json"))


def load(path: Path) -> Dataset:
    """COCO JSON: the file, or a folder that holds it."""
    file = _annotation_files(path)[0]
    try:
        content = _File.model_validate_json(file.read_text("utf-8-sig"))
    except ValidationError as error:
        first = error.errors()[0]
        raise UsageError(f"{file}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from error
    labels = {category.id: label for label, category in enumerate(content.categories)}
    objects: dict[Any, list[_Annotation]] = defaultdict(list)
    for annotation in content.annotations:
        objects[annotation.image_id].append(annotation)
    folder = file.parent.parent / file.stem.split("_")[-1]
    records = []
    for image in content.images:
        own = objects[image.id]
        truth = Detections.from_dict(
            {
                "boxes": [(x, y, x + w, y + h) for x, y, w, h in (each.bbox for each in own)],
                "labels": [labels[each.category_id] for each in own],
                "iscrowd": [each.iscrowd for each in own],
                "area": [each.area or each.bbox[2] * each.bbox[3] for each in own],
            }
        )
        size = (image.height, image.width) if image.height and image.width else None
        records.append(Record(id=image.id, path=folder / image.file_name, truth=truth, size=size))
    names, ids = [each.name for each in content.categories], [each.id for each in content.categories]
    return Dataset(records, name=str(path), class_names=names, class_ids=ids)


load.recognises = lambda path: bool(_annotation_files(path))  # type: ignore[attr-defined]
