"""Which rows of a reused run folder are about the present detector and images."""

from collections.abc import Sequence

from art_od.core.grouping import grouped
from art_od.results.row import Row
from art_od.results.store import RunStore

_PART = "part"


def of_earlier_versions(rows: Sequence[Row]) -> set[Row]:
    """The rows whose detector has since been measured with other weights or settings, under the same label."""
    earlier = set()
    for own in _by_victim(rows):
        weighed = [row for row in own if row.has_weights]
        earlier |= {row for row in weighed if row.victim_digest != weighed[-1].victim_digest}
        # Settings are not in that digest. They are in the key, which changes with these terms and with the data too.
        identified = [row for row in own if row.scorer_key]
        for alike in grouped(identified, lambda row: (row.defences, row.seed, row.protocol.max_detections)):
            for row in alike:
                latest = next(each for each in reversed(alike) if _share_images(each, row))
                if latest.scorer_key != row.scorer_key:
                    earlier.add(row)
    return earlier


def mark_as_part(store: RunStore, image_set_key: str) -> None:
    """Images that were chosen from a larger set do not take its place, nor that of its other parts."""
    store.put_document(_PART, image_set_key, True)


def of_earlier_images(rows: Sequence[Row]) -> set[Row]:
    """The rows whose detector has since been measured on the same data with further or changed images."""
    earlier = set()
    whole = [row for row in rows if not row.is_sample and not row.store.document(_PART, row.image_set_key, bool)]
    for own in _by_victim(whole):
        last_place = {row.image_set_key: place for place, row in enumerate(own)}
        sets = [own[place].images for place in sorted(last_place.values())]
        replaced = set()
        for place, images in enumerate(sets):
            keys = set(images.keys)
            for later in sets[place + 1 :]:
                is_same_data = later.name == images.name or not keys.isdisjoint(later.keys)
                if is_same_data and not keys.issuperset(later.keys):
                    replaced.add(images.digest)
        replaced.discard(sets[-1].digest)
        earlier |= {row for row in own if row.images.digest in replaced}
    return earlier


def _share_images(first: Row, second: Row) -> bool:
    return first.image_set_key == second.image_set_key or not set(first.images.keys).isdisjoint(second.images.keys)


def _by_victim(rows: Sequence[Row]) -> list[list[Row]]:
    """Each one's rows, with those last that were asked for last. Rows without a date keep their order."""
    return grouped(sorted(rows, key=lambda row: row.last_asked or row.created or ""), lambda row: row.victim)
