"""The pictures of a run: for every row, the images that were hurt most."""

from collections.abc import Sequence

from art_od.evaluation.results.combining import Row
from art_od.evaluation.results.row_data import RowData
from art_od.evaluation.results.store import RunStore
from art_od.report.shots import Shot, before_and_after, shrunk

BYTES = 4_500_000
"""What the pictures of a page share, so that one of 500 rows stays under 15 MB."""
_LEADING_ROWS, _LEADING_BYTES = 2, 250_000


def gallery(store: RunStore, rows: Sequence[Row], allowance: float = BYTES) -> dict[str, list[Shot]]:
    """By the id of each scored row, in their order. The first picture of the first rows keeps its size."""
    stored = store.rows_by_slot()
    each = 3 if len(rows) <= 6 else 2 if len(rows) <= 20 else 1
    share, most = allowance / max(1, each * len(rows)), 20 if len(rows) <= 100 else 6
    images = sum({row["data_digest"]: row["images"] for row in rows}.values())
    # Rows share their clean images, and the page holds each one once.
    clean_share = allowance / 4 / max(1, min(each * len(rows), images))
    cleans: dict[tuple[str, bool], bytes] = {}
    shots: dict[str, list[Shot]] = {}
    for rank, row in enumerate(rows):
        data = RowData(store, stored[row["id"]])
        crafts, shots[row["id"]] = dict(zip(data.images, data.crafts, strict=True)), []
        exhibits = [exhibit for exhibit in store.exhibits(data.row.craft) if exhibit.image in crafts]
        for place, exhibit in enumerate(exhibits[:each]):
            is_leading = rank < _LEADING_ROWS and not place
            least, facts, craft = _LEADING_BYTES * is_leading, store.image(exhibit.image)[0], crafts[exhibit.image]
            if (key := (exhibit.image, is_leading)) not in cleans:
                cleans[key] = shrunk(exhibit.clean, max(least, clean_share))
            jpegs = [
                shrunk(jpeg, max(least, own))
                for jpeg, own in ((exhibit.attacked, share / 2), (exhibit.change, share / 4))
            ]
            found = data.confident(exhibit.image)
            shots[row["id"]].append(
                before_and_after(
                    facts["file"],
                    facts["size"],
                    [cleans[key], *jpegs],
                    found,
                    data.facts["class_names"],
                    moved=data.threat.moved(found[0], facts["size"], craft).without_crowds(),
                    largest_change=craft["linf"],
                    most=most,
                )
            )
    return shots
