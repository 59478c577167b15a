"""A store of format 1 becomes one of format 2, whatever stops the process."""

import json
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from art_od.results.store import open_store
from tests.released import write
from tests.released.test_released import assert_kept

KILLED_AT = """
import os, signal, sqlite3, sys
from art_od.results.migrations import migrate

def watch(statement):
    if statement.startswith(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)

database = sqlite3.connect(sys.argv[1])
database.execute("PRAGMA cache_size = 1")  # Changes reach the file before they are committed, as in a large store.
database.set_trace_callback(watch)
migrate(database, 1)
"""


@pytest.fixture
def folder(tmp_path):
    write.unpack("a6bbe26", tmp_path)
    return tmp_path / "rows"


def dump(folder):
    with closing(sqlite3.connect(folder / "run.sqlite")) as database:
        return database.execute("PRAGMA user_version").fetchone(), list(database.iterdump())


def schema(folder):
    """Each table's columns with their types and constraints, and its indices."""
    with closing(sqlite3.connect(folder / "run.sqlite")) as database:
        found = {"format": database.execute("PRAGMA user_version").fetchone()}
        for kind, name in database.execute("SELECT type, name FROM sqlite_master").fetchall():
            found[kind, name] = database.execute(f"PRAGMA {kind}_xinfo({name})").fetchall()
        return found


@pytest.mark.parametrize("statement", ["DROP TABLE rows", "INSERT INTO documents", "PRAGMA user_version", "COMMIT"])
def test_a_migration_that_is_killed_loses_nothing(folder, statement):
    unbroken = shutil.copytree(folder, folder.with_name("unbroken"))
    killed = subprocess.run([sys.executable, "-c", KILLED_AT, folder / "run.sqlite", statement])
    assert killed.returncode == -signal.SIGKILL
    assert (folder / "run.sqlite-journal").exists()
    assert dump(shutil.copytree(folder, folder.with_name("rolled-back"))) == dump(unbroken)
    for each in (folder, unbroken):
        with open_store(each) as store:
            assert len(store.rows()) == len(json.loads((each / "results.json").read_text())["rows"])
    assert dump(folder) == dump(unbroken)


@pytest.mark.parametrize(("release", "name"), [("d9bd792", "study"), ("a6bbe26", "rows"), ("b180a25", "rows")])
def test_a_migrated_store_has_the_schema_of_a_fresh_one(tmp_path, release, name):
    write.unpack(release, tmp_path)
    with open_store(tmp_path / name), open_store(tmp_path / "fresh", create=True):
        pass
    assert ("table", "rows") in schema(tmp_path / "fresh")
    assert schema(tmp_path / name) == schema(tmp_path / "fresh")


def test_a_store_of_format_1_opens_whole(cli, tmp_path):
    """The stored file is never made again: later releases must read it as it is."""
    shutil.copytree(Path(__file__).parent / "format-1", tmp_path / "old")
    before = json.loads((tmp_path / "old" / "results.json").read_text())
    assert cli("report", "old")[0] == 0
    after = json.loads((tmp_path / "old" / "results.json").read_text())
    assert len(before["rows"]) == 4
    for old, new in zip(before["rows"], after["rows"], strict=True):
        assert_kept(old, new)
        assert new["intervals"]["pooled_ap50_drop"]
