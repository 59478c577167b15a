"""What the store knows of the conditions in which images were taken: their tags, and how their pictures look."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from art_od.datasets.tags import Tags
from art_od.results.row import Row
from art_od.results.store import RunStore

LOOKS = "looks, version 1"
"""In place of a probe's key."""
_TAGS = "tags"


@dataclass(frozen=True)
class Looks:
    """Of a picture's grey values, in 8-bit levels."""

    brightness: float
    """Their mean."""
    contrast: float
    """Their standard deviation."""
    sharpness: float
    """The mean step between neighbours, as a percentage of the contrast."""


@dataclass(frozen=True)
class StoredTags:
    images: dict[str, Tags] = field(default_factory=dict)
    """By the keys of those that have any."""
    table: str | None = None
    """The SHA-256 of the file that gave some of them."""
    notes: list[str] = field(default_factory=list)

    def of(self, keys: Sequence[str]) -> list[Tags]:
        return [self.images.get(key, {}) for key in keys]


def save_tags(store: RunStore, image_set_key: str, tags: StoredTags) -> None:
    """A table that was given once holds until another is."""
    earlier = store.document(_TAGS, image_set_key, StoredTags) or StoredTags()
    if tags != earlier and (tags.table or not earlier.table):
        store.put_document(_TAGS, image_set_key, tags)


def tags_of(row: Row) -> StoredTags:
    return row.store.document(_TAGS, row.image_set_key, StoredTags) or StoredTags()


def looks_of(row: Row) -> list[Looks] | None:
    """For each of its images, unless one has not been looked at."""
    if not row.store.observed(LOOKS).issuperset(row.images.keys):
        return None
    return [row.store.observation(LOOKS, key, Looks) for key in row.images.keys]
