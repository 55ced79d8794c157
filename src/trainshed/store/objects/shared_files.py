"""Writes the parts of a multipart upload into one file, so that completing the upload need not copy them.

Clients cut a file into parts of one size, apart from the last. So the size of the first part to arrive tells
where each of the others belongs, and that place in the upload's shared file is the part's slot. If the parts
fill the file without a gap, it becomes the object as it is. Any part that cannot have its slot gets a file of
its own, and CompleteMultipartUpload then copies all parts into a new file.

`wire/s3/multipart/` calls `part_writer` for each part, and `completing` at the end. The index is the database's rows
of objects and parts, and a blob is a file that such a row names.

The invariant is that bytes which the index names never change. So a slot is given out only while no part with
its number is stored or on its way, and none is given out while the upload is being completed.
"""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from trainshed.store.database import Database
from trainshed.store.objects.blobs import Blobs, BlobWriter, SlotWriter
from trainshed.store.objects.records import MIN_PART_BYTES, Part

_MAX_FILE_BYTES = 1 << 40  # Every usual file system takes a file of this size.


class _SharedFile(NamedTuple):
    blob: str
    slot_bytes: int


class SharedFiles:
    """Gives each arriving part its writer, and tells whether an upload's parts are already one whole file."""

    def __init__(self, database: Database, blobs: Blobs) -> None:
        self._database = database
        self._blobs = blobs
        # The slots that are being written just now, by upload id and part number.
        self._arriving: dict[tuple[str, int], _SharedFile] = {}
        self._completing: set[str] = set()  # Upload ids.

    @contextmanager
    def part_writer(self, upload_id: str, number: int, size_bytes: int | None) -> Iterator[BlobWriter]:
        """Yield the writer of a part. Finish it and store the part's row within the block.

        `size_bytes` is the size that the client has announced, if it has.
        """
        file = self._file_with_room(upload_id, number, size_bytes) if size_bytes else None
        if file is None:
            with self._blobs.draft() as draft:
                yield draft
            return
        writer = SlotWriter(file.blob, self._blobs.path(file.blob), number, file.slot_bytes)
        self._arriving[upload_id, number] = file
        try:
            with self._blobs.hold([file.blob]):
                yield writer
        finally:
            writer.close()
            del self._arriving[upload_id, number]

    @contextmanager
    def completing(self, upload_id: str, parts: Sequence[Part]) -> Iterator[bool]:
        """Yield whether the parts' shared file can become the object as it is.

        No slot of the upload is given out during the block, so the answer stays true.
        """
        self._completing.add(upload_id)
        try:
            yield self._file_being_written(upload_id) is None and self._are_one_whole_file(parts)
        finally:
            self._completing.remove(upload_id)

    def _file_with_room(self, upload_id: str, number: int, size_bytes: int) -> _SharedFile | None:
        """Return the upload's shared file, which may be a new one, or None if the part cannot have its slot."""
        if upload_id in self._completing or self._is_taken(upload_id, number):
            return None
        file = self._file_being_written(upload_id) or self._file_of_stored_parts(upload_id)
        slot_bytes = file.slot_bytes if file else size_bytes
        if slot_bytes < MIN_PART_BYTES:
            return None  # Only a last part may be this small, so it says nothing of the others' size.
        if size_bytes > slot_bytes or number * slot_bytes > _MAX_FILE_BYTES:
            return None
        return file or self._new_file(slot_bytes)

    def _new_file(self, slot_bytes: int) -> _SharedFile:
        blob = secrets.token_hex(16)
        # janitor.py removes the blobs in this table that no part names. So the file goes if no part arrives whole.
        self._database.execute("INSERT INTO garbage (blob) VALUES (?)", (blob,))
        return _SharedFile(blob, slot_bytes)

    def _is_taken(self, upload_id: str, number: int) -> bool:
        query = "SELECT 1 FROM parts WHERE upload_id = ? AND number = ?"
        is_stored = self._database.has_row(query, (upload_id, number))
        return is_stored or (upload_id, number) in self._arriving

    def _file_being_written(self, upload_id: str) -> _SharedFile | None:
        for (arriving_id, _), file in self._arriving.items():
            if arriving_id == upload_id:
                return file
        return None

    def _file_of_stored_parts(self, upload_id: str) -> _SharedFile | None:
        query = "SELECT blob, slot_bytes FROM parts WHERE upload_id = ? AND slot_bytes > 0 LIMIT 1"
        row = self._database.execute(query, (upload_id,)).fetchone()
        return None if row is None else _SharedFile(*row)

    def _are_one_whole_file(self, parts: Sequence[Part]) -> bool:
        """Return whether the parts lie in one blob, in this order, with no gap and nothing after them."""
        blob = parts[0].blob
        end = 0
        for part in parts:
            if part.blob != blob or part.start != end:
                return False
            end += part.size
        return self._blobs.path(blob).stat().st_size == end
