"""The tables of S3's multipart uploads and their parts, which the S3 API reaches as `Objects.uploads`.

An upload is open until it is completed or aborted. That deletes its parts' rows, but its own row stays for a while, so
that a repeated request gets the same answer. For a completed upload, that answer is its `Receipt`.

A part's bytes are in a blob, which is a file of the store. Several parts may share one, each with `slot_bytes` of room.
"""

import secrets
import sqlite3
import time
from itertools import islice

import msgspec

from trainshed.store.database import Database
from trainshed.store.objects import key_ranges
from trainshed.store.objects.blobs import BlobWriter
from trainshed.store.objects.records import Checksum, Details, Part, Receipt, Upload, UploadState

_decode_checksum: msgspec.json.Decoder[Checksum | None] = msgspec.json.Decoder(Checksum | None)


class Uploads:
    """The tables of multipart uploads and their parts."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def start(self, bucket: str, key: str, details: Details) -> Upload:
        now = time.time()
        # The id begins with the time, so that ids sort by age.
        upload_id = f"{time.time_ns():016x}{secrets.token_hex(16)}"
        self._database.execute(
            "INSERT INTO uploads (id, bucket, key, state, started_at, touched_at, details)"
            " VALUES (?, ?, ?, 'open', ?, ?, ?)",
            (upload_id, bucket, key, now, now, _json(details)),
        )
        return Upload(upload_id, bucket, key, UploadState.OPEN, now, details, None)

    def find(self, upload_id: str) -> Upload | None:
        """Return an upload, or None. Finished ones are found too, until they are forgotten."""
        row = self._database.execute("SELECT * FROM uploads WHERE id = ?", (upload_id,)).fetchone()
        return None if row is None else _upload(row)

    def browse(
        self, bucket: str, prefix: str, delimiter: str, *, after_key: str, after_id: str, limit: int
    ) -> list[Upload | str]:
        """Return open uploads by key and then by age, with folder names as in `Objects.browse`.

        `after_key` and `after_id` name the last upload of the previous page. Without an id, the whole key is skipped.
        """

        def select(low: bytes, high: bytes) -> sqlite3.Cursor:
            # Of the uploads to `after_key` itself, only those after `after_id` are left to list.
            return self._database.execute(
                f"SELECT * FROM uploads WHERE bucket = ? AND state = 'open' AND {key_ranges.IN_RANGE}"
                " AND (key != ? OR id > ?) ORDER BY key, id",
                (bucket, low, high, after_key, after_id),
            )

        entries = key_ranges.walk(select, prefix, delimiter, after_key, inclusive=bool(after_id))
        return [entry if isinstance(entry, str) else _upload(entry) for entry in islice(entries, limit)]

    def put_part(
        self, upload: Upload, number: int, draft: BlobWriter, *, etag: str, checksum: Checksum | None
    ) -> Part:
        """Record the blob that `draft` has finished writing as this part of an open upload, in place of any other."""
        now = time.time()
        with self._database.transaction():
            self._database.execute(
                "DELETE FROM parts WHERE upload_id = ? AND number = ?", (upload.id, number)
            )
            self._database.execute(
                "INSERT INTO parts (upload_id, number, size, etag, modified_at, blob, checksum, slot_bytes)"
                " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                (upload.id, number, draft.size, etag, now, draft.name, _json(checksum), draft.slot_bytes),
            )
            self.touch(upload)
        return Part(number, draft.size, etag, now, draft.name, checksum, draft.slot_bytes)

    def parts(self, upload: Upload, *, after: int = 0, limit: int) -> list[Part]:
        rows = self._database.execute(
            "SELECT number, size, etag, modified_at, blob, checksum, slot_bytes FROM parts"
            " WHERE upload_id = ? AND number > ? ORDER BY number LIMIT ?",
            (upload.id, after, limit),
        )
        return [
            Part(number, size, etag, modified_at, blob, _decode_checksum.decode(checksum), slot_bytes)
            for number, size, etag, modified_at, blob, checksum, slot_bytes in rows
        ]

    def touch(self, upload: Upload) -> None:
        """Note that an upload is in use, so that no sweep takes it for abandoned."""
        self._database.execute("UPDATE uploads SET touched_at = ? WHERE id = ?", (time.time(), upload.id))

    def complete(self, upload_id: str, receipt: Receipt) -> None:
        """Mark an upload as completed. Call it in the transaction that puts the object."""
        self._finish(upload_id, UploadState.COMPLETED, _json(receipt))

    def abort(self, upload_id: str) -> None:
        self._finish(upload_id, UploadState.ABORTED, None)

    def idle_since(self, moment: float) -> dict[str, list[tuple[str, int]]]:
        """Return the open uploads that nobody has touched since then, with each part's blob and size."""
        rows = self._database.execute(
            "SELECT id, blob, size FROM uploads LEFT JOIN parts ON upload_id = id"
            " WHERE state = 'open' AND touched_at <= ?",
            (moment,),
        )
        idle: dict[str, list[tuple[str, int]]] = {}
        for upload_id, blob, size in rows:
            parts = idle.setdefault(upload_id, [])
            if blob:  # An upload without parts has one row, whose blob is NULL.
                parts.append((blob, size))
        return idle

    def forget_finished(self, *, before: float) -> None:
        self._database.execute(
            "DELETE FROM uploads WHERE state IN ('completed', 'aborted') AND touched_at < ?", (before,)
        )

    def _finish(self, upload_id: str, state: UploadState, receipt: str | None) -> None:
        with self._database.transaction():
            self._database.execute(
                "UPDATE uploads SET state = ?, receipt = ?, touched_at = ? WHERE id = ? AND state = 'open'",
                (state.value, receipt, time.time(), upload_id),
            )
            self._database.execute("DELETE FROM parts WHERE upload_id = ?", (upload_id,))


def _json(record: object) -> str:
    return msgspec.json.encode(record).decode()


def _upload(row: sqlite3.Row) -> Upload:
    details = msgspec.json.decode(row["details"], type=Details)
    receipt = msgspec.json.decode(row["receipt"], type=Receipt) if row["receipt"] else None
    state = UploadState(row["state"])
    return Upload(row["id"], row["bucket"], row["key"], state, row["started_at"], details, receipt)
