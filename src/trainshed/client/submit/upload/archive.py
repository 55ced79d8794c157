"""Packs a job's source files into a .tar.gz archive, and uploads it."""

import gzip
import io
import os
import stat
import tarfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from trainshed.client.display.progress import Progress
from trainshed.client.service.connection import Connection
from trainshed.model.data.locations import S3Location
from trainshed.model.errors import TrainshedError

# A larger source is packed into a temporary file, by the library isal, which is quicker than gzip.
IN_MEMORY_BYTES = 1 << 20
# The PAX header (tar's extended metadata) in which an archive records the folder that it came from, for a rerun or a
# deployment to find. Programs that unpack tar ignore a comment.
FOLDER_HEADER = "comment"


def upload_archive(
    connection: Connection,
    location: S3Location,
    entries: Mapping[str, Path | bytes],
    *,
    size_bytes: int,
    origin: Path | None,
) -> None:
    """Upload `entries`, which hold `size_bytes` together, as one archive that records the folder `origin`."""
    if size_bytes <= IN_MEMORY_BYTES:
        packed = io.BytesIO()
        with gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=1) as compressed:
            _write_tar(compressed, entries, size_bytes, origin)
        connection.put_object(location, packed.getvalue())
        return
    # These are imported late, so that a small upload does not wait for them.
    import tempfile

    from isal import igzip

    with tempfile.TemporaryDirectory(prefix="trainshed-") as scratch:
        archive = Path(scratch, "sourcedir.tar.gz")
        with igzip.open(archive, "wb", compresslevel=1) as fast:
            _write_tar(fast, entries, size_bytes, origin)
        connection.put_object(location, archive)


def unreadable(error: OSError, name: str = "") -> TrainshedError:
    """Return the error for a file that cannot be read for an upload."""
    return TrainshedError(
        f"Could not pack {error.filename or name} into the source upload: {error.strerror or error}.",
        "Fix that, or list it in .gitignore to leave it out.",
    )


def _write_tar(
    output: Any, entries: Mapping[str, Path | bytes], size_bytes: int, origin: Path | None
) -> None:
    headers = {FOLDER_HEADER: str(origin)} if origin else {}
    with (
        Progress("Packing the source", size_bytes) as progress,
        tarfile.open(fileobj=output, mode="w", pax_headers=headers) as archive,
    ):
        for name, content in entries.items():
            try:
                progress.advance(_add_member(archive, name, content))
            except OSError as error:
                raise unreadable(error, name) from None


def _add_member(archive: tarfile.TarFile, name: str, content: Path | bytes) -> int:
    """Add a file, a folder or some bytes to the archive, and return the size of the content."""
    member = tarfile.TarInfo(name)
    if isinstance(content, bytes):
        member.size = len(content)
        member.mtime = int(time.time())
        archive.addfile(member, io.BytesIO(content))
        return member.size
    status = content.stat()
    member.mode = status.st_mode & 0o777
    member.mtime = status.st_mtime
    if stat.S_ISDIR(status.st_mode):
        member.type = tarfile.DIRTYPE
        archive.addfile(member)
        return 0
    file: IO[bytes]
    with content.open("rb") as file:
        member.size = os.fstat(file.fileno()).st_size
        archive.addfile(member, file)
    return member.size
