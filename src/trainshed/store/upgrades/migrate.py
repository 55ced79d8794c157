"""Runs the migrations of `store/schema.py` when `Database` opens an older home.

The database is first copied beside itself, and all steps then run in one transaction. So a kill, a full disk or a
faulty step loses nothing.
"""

import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from trainshed.model.errors import TrainshedError
from trainshed.store.schema import MigrationStep
from trainshed.system.files import sync_path


def migrate(
    connection: sqlite3.Connection, path: Path, version: int, migrations: Sequence[Sequence[MigrationStep]]
) -> None:
    """Copy the database at `path`, then apply the migrations after `version` in one transaction."""
    if version > 0:  # A new database has the version 0, and nothing to lose.
        copy_database(connection, path.with_name(f"{path.name}.format-{version}"))
    # With foreign keys on, dropping a table in order to rebuild it would delete its children's rows.
    connection.execute("PRAGMA foreign_keys = OFF")
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        for steps in migrations[version:]:
            for step in steps:
                if isinstance(step, str):
                    connection.execute(step)
                else:
                    step(connection)
        if orphan := connection.execute("PRAGMA foreign_key_check").fetchone():
            table, _, parent_table, _ = orphan
            raise TrainshedError(
                f"{path} was not upgraded: rows of {table} would have lost their {parent_table}.",
                "The home is unchanged, and the earlier trainshed still opens it.",
            )
        connection.execute(f"PRAGMA user_version = {len(migrations)}")
    # This moves the new format's number from the -wal file to the file's header, where an earlier trainshed looks.
    connection.execute("PRAGMA wal_checkpoint")


def copy_database(connection: sqlite3.Connection, target: Path) -> None:
    """Write a whole copy of the database, or none. It holds keys, so only its owner may read it."""
    draft = target.with_name(f"{target.name}.new")
    draft.unlink(missing_ok=True)
    draft.touch(mode=0o600)
    try:
        with closing(sqlite3.connect(draft)) as copy:
            copy.execute("PRAGMA journal_mode = OFF")  # A failed copy is deleted, so it needs no rollback.
            connection.backup(copy)
        sync_path(draft)
        draft.replace(target)
    finally:
        with suppress(OSError):
            draft.unlink()  # Half a copy would keep a full disk full.
