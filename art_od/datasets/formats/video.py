"""Video without annotations."""

from pathlib import Path

from art_od.core.errors import UsageError
from art_od.core.settings import Count, checked
from art_od.datasets import images, video
from art_od.datasets.base import Dataset, Moment, Record
from art_od.datasets.formats.folder import passed_over
from art_od.datasets.reading.files import absolute, walk
from art_od.datasets.reading.splits import named_every


def load(path: Path, *, every: int = 1) -> Dataset:
    """A video, or a folder of them. `every=5` takes each fifth frame."""
    whole, every = absolute(path), checked("every", every, Count)
    root, found = (whole, walk(whole, None)) if path.is_dir() else (whole.parent, [whole])
    files = [each for each in found if each.suffix.lower() in video.SUFFIXES or not path.is_dir()]
    if not files:
        raise UsageError(f"{path}: found no video files here")
    decoder, records, notes = video.Decoder(), [], []
    for file in files:
        name = file.relative_to(root).as_posix()
        try:
            clip = video.Clip(file, decoder)
        except UsageError as error:
            if len(files) == 1:
                raise
            records.append(Record(id=name, path=file, fault=str(error)))
            continue
        notes += clip.notes
        for each in clip.frames(every):
            moment = Moment(name, each.number, clip.rate_at(each.number, every))
            records.append(Record(id=f"{name}/{each.number}", path=each.path, source=each, moment=moment))
    dataset = Dataset(records, name=named_every(str(path.resolve()), every))
    dataset.notes += notes + passed_over(root, set(found) - set(files))
    return dataset


def _recognises(path: Path) -> bool:
    """Photographs with a few clips among them stay photographs, whose note lists the clips."""
    if not path.is_dir():
        return path.suffix.lower() in video.SUFFIXES
    suffixes = {each.suffix.lower() for each in walk(path, video.SUFFIXES | images.SUFFIXES)}
    return bool(suffixes) and suffixes <= video.SUFFIXES


load.recognises = _recognises  # type: ignore[attr-defined]
