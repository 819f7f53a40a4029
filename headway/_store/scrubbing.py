"""Removes deleted data from a SQLite database's files."""

import sqlite3
from contextlib import closing
from pathlib import Path

_WAIT_SECONDS = 30


def scrub_file(path: Path) -> bool:
    """Rewrites the database and empties its log. Returns False if other processes keep it busy, or the disk is full."""
    try:
        with closing(sqlite3.connect(path, timeout=_WAIT_SECONDS, isolation_level=None)) as database:
            database.execute("VACUUM")
            is_busy, *_ = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    except sqlite3.OperationalError:
        return False
    return not is_busy
