"""Images without annotations."""

from collections import Counter
from importlib.resources import files
from pathlib import Path

from art_od.core.errors import UsageError, abridged
from art_od.datasets.base import Dataset, Record
from art_od.datasets.images import SUFFIXES, needs_plugin
from art_od.datasets.reading.files import absolute, files_in, subfolders, walk
from art_od.datasets.reading.kinds import ANNOTATION_FOLDER, DATA_SUFFIXES
from art_od.datasets.reading.layout import holds_images
from art_od.datasets.reading.splits import choose_split, is_split


def load(path: Path, *, split: str | None = None) -> Dataset:
    """A folder of images without annotations, or one image."""
    whole = absolute(path)
    root, found = (whole, walk(whole, None)) if path.is_dir() else (whole.parent, [whole])
    pictures = list(filter(_is_picture, found)) if path.is_dir() else found
    notes = passed_over(root, set(found) - set(pictures)) + (_beside(whole) if path.is_dir() else [])
    if not pictures:
        raise UsageError("; ".join([f"{path}: found no images that can be read", *notes]))
    ids = {picture: picture.relative_to(root).as_posix() for picture in pictures}
    tops = {image_id.partition("/")[0] for image_id in ids.values()}
    splits = [top for top in tops if is_split(top)]
    is_divided = splits and (split is not None or len(splits) == len(tops))
    choice = choose_split(path, splits if is_divided else [""], split)
    chosen = [each for each in pictures if not choice.split or ids[each].startswith(f"{choice.split}/")]
    dataset = Dataset([Record(id=ids[each], path=each) for each in chosen], name=choice.name)
    dataset.notes += choice.notes + notes
    return dataset


def passed_over(root: Path, others: set[Path]) -> list[str]:
    """The note of a run without annotations. The rarest kinds of file come first, so that none hides behind others."""
    kinds = Counter(each.suffix.lower() for each in others)
    names = [each.relative_to(root).as_posix() for each in sorted(others, key=lambda e: (kinds[e.suffix.lower()], e))]
    return [f"no annotations were read, and these files were passed over: {abridged(names)}"] * bool(names)


def _is_picture(file: Path) -> bool:
    return file.suffix.lower() in SUFFIXES and not needs_plugin(file)


def _beside(folder: Path) -> list[str]:
    """A folder such as `images/val` is part of a data set, whose annotations lie further up."""
    for inner in (folder, folder.parent):
        if not holds_images(inner.name):
            break
        others = [each.name for each in files_in(inner.parent, DATA_SUFFIXES)]
        others = [
            f"{each.name}/" for each in subfolders(inner.parent) if ANNOTATION_FOLDER.fullmatch(each.name)
        ] + others
        if others:
            return [
                f"no annotations were read, and these lie further up and were passed over: {abridged(others)}; "
                f"if they belong to these images, give {inner.parent} as the data"
            ]
    return []


def bundled() -> Dataset:
    """The photographs of everyday objects that scikit-image installs."""
    root = Path(str(files("skimage.data")))
    names = ("astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png")
    return Dataset([Record(id=name, path=root / name) for name in names], name="scikit-image photographs")
