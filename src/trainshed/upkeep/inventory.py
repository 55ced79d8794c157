"""Lists the files that a home's database names, and finds those that are missing or have the wrong size.

Backup, restore and check all use it. It reads the tables directly, since the database may be of any storage format.
A blob is the file of an object or of an upload's parts, and a file's name here is its path within a home.
"""

import sqlite3
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

# Gives the name of each table that has a column named `blob`.
_TABLES_WITH_BLOBS = """
    SELECT tables.name FROM sqlite_master AS tables, pragma_table_info(tables.name) AS columns
    WHERE tables.type = 'table' AND columns.name = 'blob'
"""


class Expected(NamedTuple):
    """What the database says of one file."""

    what: str  # How a message names it, such as "s3://bucket/key".
    size_bytes: int | None = None  # None if any size will do.
    may_be_longer: bool = False  # It is still being written.

    def fits(self, size_bytes: int | None) -> bool:
        """Return whether a file of this size is the expected one. None stands for no file."""
        if size_bytes is None:
            return False
        if self.size_bytes is None or size_bytes == self.size_bytes:
            return True
        return self.may_be_longer and size_bytes > self.size_bytes


class Mismatch(NamedTuple):
    """A file that is missing, or has the wrong size."""

    name: str  # The file's path within a home.
    expected: Expected
    size_bytes: int | None  # None if there is no file.

    def __str__(self) -> str:
        if self.size_bytes is None:
            return f"{self.expected.what} has lost its file"
        return f"{self.expected.what} has {self.size_bytes:,} bytes in place of {self.expected.size_bytes:,}"


def expected_files(connection: sqlite3.Connection) -> dict[str, Expected]:
    """Return the files that the database needs, by their paths within a home."""
    return dict([*_blobs(connection), *_logs(connection)])


def garbage_files(connection: sqlite3.Connection) -> set[str]:
    """Return the files that the service is about to remove."""
    return {_blob_path(blob) for (blob,) in connection.execute("SELECT blob FROM garbage")}


def find_mismatches(expected: Mapping[str, Expected], locate: Callable[[str], Path]) -> list[Mismatch]:
    """Return the files that are not as expected. `locate` turns a file's name into the path to look at."""
    sizes = ((name, size_of(locate(name))) for name in expected)
    return [Mismatch(name, expected[name], size) for name, size in sizes if not expected[name].fits(size)]


def is_blob(name: str) -> bool:
    """Return whether this path within a home is that of a blob."""
    return name == _blob_path(name.rpartition("/")[2])


def blobs_in(root: Path) -> Iterator[str]:
    """Yield the paths of the objects' files in a home or a backup."""
    for shard in (root / "objects").glob("??"):
        for file in shard.iterdir():
            if is_blob(name := f"objects/{shard.name}/{file.name}"):
                yield name


def size_of(path: Path) -> int | None:
    """Return a file's size, or None if there is no such file."""
    try:
        return path.stat().st_size
    except (FileNotFoundError, NotADirectoryError):
        return None


def _blobs(connection: sqlite3.Connection) -> Iterator[tuple[str, Expected]]:
    """Yield the file of each row that names one, in any table but `garbage`."""
    # The schema is searched, so that the files of a table that is added later are not overlooked.
    # Parts and objects are left for the queries below, which also give their sizes.
    for (table,) in connection.execute(_TABLES_WITH_BLOBS).fetchall():
        if table not in ("objects", "parts", "garbage"):
            for (blob,) in connection.execute(f'SELECT blob FROM "{table}" WHERE blob IS NOT NULL'):
                yield _blob_path(blob), Expected(f"a row of {table}")
    # The parts of an upload may share a file, in which each has a slot of `slot_bytes`. They are yielded in order, so
    # the entry of the last part, which says how long the file must be, replaces the others.
    query = "SELECT parts.*, bucket, key FROM parts JOIN uploads ON uploads.id = upload_id ORDER BY number"
    for part in _rows(connection, query):
        slot_bytes = part.get("slot_bytes", 0)  # Formats before 4 lack it.
        what = f"part {part['number']} of an upload to s3://{part['bucket']}/{part['key']}"
        end = (part["number"] - 1) * slot_bytes + part["size"]
        yield _blob_path(part["blob"]), Expected(what, end, may_be_longer=slot_bytes > 0)
    for blob, size, bucket, key in connection.execute("SELECT blob, size, bucket, key FROM objects"):
        yield _blob_path(blob), Expected(f"s3://{bucket}/{key}", size)


def _logs(connection: sqlite3.Connection) -> Iterator[tuple[str, Expected]]:
    for stream in _rows(connection, "SELECT * FROM log_streams WHERE size_bytes > 0"):
        job_id = stream["job_name" if "job_name" in stream else "job_id"]  # Format 1 has no ids.
        size = stream["size_bytes"]
        # The file of a log at its size cap has stopped growing. It has a head and a ring: see store/logs/streams.py.
        if stream.get("ring_bytes"):
            size = min(size, stream["head_bytes"] + stream["ring_bytes"])
        name = f"logs/{job_id}.{stream['host']}.{stream['id']}.log"
        yield name, Expected(f"the log {stream['name']}", size, may_be_longer=True)


def _rows(connection: sqlite3.Connection, query: str) -> Iterator[dict[str, Any]]:
    """Yield each row as a dictionary, so that the caller can ask for columns that only some formats have."""
    cursor = connection.execute(query)
    columns = [column[0] for column in cursor.description]
    for row in cursor:
        yield dict(zip(columns, row, strict=True))


def _blob_path(blob: str) -> str:
    return f"objects/{blob[:2]}/{blob}"
