"""Both runs' recall in each class, size and tag."""

from dataclasses import dataclass
from pathlib import Path, PurePath

from art_od.analyses.comparison.pairing import Pair
from art_od.analyses.slices.measure import Confident, Slice, tag_slices
from art_od.datasets.tag_table import KnownImage, read_tag_table
from art_od.datasets.tags import Tags, in_one_spelling
from art_od.metrics.estimate import Figure
from art_od.results.conditions import tags_of


@dataclass(frozen=True, eq=False)
class PairRecalls:
    pair: Pair
    is_clean: bool
    old: dict[Slice, Figure]
    new: dict[Slice, Figure]

    @property
    def slices(self) -> list[Slice]:
        return [each for each in self.old if each in self.new]


def pair_recalls(pair: Pair, thresholds: tuple[float, float], table: Path | None, *, clean: bool) -> PairRecalls:
    """The tags are those of either run, and of the file `table`."""
    slices = tag_slices(_tags(pair, table))
    sides = []
    for row, threshold in zip((pair.old, pair.new), thresholds, strict=True):
        confident = Confident(*pair.side(row, clean=clean), threshold, row.protocol.max_detections)
        counts = confident.by_slice(pair.old.scored_names, slices)
        sides.append({each: own.recall(pair.units) for each, own in counts.items()})
    return PairRecalls(pair, clean, *sides)


def _tags(pair: Pair, table: Path | None) -> list[Tags]:
    sources = [tags_of(row).of(pair.images) for row in (pair.old, pair.new)]
    if table:
        frames = dict(zip(pair.new.images.keys, pair.new.images.frames, strict=True))
        images = []
        for key in pair.images:
            image, frame = pair.new.store.image(key), frames[key]
            images.append(KnownImage(image.id, PurePath(image.file), frame.clip if frame else None))
        sources.append(read_tag_table(table, images).tags)
    return in_one_spelling(
        {name: value for tags in own for name, value in tags.items()} for own in zip(*sources, strict=True)
    )
