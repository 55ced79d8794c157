"""Gives the commands that work on a home's files, such as `backup`, safe access while its service may be running."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from trainshed.client.startup import is_running, refuse_another_machine
from trainshed.model.errors import TrainshedError
from trainshed.store.soundness import read_only, require_sound_database
from trainshed.system.home import Home, service_is_elsewhere


def local_home() -> Home:
    """Return the home, for a command that works on its files and not through its service."""
    if service_is_elsewhere():
        raise TrainshedError(
            "This command works on a home's files, and TRAINSHED_URL names a service.",
            "Run it on the service's machine, with TRAINSHED_URL unset.",
        )
    return Home.locate()


def require_readable(home: Home) -> None:
    """Raise unless the home has a sound database that this machine may open."""
    if home.service_lock.exists() and is_running(home):
        # The service must be on this machine, since SQLite's readers and its writer share memory. This raises if not.
        refuse_another_machine(home)
    require_sound_database(home)
    if not home.credentials.exists() and not home.database.exists():
        raise TrainshedError(f"{home.root} holds nothing yet.", "Check TRAINSHED_HOME.")


@contextmanager
def read_transaction(home: Home) -> Iterator[sqlite3.Connection]:
    """Yield a connection that keeps seeing the database as it is now, while the service goes on writing."""
    with read_only(home.database) as connection:
        connection.execute("BEGIN")
        # SQLite takes its snapshot at the first read, and not at BEGIN.
        connection.execute("SELECT count(*) FROM sqlite_master").fetchall()
        yield connection
