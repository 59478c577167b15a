"""Images without annotations."""

import json
import re
from importlib.resources import files
from pathlib import Path

from art_od.core.errors import UsageError
from art_od.datasets.base import Dataset, Record
from art_od.datasets.files import absolute, beginning, folded, read_bytes, walk
from art_od.datasets.images import SUFFIXES
from art_od.datasets.splits import choose_split, is_split

_DATA_SUFFIXES = {".csv", ".json", ".jsonl", ".ndjson", ".odgt", ".tsv", ".txt", ".xml", ".yaml", ".yml"}
_TELLING_NAME = re.compile(r"anno|label|instances|coco|ground.?truth|\bgt\b", re.IGNORECASE)
_TELLING_TEXT = re.compile(r"box|annotation|x_?min|\bx1\b|polygon|points|region|categor|label", re.IGNORECASE)


def load(path: Path, *, split: str | None = None) -> Dataset:
    """A folder of images without annotations, or one image."""
    whole = absolute(path)
    root, pictures = (whole, walk(whole, SUFFIXES)) if path.is_dir() else (whole.parent, [whole])
    ids = {picture: picture.relative_to(root).as_posix() for picture in pictures}
    tops = {image_id.partition("/")[0] for image_id in ids.values()}
    splits = [top for top in tops if is_split(top)]
    is_divided = splits and (split is not None or len(splits) == len(tops))
    choice = choose_split(path, splits if is_divided else [""], split)
    chosen = [each for each in pictures if not choice.split or ids[each].startswith(f"{choice.split}/")]
    dataset = Dataset([Record(id=ids[each], path=each) for each in chosen], name=choice.name)
    dataset.notes += choice.notes
    return dataset


def refuse_annotations(path: Path) -> None:
    """For a path that no reader recognises: taking it for bare images must not hide annotations."""
    formats = "COCO, Pascal VOC, KITTI, or YOLO with a data.yaml"
    if not path.is_dir():
        if path.suffix.lower() not in SUFFIXES:
            raise UsageError(f"{path}: give an image, a COCO JSON file, a data.yaml or the folder of a data set")
        return
    found = walk(path, SUFFIXES | _DATA_SUFFIXES)
    stems = {folded(name) for each in found if each.suffix.lower() in SUFFIXES for name in (each.stem, each.name)}
    for file in found:
        if file.suffix.lower() in _DATA_SUFFIXES and (folded(file.stem) in stems or _may_annotate(file, path)):
            raise UsageError(
                f"{file} looks like annotations, but {path} cannot be read as one data set ({formats}); "
                f"to use the images without annotations, give folder:{path}"
            )


def _may_annotate(file: Path, root: Path) -> bool:
    if _TELLING_NAME.search(str(file.relative_to(root))):
        return True
    if file.suffix.lower() == ".txt":  # Notes may hold any word, so only rows of coordinates count.
        return bool(re.search(r"\d([ \t,]+\d[\d.]*){3}", beginning(file)))
    return bool(_TELLING_TEXT.search(beginning(file))) or (file.suffix.lower() == ".json" and not _is_json(file))


def _is_json(file: Path) -> bool:
    try:
        json.loads(read_bytes(file))
    except (ValueError, RecursionError):
        return False
    return True


def bundled() -> Dataset:
    """The photographs of everyday objects that scikit-image installs."""
    root = Path(str(files("skimage.data")))
    names = ("astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png")
    return Dataset([Record(id=name, path=root / name) for name in names], name="scikit-image photographs")
