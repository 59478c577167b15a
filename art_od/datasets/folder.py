"""Images without annotations."""

from importlib.resources import files
from pathlib import Path

from art_od.datasets.base import Dataset, Record
from art_od.datasets.images import is_picture


def load(path: Path) -> Dataset:
    """A folder of images without annotations, or one image."""
    root = path if path.is_dir() else path.parent
    pictures = [each for each in (path.rglob("*") if path.is_dir() else [path]) if is_picture(each)]
    return Dataset([Record(id=each.relative_to(root).as_posix(), path=each) for each in pictures], name=str(path))


def bundled() -> Dataset:
    """The photographs of everyday objects that scikit-image installs."""
    root = Path(str(files("skimage.data")))
    names = ("astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png")
    return Dataset([Record(id=name, path=root / name) for name in names], name="scikit-image photographs")
