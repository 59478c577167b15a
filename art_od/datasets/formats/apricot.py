"""APRICOT: photographs of printed patches, in the layouts of its releases 1.0 and 1.1."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from torch import Tensor

from art_od.core.classes import match_classes
from art_od.core.errors import UsageError, one_line
from art_od.datasets.base import Dataset, Record, raise_fault
from art_od.datasets.formats import coco
from art_od.datasets.reading.files import absolute, files_in, read_json, subfolders
from art_od.datasets.reading.splits import choose_split

PATCH_CLASS = "adversarial patch"
ANGLES = ("head-on", "angled", "severe")
_whole, _flag = TypeAdapter(int).validate_python, TypeAdapter(bool).validate_python  # They take text too.
_BOTH_SPLITS = "all"
_NAMES = {
    "all": re.compile(r"coco_apricot_annotations_(dev|test)|apricot_(dev|test)_all_annotations"),
    "patches": re.compile(r"apricot_annotations_(dev|test)|apricot_(dev|test)_patch_annotations"),
    "objects": re.compile(r"coco_exclusiveapricot_annotations_(dev|test)|apricot_(dev|test)_coco_annotations"),
}


@dataclass(frozen=True, kw_only=True)
class PatchFacts:
    """What is known of the patch in a picture, besides its box."""

    name: str
    target: str | None
    model: str
    """The detector that it was made against."""
    shape: str | None = None
    angle: str | None = None
    """One of `ANGLES`, by the majority of three votes."""
    warped: bool | None = None


class ApricotDataset(Dataset):
    patches: Mapping[int | str, PatchFacts]
    """By image id."""


def patch_label(data: Dataset) -> int:
    if (label := int(match_classes([PATCH_CLASS], data.class_names))) < 0 or not data.annotated:
        raise UsageError(f"{data.name}: found no patches; give each a box of the class {PATCH_CLASS!r}")
    return label


def patch_boxes(data: Dataset) -> list[Tensor]:
    """For each image of any data that has the class `adversarial patch`, those boxes (K, 4)."""
    for record in data.records:
        raise_fault(record)
    label, truths = patch_label(data), [record.truth for record in data.records if record.truth is not None]
    boxes = [truth.boxes[truth.labels == label] for truth in truths]
    if not any(map(len, boxes)):
        raise UsageError(f"{data.name}: none of these images has a box of the class {PATCH_CLASS!r}")
    return boxes


def facts_of(data: Dataset, record: Record) -> PatchFacts | None:
    return data.patches.get(record.id) if isinstance(data, ApricotDataset) else None


def load(path: Path, *, split: str | None = None, images: str | None = None) -> ApricotDataset:
    """APRICOT 1.0 or 1.1: its folder, or one of its files. `split` is dev, test or all."""
    found = _files(path if path.is_dir() else path.parent)
    if not path.is_dir():
        own = {name: files for name, files in found.items() if absolute(path) in files.values()}
        found = {name: {**files, "chosen": absolute(path)} for name, files in own.items()}
    if not found:
        raise UsageError(f"{path}: found no APRICOT annotation file here")
    if split == _BOTH_SPLITS:
        splits, name, notes = sorted(found), f"{path.resolve()},split={_BOTH_SPLITS}", []
    else:
        choice = choose_split(path, list(found), split)
        splits, name, notes = [choice.split], choice.name, choice.notes
    parts: list[Dataset] = []
    patches: dict[str, PatchFacts] = {}
    for each in splits:
        file = next(found[each][kind] for kind in ("chosen", *_NAMES) if kind in found[each])
        parts.append(coco.load(file, images=images or _image_folder(file, each)))
        if described := found[each].get("patches") or found[each].get("all"):
            patches |= _read_patches(described)
    dataset = ApricotDataset(
        [record for part in parts for record in part.records],
        name=name,
        class_names=parts[0].class_names,
        class_ids=parts[0].class_ids,
    )
    dataset.patches = {each.id: patches[str(each.id)] for each in dataset.records if str(each.id) in patches}
    dataset._validator, dataset.annotation_path = None, ", ".join(str(part.annotation_path) for part in parts)
    dataset.notes += [*notes, *(note for part in parts for note in part.notes)]
    dataset.notes += ["APRICOT labels few of its ordinary objects, so AP on them is not comparable with COCO's"]
    return dataset


def _files(folder: Path) -> dict[str, dict[str, Path]]:
    """By split, and then by what they hold."""
    found: dict[str, dict[str, Path]] = {}
    for place in (folder, *(each for each in subfolders(folder) if each.name.lower() == "annotations")):
        for file in files_in(place, {".json"}):
            for kind, pattern in _NAMES.items():
                if match := pattern.fullmatch(file.stem.lower()):
                    found.setdefault(match[1] or match[2], {})[kind] = absolute(file)
    return found


def _image_folder(file: Path, split: str) -> str | None:
    tops = (each for root in file.parents[:2] for each in subfolders(root) if each.name.lower() == "images")
    return next((str(each) for top in tops for each in subfolders(top) if each.name.lower() == split), None)


def _read_patches(file: Path) -> dict[str, PatchFacts]:
    content = read_json(file)
    try:
        if "patches" not in content:  # Release 1.0 describes them in the file of patch boxes only.
            return {}
        classes, patches, models = (
            {_whole(entry["id"]): entry for entry in content[key]} for key in ("categories", "patches", "models")
        )
        return {
            str(annotation["image_id"]).removesuffix(".0"): PatchFacts(
                name=str((patch := patches[_whole(annotation["patch_id"])])["name"]),
                target=str(classes[_whole(patch["adv_target"])]["name"]),
                model=str(models[_whole(patch["adv_model"])]["model"]),
                shape="circle" if _flag(patch["is_circle"]) else "square",
                angle=_majority(annotation["angle"]),
                warped=_flag(annotation["is_warped"]),
            )
            for annotation in content["annotations"]
            if "patch_id" in annotation
        }
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise UsageError(f"{file}: this does not describe patches as APRICOT does: {one_line(error)}") from error


def _majority(votes: Any) -> str | None:
    ((vote, count),) = Counter(map(_whole, votes)).most_common(1)
    return dict(enumerate(ANGLES))[vote] if 2 * count > len(votes) else None


def _recognises(path: Path) -> bool:
    if path.is_dir():
        return bool(_files(path))
    return path.suffix.lower() == ".json" and any(each.fullmatch(path.stem.lower()) for each in _NAMES.values())


load.recognises = _recognises  # type: ignore[attr-defined]
