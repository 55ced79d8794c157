"""SageMaker's Pipe mode, in which a job reads a channel as one stream from a FIFO, a pipe with a name on the disk.

Each epoch, which is one pass over the data, has a FIFO of its own: `train_0`, `train_1` and so on. Opening
one for writing waits until the job opens it for reading. We then write the channel's objects one after
another, and make the next FIFO before we close this one, so that the job finds it at once.
"""

import itertools
import os
import shutil
import stat
import struct
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO

from isal import igzip

from trainshed.agent.control.reporter import Reporter
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.jobs.spec import Channel

# A part of the stream: a file's path and its name for errors, or a value from a line of an augmented manifest.
Piece = tuple[str, str] | bytes
_RECORD_MAGIC = 0xCED7230A  # In the RecordIO format, each record has this number, its length, and its bytes.
_MAX_RECORD_BYTES = (1 << 29) - 1
_BLOCK_BYTES = 1 << 20


class Pipe:
    """Feeds the FIFOs PATH_0, PATH_1 and so on from a thread, for as long as the agent lives."""

    def __init__(
        self,
        channel: Channel,
        path: Path,
        epoch_pieces: Callable[[int], Iterable[Piece]],
        reporter: Reporter,
    ) -> None:
        """`epoch_pieces` returns an epoch's content, given its number."""
        self._channel = channel
        self._stem = path.name
        self._epoch_pieces = epoch_pieces
        self._reporter = reporter
        path.parent.mkdir(parents=True, exist_ok=True)
        # The folder is held open, since the job may put a symbolic link to another folder in its place.
        self._folder = os.open(path.parent, os.O_RDONLY)

    def start(self) -> None:
        """Make the first FIFO, and begin to feed it."""
        self._make_fifo(0)
        threading.Thread(target=self._feed, daemon=True).start()

    def _feed(self) -> None:
        """Write one epoch after another. An error is left with the reporter, for the main thread to raise."""
        for epoch in itertools.count():
            try:
                descriptor = os.open(self._fifo_name(epoch), os.O_WRONLY | os.O_NOFOLLOW, dir_fd=self._folder)
                if not stat.S_ISFIFO(os.fstat(descriptor).st_mode):
                    raise AttemptFailed(
                        f"The job replaced the pipe {self._fifo_name(epoch)}.", "Only read it."
                    )
                # The job may close the FIFO before it has read all of the epoch.
                with suppress(BrokenPipeError), open(descriptor, "wb", closefd=False) as fifo:
                    for piece in self._epoch_pieces(epoch):
                        self._write(piece, fifo)
                with suppress(FileNotFoundError):
                    os.unlink(self._fifo_name(epoch), dir_fd=self._folder)
                self._make_fifo(epoch + 1)
                os.close(descriptor)
            except Exception as error:
                # The FIFO is left open. Closing it would look to the job like the normal end of the data.
                message = f"Data download failed:{error} (channel {self._channel.name})."
                self._reporter.failure = AttemptFailed(message)
                return

    def _write(self, piece: Piece, fifo: IO[bytes]) -> None:
        """Write one piece, decompressed and wrapped in a RecordIO record if the channel asks for that."""
        if isinstance(piece, bytes):
            fifo.write(self._header(len(piece), "A value") + piece + self._padding(len(piece)))
            return
        path, name = piece
        try:
            with igzip.open(path) if self._channel.gzip else open(path, "rb") as content:
                size = content.seek(0, os.SEEK_END) if self._channel.record_io else 0
                content.seek(0)
                fifo.write(self._header(size, name))
                shutil.copyfileobj(content, fifo, _BLOCK_BYTES)
                fifo.write(self._padding(size))
        except (BrokenPipeError, AttemptFailed):
            raise
        except Exception as error:
            how = " as gzip" if self._channel.gzip else ""
            raise AttemptFailed(f"{name} cannot be read{how}: {error}") from None

    def _header(self, size: int, name: str) -> bytes:
        """Return the start of a RecordIO record, if the channel has those. `name` is for the error."""
        if not self._channel.record_io:
            return b""
        if size > _MAX_RECORD_BYTES:
            raise AttemptFailed(f"{name} is too large for a RecordIO record, which holds under 512 MiB")
        return struct.pack("<II", _RECORD_MAGIC, size)

    def _padding(self, size: int) -> bytes:
        """Return the zeros that fill a RecordIO record up to a multiple of four bytes."""
        return bytes(-size % 4) if self._channel.record_io else b""

    def _make_fifo(self, epoch: int) -> None:
        os.mkfifo(self._fifo_name(epoch), 0o644, dir_fd=self._folder)

    def _fifo_name(self, epoch: int) -> str:
        return f"{self._stem}_{epoch}"
