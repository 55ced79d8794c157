"""A file that is about to be uploaded. It waits in the outbox, a folder of the host's workspace."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path


class OutboxFile:
    """A file in the outbox, whose ETag is computed as it is written.

    `Transfer.new_outbox_file` makes one, and ends the writing with `seal`, or with `discard` after an error.
    `Transfer.publish` then stores it as an object.
    """

    def __init__(self, outbox: Path) -> None:
        outbox.mkdir(exist_ok=True)
        self.path = outbox / os.urandom(12).hex()
        self._file = self.path.open("xb")
        self._md5 = hashlib.md5(usedforsecurity=False)

    @property
    def etag(self) -> str:
        return self._md5.hexdigest()

    def write(self, data: bytes) -> int:
        self._md5.update(data)
        return self._file.write(data)

    def flush(self) -> None:
        self._file.flush()

    def seal(self) -> None:
        """Flush the file to the disk, and close it."""
        self._file.flush()
        os.fsync(self._file.fileno())
        self._file.close()

    def discard(self) -> None:
        with suppress(OSError):
            self._file.close()
        self.path.unlink(missing_ok=True)
