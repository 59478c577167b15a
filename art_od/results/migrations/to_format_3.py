"""Format 3 may also hold tags, the looks of pictures, chosen photographs, and rows of any corruption."""

import sqlite3


def migrate(database: sqlite3.Connection) -> None:
    """Nothing that format 2 holds has changed. The number keeps earlier releases from rows that they cannot read."""
