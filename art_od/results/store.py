"""The run folder's SQLite store. Everything else in the folder, bar the images, is derived from it."""

import dataclasses
import functools
import json
import os
import sqlite3
import typing
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from enum import Enum
from pathlib import Path
from typing import Any, TypeVar

import safetensors.numpy
from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from art_od.core.detections import Detections
from art_od.core.errors import UsageError
from art_od.core.files import PARTIAL
from art_od.core.identity import digest
from art_od.results.facts import AttackFacts, GalleryImage, ImageFacts, RowFacts
from art_od.results.image_set import ImageSet
from art_od.results.migrations import FORMAT, migrate
from art_od.results.packing import pack_record, unpack_record

T = TypeVar("T")

FILE_NAME = "run.sqlite"
CLEAN = "clean"
"""In place of an attack's key: scores of the original images."""
REFERENCE = "reference"
"""In place of an attack's key: the confident clean predictions with their class scores, which attacks aim at."""

_METRICS_VERSION = 2
"""Part of the key of everything in the cache. Raise it when the method of a figure changes."""

_SCHEMA = f"""
BEGIN;
CREATE TABLE documents (kind TEXT, name TEXT, body TEXT NOT NULL, PRIMARY KEY (kind, name));
CREATE TABLE images (key TEXT PRIMARY KEY, facts TEXT NOT NULL, truth BLOB);
CREATE TABLE rows (id TEXT PRIMARY KEY, attack_key TEXT NOT NULL, scorer_key TEXT NOT NULL, facts TEXT NOT NULL);
CREATE TABLE attacked (attack_key TEXT, image TEXT, facts TEXT NOT NULL, PRIMARY KEY (attack_key, image));
CREATE TABLE scores (
    attack_key TEXT, scorer_key TEXT, image TEXT, detections BLOB NOT NULL, PRIMARY KEY (attack_key, scorer_key, image)
);
CREATE TABLE gallery (
    attack_key TEXT, image TEXT, damage REAL NOT NULL, clean BLOB NOT NULL, attacked BLOB NOT NULL,
    change BLOB NOT NULL, PRIMARY KEY (attack_key, image)
);
CREATE TABLE observations (probe_key TEXT, image TEXT, body BLOB NOT NULL, PRIMARY KEY (probe_key, image));
CREATE TABLE cache (key TEXT PRIMARY KEY, body BLOB NOT NULL);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class FolderKind(Enum):
    """What a folder's `results.json` holds. Audits, studies and breaking points are evaluations too."""

    EVALUATION = "evaluation"
    PATCH_TEST = "patch-test"
    FLAGGING = "flagging"
    CERTIFICATE = "certificate"


_CALLED = {
    FolderKind.PATCH_TEST: "a patch test",
    FolderKind.FLAGGING: "a flagging test",
    FolderKind.CERTIFICATE: "a certificate",
}


class RunStore:
    """Open one with `open_store`. Writes last once their `transaction` ends."""

    def __init__(self, folder: Path, database: sqlite3.Connection) -> None:
        self.folder = folder
        self._database = database
        self._image_sets: dict[str, ImageSet] = {}

    def transaction(self) -> sqlite3.Connection:
        return self._database

    # Documents are small records of any shape, each with a kind and a name.

    def document(self, kind: str, name: str, shape: type[T]) -> T | None:
        body = self._value("SELECT body FROM documents WHERE (kind, name) = (?, ?)", kind, name)
        return None if body is None else _from_json(body, shape)

    def documents(self, kind: str, shape: type[T]) -> dict[str, T]:
        """By their names, in the order in which they were first stored."""
        found = self._database.execute("SELECT name, body FROM documents WHERE kind = ? ORDER BY rowid", (kind,))
        return {name: _from_json(body, shape) for name, body in found}

    def put_document(self, kind: str, name: str, body: object) -> None:
        self._database.execute(
            "INSERT INTO documents VALUES (?, ?, ?) ON CONFLICT (kind, name) DO UPDATE SET body = excluded.body",
            (kind, name, _to_json(body)),
        )

    def cached(self, key: object, shape: type[T], compute: Callable[[], T]) -> T:
        """A figure that is worked out once, since scoring thousands of images takes a while.

        It is worked out anew when a field is added to its `shape`, which may hold arrays.
        """
        key = digest(_METRICS_VERSION, _digest_of_fields(shape), key)  # type: ignore[arg-type]
        body = self._value("SELECT body FROM cache WHERE key = ?", key)
        if body is None:
            body = pack_record(compute())
            with self.transaction():
                self._put("cache", key, body)
        return unpack_record(body, shape)

    # Images

    def image(self, key: str) -> ImageFacts:
        return _from_json(self._value("SELECT facts FROM images WHERE key = ?", key), ImageFacts)

    def truth(self, key: str) -> Detections | None:
        packed = self._value("SELECT truth FROM images WHERE key = ?", key)
        return None if packed is None else _unpacked(packed)

    def put_image(self, key: str, facts: ImageFacts, truth: Detections | None) -> None:
        self._put("images", key, _to_json(facts), None if truth is None else _packed(truth))

    def image_set(self, key: str) -> ImageSet:
        """Rows share one copy."""
        if key not in self._image_sets:
            found = self.document("image set", key, ImageSet)
            assert found is not None
            self._image_sets[key] = found
        return self._image_sets[key]

    def put_image_set(self, images: ImageSet) -> str:
        """Returns its key."""
        key = digest(_to_json(images))
        self.put_document("image set", key, images)
        return key

    # Rows

    def rows(self) -> list[RowFacts]:
        found = self._database.execute("SELECT facts FROM rows ORDER BY rowid")
        return [_from_json(facts, RowFacts) for (facts,) in found]

    def row(self, row_id: str) -> RowFacts:
        return _from_json(self._value("SELECT facts FROM rows WHERE id = ?", row_id), RowFacts)

    def put_row(self, row: RowFacts) -> None:
        self._database.execute(
            "INSERT INTO rows VALUES (?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET (attack_key, scorer_key, facts)"
            " = (excluded.attack_key, excluded.scorer_key, excluded.facts)",
            (row.id, row.attack_key, row.scorer_key, _to_json(row)),
        )

    def remove_row(self, row_id: str) -> None:
        """The results of its images stay."""
        self._database.execute("DELETE FROM rows WHERE id = ?", (row_id,))

    # Attacked images, and what detectors found in them

    def attacked(self, attack_key: str) -> dict[str, AttackFacts]:
        """The facts of each image that has been attacked, by its key."""
        found = self._database.execute("SELECT image, facts FROM attacked WHERE attack_key = ?", (attack_key,))
        return {image: _from_json(facts, AttackFacts) for image, facts in found}

    def put_attacked(self, attack_key: str, image: str, facts: AttackFacts) -> None:
        """Record a new attacked image. Scores of an earlier one in its place no longer hold."""
        self._database.execute(
            "DELETE FROM scores WHERE attack_key = :attack_key AND image = :image"
            " AND scorer_key IN (SELECT scorer_key FROM rows WHERE attack_key = :attack_key)",
            {"attack_key": attack_key, "image": image},
        )
        self._put("attacked", attack_key, image, _to_json(facts))

    def scored(self, attack_key: str, scorer_key: str) -> set[str]:
        """The keys of the images that have scores."""
        query = "SELECT image FROM scores WHERE (attack_key, scorer_key) = (?, ?)"
        return {image for (image,) in self._database.execute(query, (attack_key, scorer_key))}

    def score(self, attack_key: str, scorer_key: str, image: str) -> Detections:
        query = "SELECT detections FROM scores WHERE (attack_key, scorer_key, image) = (?, ?, ?)"
        return _unpacked(self._value(query, attack_key, scorer_key, image))

    def put_score(self, attack_key: str, scorer_key: str, image: str, found: Detections) -> None:
        self._put("scores", attack_key, scorer_key, image, _packed(found))

    def put_clean(self, scorer_key: str, image: str, found: Detections, confidence: float) -> None:
        self.put_score(CLEAN, scorer_key, image, replace(found, class_scores=None))
        self.put_score(REFERENCE, scorer_key, image, found.above(confidence))

    # The answers to probes

    def observed(self, probe_key: str) -> set[str]:
        """The keys of the images that have an answer."""
        query = "SELECT image FROM observations WHERE probe_key = ?"
        return {image for (image,) in self._database.execute(query, (probe_key,))}

    def observation(self, probe_key: str, image: str, shape: type[T]) -> T:
        query = "SELECT body FROM observations WHERE (probe_key, image) = (?, ?)"
        return unpack_record(self._value(query, probe_key, image), shape)

    def put_observation(self, probe_key: str, image: str, answer: object) -> None:
        self._put("observations", probe_key, image, pack_record(answer))

    # Pictures for the report

    def gallery(self, attack_key: str) -> list[GalleryImage]:
        """The worst first."""
        query = "SELECT * FROM gallery WHERE attack_key = ? ORDER BY damage DESC, image"
        return [GalleryImage(*columns) for _, *columns in self._database.execute(query, (attack_key,))]

    def gallery_image(self, attack_key: str, image: str) -> GalleryImage | None:
        query = "SELECT * FROM gallery WHERE (attack_key, image) = (?, ?)"
        found = self._database.execute(query, (attack_key, image)).fetchone()
        return None if found is None else GalleryImage(*found[1:])

    def put_gallery(self, attack_key: str, images: list[GalleryImage]) -> None:
        self._database.execute("DELETE FROM gallery WHERE attack_key = ?", (attack_key,))
        for image in images:
            self.put_gallery_image(attack_key, image)

    def put_gallery_image(self, attack_key: str, image: GalleryImage) -> None:
        self._put("gallery", attack_key, *dataclasses.astuple(image))

    def _value(self, query: str, *parameters: str) -> Any:
        found = self._database.execute(query, parameters).fetchone()
        return None if found is None else found[0]

    def _put(self, table: str, *values: object) -> None:
        self._database.execute(f"INSERT OR REPLACE INTO {table} VALUES ({', '.join('?' * len(values))})", values)


def is_run_folder(folder: Path) -> bool:
    return (folder / FILE_NAME).is_file()


def check_not_an_evaluation(folder: str | os.PathLike[str]) -> Path:
    """`folder`, once it is sure that a `results.json` written there replaces no evaluation's."""
    folder = Path(folder)
    if folder.is_file() or (is_run_folder(folder) and _holds_an_evaluation(folder / FILE_NAME)):
        raise UsageError(f"{folder}: this is a file or an evaluation's run folder; choose another")
    return folder


def _holds_an_evaluation(path: Path) -> bool:
    try:
        with closing(sqlite3.connect(path)) as database:
            return _kind_of(database) is FolderKind.EVALUATION
    except sqlite3.Error:  # What cannot be read may be one.
        return True


def _kind_of(database: sqlite3.Connection) -> FolderKind | None:
    """`None` while nothing is stored. Only the other kinds are recorded, and first of all."""
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version == 0:
        return None
    if version == 1:
        return FolderKind.EVALUATION
    recorded = database.execute("SELECT body FROM documents WHERE (kind, name) = ('folder', 'kind')").fetchone()
    if recorded:
        return _from_json(recorded[0], FolderKind)
    return FolderKind.EVALUATION if database.execute("SELECT 1 FROM documents").fetchone() else None


@contextmanager
def open_store(folder: Path, *, create: bool = False, kind: FolderKind = FolderKind.EVALUATION) -> Iterator[RunStore]:
    """The store in `folder`, locked against other processes. Trouble with the disk becomes one clear line.

    An evaluation never shares its folder with a result of another `kind`.
    """
    path = folder / FILE_NAME
    if not create and not path.is_file():
        raise UsageError(f"{folder}: this is not a run folder; it has no {FILE_NAME}")
    if kind is not FolderKind.EVALUATION:
        check_not_an_evaluation(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "run.lock", timeout=0), closing(sqlite3.connect(path)) as database:
            _bring_up_to_date(database, path)
            for left_by_a_kill in folder.glob(f"images/*/.*{PARTIAL}"):
                left_by_a_kill.unlink()
            store = RunStore(folder, database)
            _claim(store, kind, _kind_of(database))
            yield store
    except Timeout as error:
        raise UsageError(f"{folder}: another process is using this run folder") from error
    except (OSError, sqlite3.Error) as error:
        if type(error) is sqlite3.DatabaseError:
            raise UsageError(
                f"{path}: this file is damaged ({error}); restore it from a copy, "
                "or move the folder away and run the command again"
            ) from error
        raise UsageError(f"{folder}: cannot use this run folder: {error}; what was stored before is kept") from error


def _claim(store: RunStore, kind: FolderKind, stored: FolderKind | None) -> None:
    if kind is not FolderKind.EVALUATION:
        with store.transaction():
            store.put_document("folder", "kind", kind.value)
    elif stored in _CALLED:
        raise UsageError(
            f"{store.folder}: this folder holds {_CALLED[stored]}, and not an evaluation; choose another, "
            "or repeat the command that made it to write its report again"
        )


def _bring_up_to_date(database: sqlite3.Connection, path: Path) -> None:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > FORMAT:
        raise UsageError(f"{path}: this store has format {version}, and this art-od reads up to {FORMAT}; upgrade it")
    (pages,) = database.execute("PRAGMA page_count").fetchone()
    (page_size,) = database.execute("PRAGMA page_size").fetchone()
    if path.stat().st_size < pages * page_size:  # SQLite itself reads what is missing of a page as zeros.
        raise sqlite3.DatabaseError("it is cut short")
    if version == 0:
        database.executescript(_SCHEMA)
    else:
        migrate(database, version)


def _to_json(value: object) -> str:
    def fields_of(record: Any) -> dict[str, Any]:
        return {each.name: getattr(record, each.name) for each in dataclasses.fields(record)}

    return json.dumps(value, default=fields_of)


def _from_json(text: str, shape: type[T]) -> T:
    return _adapter(shape).validate_python(json.loads(text))  # type: ignore[arg-type]


@functools.cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


@functools.cache
def _digest_of_fields(shape: Any) -> str:
    if dataclasses.is_dataclass(shape):
        return digest({name: _digest_of_fields(hint) for name, hint in typing.get_type_hints(shape).items()})
    return digest(str(shape), [_digest_of_fields(each) for each in typing.get_args(shape)])


def _packed(detections: Detections) -> bytes:
    return safetensors.numpy.save(detections.to_dict())


def _unpacked(data: bytes) -> Detections:
    return Detections.from_dict(safetensors.numpy.load(data))
