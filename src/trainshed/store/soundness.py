"""Checks a home's database before it is used: at the service's start, and for `backup`, `restore` and `doctor`.

A database that is missing, damaged or too new is refused with an error that says how to recover. The checks open their
own read-only connection, and change nothing.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from trainshed.model.errors import TrainshedError
from trainshed.store.schema import MIGRATIONS, refuse_newer
from trainshed.system.home import Home

_DAMAGE_WORDS = ("malformed", "not a database")  # Python 3.10 gives no codes for SQLite's errors.


@contextmanager
def read_only(path: Path, *, at_rest: bool = False) -> Iterator[sqlite3.Connection]:
    """Open a database for reading. `at_rest` promises that nothing writes to it meanwhile."""
    # SQLite keeps recent commits in a -wal file beside the database. In its immutable mode it creates no files
    # there, but it would also miss those commits. So that mode is used only if the -wal file is empty or absent.
    wal_bytes = _size(path.with_name(f"{path.name}-wal"))
    mode = "immutable=1" if at_rest and not wal_bytes else "mode=ro"
    uri = f"{path.absolute().as_uri()}?{mode}"
    with closing(sqlite3.connect(uri, uri=True, isolation_level=None)) as connection:
        yield connection


def require_database(home: Home) -> None:
    """Raise if the database is missing or empty in a home that is not new, or if a restore is unfinished.

    A service would take every file of such a home for a leftover, and remove it.
    """
    if home.restoring.exists():
        raise TrainshedError(
            f"A restore into {home.root} has not finished.", "Run the same `trainshed restore` again."
        )
    if not _size(home.database) and _was_used(home):
        raise unusable(home, "is empty" if home.database.exists() else "is missing")


def require_sound_database(home: Home, *, at_rest: bool = False) -> None:
    """Raise unless the home is new, or its database is whole and of a format that we read. Changes nothing."""
    require_database(home)
    if not _size(home.database):
        return
    try:
        with read_only(home.database, at_rest=at_rest) as connection:
            number = format_of(connection)
            refuse_newer(home.database, number, len(MIGRATIONS))
            damage = find_damage(connection)
    except sqlite3.Error as error:
        raise explain(home, error) from None
    if damage:
        raise unusable(home, f"is damaged ({damage})")
    if number == 0 and _was_used(home):
        raise unusable(home, "has none of trainshed's tables")


def format_of(connection: sqlite3.Connection) -> int:
    """Return the number of the database's storage format, or 0 for a new database."""
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def find_damage(connection: sqlite3.Connection) -> str | None:
    """Read every page, and return SQLite's words for the first fault."""
    verdict: str = connection.execute("PRAGMA quick_check(1)").fetchone()[0]
    return None if verdict == "ok" else verdict.splitlines()[-1]


def explain(home: Home, error: sqlite3.Error) -> TrainshedError:
    """Return the error that a person gets when SQLite cannot use the database."""
    if any(words in str(error) for words in _DAMAGE_WORDS):
        return unusable(home, f"is damaged ({error})")
    return TrainshedError(
        f"Cannot use {home.database}: {error}.", "Check that its disk has room, and that you may write to it."
    )


def unusable(home: Home, problem: str) -> TrainshedError:
    """Return the error for a database that is missing or damaged, with the ways to recover."""
    return TrainshedError(
        f"{home.database} {problem}. It is the index of the home's jobs and objects. Nothing was changed.",
        "Put the file back if you have it. Otherwise move the home aside, and then either run"
        " `trainshed restore BACKUP`, or start afresh with any command.",
    )


def _was_used(home: Home) -> bool:
    """Return whether a service has run in the home. The first one saves the owner's key once it has its database."""
    if home.credentials.exists():
        return True
    return any(files for folder in (home.objects, home.logs, home.jobs) for _, _, files in os.walk(folder))


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
