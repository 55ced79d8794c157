"""Removes the object store's files once nothing needs them. The service reaches it as `Objects.janitor`.

A blob is the file with the bytes of an object, or of parts of a multipart upload. It is written in the folder of
drafts, and then moved to its shard, which is one of 256 folders. Its reader or writer holds it, to prevent removal.

Deleting or replacing an object or a part removes only its row, and a trigger lists its blob in the table `garbage`.
`maintain` runs in the background and removes those files a moment later, unless they are held. `sweep` is for
`trainshed gc`: it also looks through all folders for files that a crash has left.
"""

import asyncio
import logging
import os
import sqlite3
import time
from pathlib import Path

from trainshed.store.database import Database
from trainshed.store.objects.blobs import SHARDS, Blobs, off_loop
from trainshed.store.objects.uploads import Uploads

_log = logging.getLogger(__name__)

# A replaced file stays at least this long, for whoever was just told its path.
GRACE_S = 2.0
# How long a finished multipart upload is remembered, for a client that repeats the request to complete it.
RECEIPT_LIFE_S = 7 * 24 * 3600
_RETRY_AFTER_S = 5.0
_BATCH = 1000
# Selects the next rows of garbage, with ids after :after and up to :newest.
#
# Several parts may share a blob, which is then listed once for each part that is deleted. `keep_file` leaves
# the file for a later row to remove, in two cases:
# - A part still names the blob.
# - The blob has a row after :newest. That deletion may not be on the disk yet, so a power cut could undo it.
_NEXT_GARBAGE = f"""
    SELECT id, blob,
        blob IN (SELECT blob FROM parts) OR blob IN (SELECT blob FROM garbage WHERE id > :newest) AS keep_file
    FROM garbage WHERE id > :after AND id <= :newest ORDER BY id LIMIT {_BATCH}
"""


class Janitor:
    """Removes the files of replaced and deleted objects, and what a crash has left."""

    def __init__(self, database: Database, blobs: Blobs, uploads: Uploads) -> None:
        self._database = database
        self._blobs = blobs
        self._uploads = uploads

    async def maintain(self) -> None:
        """Remove the drafts that an earlier service left, and then for ever the files that `garbage` lists."""
        drafts_cleared = False
        while True:
            try:
                if not drafts_cleared:
                    await self._clear_drafts(dry_run=False)
                    drafts_cleared = True
                # Only the rows from before the pause are collected, so each file stays for at least GRACE_S.
                newest = self._newest_garbage()
                await asyncio.sleep(GRACE_S)
                # A new object's file may be a hard link that is not flushed yet. If the file that it replaces
                # went first, a power cut could leave neither.
                await self._blobs.sync_links()
                await self._collect_garbage(newest)
            except (OSError, sqlite3.Error):
                _log.exception("Could not remove unused object files. Trying again shortly.")
                await asyncio.sleep(_RETRY_AFTER_S)

    async def sweep(self, *, dry_run: bool, abandoned_upload_age_s: float) -> int:
        """Remove abandoned uploads, drafts and files that nothing names, and return their bytes."""
        freed_bytes = self._abort_idle_uploads(abandoned_upload_age_s, dry_run=dry_run)
        if not dry_run:
            await self._collect_garbage(self._newest_garbage())
        freed_bytes += await self._clear_drafts(dry_run=dry_run)
        for shard in SHARDS:
            freed_bytes += await self._clear_orphans(shard, dry_run=dry_run)
        return freed_bytes

    def _abort_idle_uploads(self, idle_s: float, *, dry_run: bool) -> int:
        """Abort the multipart uploads that nobody has touched for `idle_s`, and return the bytes of their parts."""
        freed_bytes = 0
        for upload_id, parts in self._uploads.idle_since(time.time() - idle_s).items():
            is_in_use = any(self._blobs.is_held(blob) for blob, _size in parts)
            if is_in_use:
                continue
            freed_bytes += sum(size for _blob, size in parts)
            if not dry_run:
                self._uploads.abort(upload_id)
        return freed_bytes

    def _newest_garbage(self) -> int:
        """Return the id of the last row of `garbage`, or 0 if the table is empty."""
        return int(self._database.execute("SELECT coalesce(max(id), 0) FROM garbage").fetchone()[0])

    async def _collect_garbage(self, newest: int) -> None:
        """Remove the files and the rows of garbage up to the id `newest`, except those that are held.

        If there is any garbage, finished uploads that are older than RECEIPT_LIFE_S are forgotten too.
        """
        if not newest:
            return
        # Until this flush, a power cut could bring back the rows that name these files.
        await self._database.durable()
        after = 0
        while rows := self._database.execute(_NEXT_GARBAGE, {"after": after, "newest": newest}).fetchall():
            after = rows[-1]["id"]
            unheld = [row for row in rows if not self._blobs.is_held(row["blob"])]
            unused = [self._blobs.path(row["blob"]) for row in unheld if not row["keep_file"]]
            await _remove(unused, dry_run=False)
            # The rows of held blobs stay, for a later round.
            done_ids = [(row["id"],) for row in unheld]
            with self._database.transaction():
                self._database.executemany("DELETE FROM garbage WHERE id = ?", done_ids)
        self._uploads.forget_finished(before=time.time() - RECEIPT_LIFE_S)

    async def _clear_drafts(self, *, dry_run: bool) -> int:
        """Remove the drafts that nobody is writing, and return their bytes."""
        folder = self._blobs.drafts_folder
        names = await off_loop(_names_in, folder)
        unused = [folder / name for name in names if not self._blobs.is_held(name)]
        return await _remove(unused, dry_run=dry_run)

    async def _clear_orphans(self, shard: str, *, dry_run: bool) -> int:
        """Remove the files in one shard's folder that no row names, and return their bytes."""
        folder = self._blobs.shard_folder(shard)
        names: list[str] = await off_loop(_names_in, folder)
        if not names:
            return 0
        # A blob is held from before it exists until a row names it. So a file that is
        # neither held nor named at this instant will never be named.
        named = self._named_blobs(shard)
        orphans = [folder / name for name in names if name not in named and not self._blobs.is_held(name)]
        return await _remove(orphans, dry_run=dry_run)

    def _named_blobs(self, shard: str) -> set[str]:
        """Return the blobs of one shard that any row names."""
        # A blob's name is hexadecimal and starts with its shard, so those of "3f" lie between "3f" and "3fg".
        bounds = (shard, f"{shard}g")
        return {
            row["blob"]
            for table in ("objects", "parts", "garbage")
            for row in self._database.execute(f"SELECT blob FROM {table} WHERE blob > ? AND blob < ?", bounds)
        }


def _names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except FileNotFoundError:
        return []


async def _remove(paths: list[Path], *, dry_run: bool) -> int:
    """Remove files in a thread, and return their bytes. With `dry_run`, only count the bytes."""
    return await off_loop(_remove_blocking, paths, dry_run)


def _remove_blocking(paths: list[Path], dry_run: bool) -> int:
    size_bytes = 0
    for path in paths:
        try:
            size_bytes += path.lstat().st_size
            if not dry_run:
                path.unlink()
        except FileNotFoundError:
            continue
    return size_bytes
