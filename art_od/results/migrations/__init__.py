"""Bringing a store of an earlier format up to date, one numbered step after another.

A step is written in SQL and plain JSON, so that it keeps its meaning when the package changes.
"""

import sqlite3

from art_od.results.migrations import to_format_2, to_format_3

_STEPS = {2: to_format_2.migrate, 3: to_format_3.migrate}
FORMAT = max(_STEPS)


def migrate(database: sqlite3.Connection, version: int) -> None:
    """Each step is one transaction, so a process that is killed leaves the earlier format whole."""
    for number in range(version + 1, FORMAT + 1):
        with database:
            database.execute("BEGIN IMMEDIATE")  # Python by itself starts none before a change of the tables.
            _STEPS[number](database)
            database.execute(f"PRAGMA user_version = {number}")
