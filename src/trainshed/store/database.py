"""The service's one connection to its SQLite database, which the store calls the index. All tables share it.

It is used only from the event loop's thread. A commit is written to SQLite's write-ahead log but not flushed, which
keeps it quick. Whoever promises that something is stored first awaits `durable()`.
"""

import asyncio
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trainshed.store.schema import MIGRATIONS, MigrationStep, refuse_newer
from trainshed.store.upgrades.migrate import migrate
from trainshed.system.files import sync_path


class Database:
    """The open database, upgraded to the newest format.

    Its commits survive a killed process at once, and a power cut after `durable()`.
    """

    def __init__(self, path: Path, migrations: Sequence[Sequence[MigrationStep]] = MIGRATIONS) -> None:
        self._wal_path = path.with_name(path.name + "-wal")
        # With no isolation level, a statement outside `transaction()` commits at once.
        self._connection = sqlite3.connect(path, isolation_level=None)
        self._connection.row_factory = sqlite3.Row
        try:
            self._open(path, migrations)
        except BaseException:
            self._connection.close()
            raise

    def execute(self, sql: str, parameters: Sequence[Any] | Mapping[str, Any] = ()) -> sqlite3.Cursor:
        return self._connection.execute(sql, parameters)

    def executemany(self, sql: str, rows: Sequence[Sequence[Any]]) -> sqlite3.Cursor:
        return self._connection.executemany(sql, rows)

    def has_row(self, sql: str, parameters: Sequence[Any]) -> bool:
        """Return whether a query finds any row."""
        return self.execute(sql, parameters).fetchone() is not None

    def find_text(self, sql: str, parameters: Sequence[Any]) -> str | None:
        """Return the one column of a query's first row, or None if it finds no row."""
        row = self.execute(sql, parameters).fetchone()
        return None if row is None else str(row[0])

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit all that the block writes, or none of it.

        A nested block joins the outer one. Never await inside, since the connection is shared.
        """
        if self._connection.in_transaction:
            yield
            return
        self.execute("BEGIN IMMEDIATE")
        try:
            yield
            self._connection.commit()
        except BaseException:
            self._connection.rollback()
            raise

    async def durable(self) -> None:
        """Flush all commits so far to the disk, without stalling the event loop."""
        await asyncio.to_thread(sync_path, self._wal_path)

    def close(self) -> None:
        self._connection.close()

    def _open(self, path: Path, migrations: Sequence[Sequence[MigrationStep]]) -> None:
        version: int = self.execute("PRAGMA user_version").fetchone()[0]
        refuse_newer(path, version, len(migrations))
        self.execute("PRAGMA journal_mode = WAL")
        self.execute("PRAGMA synchronous = NORMAL")
        if version < len(migrations):
            migrate(self._connection, path, version, migrations)
        self.execute("PRAGMA foreign_keys = ON")  # This comes last, since a migration turns them off.
