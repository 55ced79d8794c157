"""Recognises SQLite's files, which a job keeps open for as long as it runs.

A checkpoint takes other files only once they are closed. But SQLite recovers from a power cut at any instant, so a
database and its journal are usable if they are copied as they were at one instant.
"""

import re
from contextlib import suppress
from pathlib import Path

from trainshed.agent.checkpoints.listing import Listing
from trainshed.system.files import open_real_file

_HEADER = b"SQLite format 3\0"
_COMPANION = re.compile(r"-(journal|wal|shm)\Z")  # The files that SQLite keeps beside a database.
_MAX_BYTES = 256 << 20  # The job is paused during the copy, so the copy must be short.


def is_part_of_database(folder: Path, listing: Listing, name: str) -> bool:
    """Return whether the file is a SQLite database that is small enough to copy, or a journal of one."""
    main = _COMPANION.sub("", name)
    parts = (listing.get(main + suffix) for suffix in ("", "-journal", "-wal"))
    if sum(version.size for version in parts if version) > _MAX_BYTES:
        return False
    with suppress(OSError), open_real_file(folder / main) as file:
        return file.read(len(_HEADER)) == _HEADER
    return False
