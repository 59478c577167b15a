"""The run folder's SQLite store. Everything else in the folder, bar the images, is derived from it."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import safetensors.numpy
from filelock import FileLock, Timeout

from art_od.core.detections import Detections
from art_od.core.errors import UsageError, printable
from art_od.core.files import PARTIAL

FORMAT = 1
FILE_NAME = "run.sqlite"
CLEAN = "clean"
"""In place of a craft's key: scores of the original images."""
REFERENCE = "reference"
"""The confident clean predictions with their class scores, which attacks aim at."""

_SCHEMA = f"""
BEGIN;
CREATE TABLE documents (key TEXT PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE images (key TEXT PRIMARY KEY, facts TEXT NOT NULL, truth BLOB);
CREATE TABLE rows (
    slot TEXT PRIMARY KEY, craft TEXT NOT NULL, scorer TEXT NOT NULL, selection TEXT NOT NULL, facts TEXT NOT NULL,
    error TEXT
);
CREATE TABLE crafts (craft TEXT, image TEXT, facts TEXT NOT NULL, PRIMARY KEY (craft, image));
CREATE TABLE scores (craft TEXT, scorer TEXT, image TEXT, detections BLOB NOT NULL, PRIMARY KEY (craft, scorer, image));
CREATE TABLE exhibits (
    craft TEXT, image TEXT, damage REAL NOT NULL, clean BLOB NOT NULL, attacked BLOB NOT NULL, change BLOB NOT NULL,
    PRIMARY KEY (craft, image)
);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


@dataclass(frozen=True)
class StoredRow:
    slot: str
    """Identifies the row by its names and budget. A later result under the same ones takes its place."""
    craft: str
    scorer: str
    selection: str
    """The key of the document that lists the row's images and the data's classes."""
    facts: dict[str, Any]
    error: str | None = None


@dataclass(frozen=True)
class Exhibit:
    """Small JPEGs of one of the images that an attack hurt most."""

    image: str
    damage: float
    clean: bytes
    attacked: bytes
    change: bytes


class RunStore:
    """Open one with `open_store`. Writes last once their `transaction` ends."""

    def __init__(self, folder: Path, database: sqlite3.Connection) -> None:
        self.folder, self._database = folder, database

    def transaction(self) -> sqlite3.Connection:
        return self._database

    def document(self, key: str) -> Any:
        found = self._database.execute("SELECT body FROM documents WHERE key = ?", (key,)).fetchone()
        return found and json.loads(found[0])

    def put_document(self, key: str, body: Any) -> None:
        self._put("documents", key, json.dumps(body))

    def image(self, key: str) -> tuple[dict[str, Any], Detections | None]:
        facts, truth = self._database.execute("SELECT facts, truth FROM images WHERE key = ?", (key,)).fetchone()
        return json.loads(facts), None if truth is None else _unpacked(truth)

    def put_image(self, key: str, facts: dict[str, Any], truth: Detections | None) -> None:
        self._put("images", key, json.dumps(facts), None if truth is None else _packed(truth))

    def rows(self) -> list[StoredRow]:
        found = self._database.execute("SELECT * FROM rows ORDER BY rowid")
        return [StoredRow(slot, *keys, json.loads(facts), error) for slot, *keys, facts, error in found]  # type: ignore[call-arg]

    def rows_by_slot(self) -> dict[str, StoredRow]:
        return {row.slot: row for row in self.rows()}

    def put_row(self, row: StoredRow) -> None:
        error = row.error and printable(row.error)
        self._database.execute(
            "INSERT INTO rows VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (slot) DO UPDATE SET (craft, scorer, selection,"
            " facts, error) = (excluded.craft, excluded.scorer, excluded.selection, excluded.facts, excluded.error)",
            (row.slot, row.craft, row.scorer, row.selection, json.dumps(row.facts), error),
        )

    def crafts(self, craft: str) -> dict[str, dict[str, Any]]:
        """The facts of each image that has been attacked, by its key."""
        found = self._database.execute("SELECT image, facts FROM crafts WHERE craft = ?", (craft,))
        return {image: json.loads(facts) for image, facts in found}

    def put_craft(self, craft: str, image: str, facts: dict[str, Any]) -> None:
        """Record a new attacked image. Scores of an earlier one in its place no longer hold."""
        for (scorer,) in self._database.execute(
            "SELECT DISTINCT scorer FROM rows WHERE craft = ?", (craft,)
        ).fetchall():
            self._database.execute(
                "DELETE FROM scores WHERE (craft, scorer, image) = (?, ?, ?)", (craft, scorer, image)
            )
        self._put("crafts", craft, image, json.dumps(facts))

    def scored(self, craft: str, scorer: str) -> set[str]:
        found = self._database.execute("SELECT image FROM scores WHERE craft = ? AND scorer = ?", (craft, scorer))
        return {image for (image,) in found}

    def score(self, craft: str, scorer: str, image: str) -> Detections:
        query = "SELECT detections FROM scores WHERE (craft, scorer, image) = (?, ?, ?)"
        return _unpacked(self._database.execute(query, (craft, scorer, image)).fetchone()[0])

    def put_score(self, craft: str, scorer: str, image: str, found: Detections) -> None:
        self._put("scores", craft, scorer, image, _packed(found))

    def put_clean(self, scorer: str, image: str, found: Detections, confidence: float) -> None:
        self.put_score(CLEAN, scorer, image, replace(found, class_scores=None))
        self.put_score(REFERENCE, scorer, image, found.above(confidence))

    def exhibits(self, craft: str) -> list[Exhibit]:
        """Worst first."""
        found = self._database.execute("SELECT * FROM exhibits WHERE craft = ? ORDER BY damage DESC, image", (craft,))
        return [Exhibit(*columns) for _, *columns in found]

    def put_exhibits(self, craft: str, exhibits: list[Exhibit]) -> None:
        self._database.execute("DELETE FROM exhibits WHERE craft = ?", (craft,))
        for exhibit in exhibits:
            self.put_exhibit(craft, exhibit)

    def put_exhibit(self, craft: str, exhibit: Exhibit) -> None:
        self._put("exhibits", craft, *vars(exhibit).values())

    def _put(self, table: str, *values: Any) -> None:
        self._database.execute(f"INSERT OR REPLACE INTO {table} VALUES ({', '.join('?' * len(values))})", values)


@contextmanager
def open_store(folder: Path, *, create: bool = False) -> Iterator[RunStore]:
    """The store in `folder`, locked against other processes. Trouble with the disk becomes one clear line."""
    from art_od.evaluation.results.upgrading import upgrade  # It is written in terms of this module.

    path = folder / FILE_NAME
    if not create and not path.is_file():
        raise UsageError(f"{folder}: this is not a run folder; it has no {FILE_NAME}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "run.lock", timeout=0):
            database = sqlite3.connect(path)
            try:
                _check_format(database, path)
                for left_by_a_kill in folder.glob(f"images/*/.*{PARTIAL}"):
                    left_by_a_kill.unlink()
                upgrade(store := RunStore(folder, database))
                yield store
            finally:
                database.close()
    except Timeout as error:
        raise UsageError(f"{folder}: another process is using this run folder") from error
    except (OSError, sqlite3.Error) as error:
        if type(error) is sqlite3.DatabaseError:
            raise UsageError(
                f"{path}: this file is damaged ({error}); restore it from a copy, "
                "or move the folder away and run the command again"
            ) from error
        raise UsageError(f"{folder}: cannot use this run folder: {error}; what was stored before is kept") from error


def _check_format(database: sqlite3.Connection, path: Path) -> None:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > FORMAT:
        raise UsageError(f"{path}: this store has format {version}, and this art-od reads up to {FORMAT}; upgrade it")
    pages, page_size = (database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "page_size"))
    if path.stat().st_size < pages * page_size:  # SQLite itself reads what is missing of a page as zeros.
        raise sqlite3.DatabaseError("it is cut short")
    if version == 0:
        database.executescript(_SCHEMA)


def _packed(detections: Detections) -> bytes:
    return safetensors.numpy.save(detections.to_dict())


def _unpacked(data: bytes) -> Detections:
    return Detections.from_dict(safetensors.numpy.load(data))
