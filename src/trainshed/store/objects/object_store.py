"""The buckets and objects behind our S3 API, and behind jobs' inputs and outputs.

An object is a row in the index, which is the table `objects`, and one file that never changes, its blob, which
jobs hard-link. To store an object, fill a draft, the new file that `blobs.draft()` gives, and pass it to `put`.

Multipart uploads are reached through `uploads` and `shared_files`. `links` has the linked buckets, which stand
for a user's folder or for a bucket of another store, and whose objects are not in the index. `janitor` removes
the files that nothing needs any more.
"""

import sqlite3
import time
from itertools import islice
from pathlib import Path

import msgspec

from trainshed.model.errors import NotFound, TrainshedError, WrongState
from trainshed.store.database import Database
from trainshed.store.links.registry import Links
from trainshed.store.objects import key_ranges
from trainshed.store.objects.blobs import Blobs, BlobWriter, off_loop
from trainshed.store.objects.janitor import Janitor
from trainshed.store.objects.records import NO_DETAILS, Bucket, Details, StoredObject
from trainshed.store.objects.shared_files import SharedFiles
from trainshed.store.objects.uploads import Uploads
from trainshed.store.query_parts import LAST_CHARACTER

_SELECT = "SELECT bucket, key, size, etag, modified_at, blob, details FROM objects WHERE bucket = ?"
_SELECT_RANGE = f"{_SELECT} AND {key_ranges.IN_RANGE} ORDER BY key"
_decode_details = msgspec.json.Decoder(Details).decode


class Objects:
    """Our own buckets and their objects.

    Changes join the caller's transaction, if there is one, and survive a power cut after `durable()`.
    """

    def __init__(self, database: Database, folder: Path) -> None:
        self.database = database
        self.blobs = Blobs(folder)
        self.uploads = Uploads(database)
        self.shared_files = SharedFiles(database, self.blobs)
        self.links = Links(database, folder / "linked")
        self.janitor = Janitor(database, self.blobs, self.uploads)

    def has_bucket(self, name: str) -> bool:
        return self.database.has_row("SELECT 1 FROM buckets WHERE name = ?", (name,))

    def find_bucket(self, name: str) -> Bucket | None:
        row = self.database.execute("SELECT * FROM buckets WHERE name = ?", (name,)).fetchone()
        return None if row is None else _bucket(row)

    def buckets(self) -> list[Bucket]:
        return [_bucket(row) for row in self.database.execute("SELECT * FROM buckets ORDER BY name")]

    def create_bucket(self, name: str, *, region: str = "") -> None:
        """Make a bucket, or leave an existing one as it is."""
        self.database.execute(
            "INSERT OR IGNORE INTO buckets (name, created_at, region) VALUES (?, ?, ?)",
            (name, time.time(), region),
        )

    def tag_bucket(self, name: str, tags: dict[str, str]) -> None:
        self.database.execute(
            "UPDATE buckets SET tags = ? WHERE name = ?", (msgspec.json.encode(tags).decode(), name)
        )

    def delete_bucket(self, name: str) -> None:
        """Delete an empty bucket, with its unfinished uploads."""
        if self.links.get(name):
            raise WrongState(f"The bucket {name} is a link.", hint=f"Run `trainshed bucket unlink {name}`.")
        if self.scan(name, "", limit=1):
            raise WrongState(f"The bucket {name} is not empty.", hint="Delete its objects first.")
        self.database.execute("DELETE FROM buckets WHERE name = ?", (name,))

    def find(self, bucket: str, key: str) -> StoredObject | None:
        row = self.database.execute(f"{_SELECT} AND key = ?", (bucket, key)).fetchone()
        return None if row is None else _object(row)

    def scan(self, bucket: str, prefix: str, *, after: str = "", limit: int) -> list[StoredObject]:
        """Return the objects with a prefix, in key order. A missing bucket looks empty."""
        parameters = (bucket, *key_ranges.bounds(prefix, after), limit)
        return [_object(row) for row in self.database.execute(f"{_SELECT_RANGE} LIMIT ?", parameters)]

    def browse(
        self, bucket: str, prefix: str, delimiter: str, *, after: str = "", limit: int
    ) -> list[StoredObject | str]:
        """Return what `scan` does, but one folder name for all keys with `delimiter` after the prefix."""

        def select(low: bytes, high: bytes) -> sqlite3.Cursor:
            return self.database.execute(_SELECT_RANGE, (bucket, low, high))

        entries = islice(key_ranges.walk(select, prefix, delimiter, after), limit)
        return [entry if isinstance(entry, str) else _object(entry) for entry in entries]

    def path(self, stored: StoredObject) -> Path:
        """Return the object's file, for reading only.

        The file stays for a moment after the object is replaced. `blobs.hold` keeps it for longer.
        """
        path = self.blobs.path(stored.blob)
        if not path.exists():
            raise TrainshedError(
                f"The file of s3://{stored.bucket}/{stored.key} is missing from the service's disk.",
                "Upload the object again, or delete it. `trainshed doctor` looks for other such objects.",
            )
        return path

    def put(
        self, bucket: str, key: str, draft: BlobWriter, *, etag: str, details: Details = NO_DETAILS
    ) -> StoredObject:
        """Make a finished draft the object, in place of any other."""
        if not self.has_bucket(bucket):
            raise NotFound(f"The bucket {bucket} does not exist.", hint=f"Run `aws s3 mb s3://{bucket}`.")
        if self.links.get(bucket):
            raise NotFound(f"The bucket {bucket} has just been replaced by a link.", hint="Write again.")
        now = time.time()
        with self.database.transaction():
            self.delete(bucket, key)
            self.database.execute(
                "INSERT INTO objects (bucket, key, size, etag, modified_at, blob, details)"
                " VALUES (?, ?, ?, ?, ?, ?, ?)",
                (bucket, key, draft.size, etag, now, draft.name, msgspec.json.encode(details).decode()),
            )
        return StoredObject(bucket, key, draft.size, etag, now, draft.name, details)

    async def take_in(self, draft: BlobWriter, file: Path) -> None:
        """Finish a draft as a hard link to a flushed file, or as a copy if the file is on another disk.

        The file stays where it is, and must never change again.
        """
        # A link is quick enough for the event loop, and a copy is not.
        if not self.blobs.link(draft, file):
            await off_loop(draft.link_or_copy, file)

    def tag(self, stored: StoredObject, tags: dict[str, str]) -> None:
        details = msgspec.json.encode(msgspec.structs.replace(stored.details, tags=tags)).decode()
        self.database.execute("UPDATE objects SET details = ? WHERE blob = ?", (details, stored.blob))

    def rename(self, bucket: str, key: str, new_key: str) -> int:
        """Rename an object, or all those in a folder if `key` ends with a slash. Return their number."""
        last = key + LAST_CHARACTER if key.endswith("/") else key
        # In each key of the range, the leading `key` becomes `new_key`. SQLite's substr counts from 1.
        return self.database.execute(
            "UPDATE objects SET key = ? || substr(key, ?) WHERE bucket = ? AND key BETWEEN ? AND ?",
            (new_key, len(key) + 1, bucket, key, last),
        ).rowcount

    def delete(self, bucket: str, key: str) -> None:
        """Delete an object, if there is one. The file is removed later, by the janitor."""
        self.database.execute("DELETE FROM objects WHERE bucket = ? AND key = ?", (bucket, key))

    async def durable(self) -> None:
        """Flush the hard links that `take_in` made, and then the index."""
        await self.blobs.sync_links()
        await self.database.durable()

    def disk_use_bytes(self) -> int:
        """Return an upper bound on the disk in use. A copy shares its original's file, but counts again."""
        row = self.database.execute(
            "SELECT (SELECT total(size_bytes) FROM buckets) + (SELECT total(size) FROM parts)"
        ).fetchone()
        return int(row[0])


def _bucket(row: sqlite3.Row) -> Bucket:
    return Bucket(
        row["name"], row["created_at"], row["region"], msgspec.json.decode(row["tags"]), row["size_bytes"]
    )


def _object(row: sqlite3.Row) -> StoredObject:
    bucket, key, size, etag, modified_at, blob, details = row
    return StoredObject(bucket, key, size, etag, modified_at, blob, _decode_details(details))
