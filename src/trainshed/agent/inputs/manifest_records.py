"""Keeps an augmented manifest's lines on the disk, since the manifest may be as large as the data set.

An augmented manifest has a line of JSON for each record. Each value in it is either data or the URI of an
object. `selection.py` builds the records when it chooses a channel's objects.
"""

import os
import tempfile
from array import array
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from trainshed.model.data.locations import S3Location
from trainshed.model.data.manifest import Field


class ManifestRecords:
    """The lines of an augmented manifest. `locations` has each object that a line names, once."""

    def __init__(self, lines: Iterable[Sequence[Field]], folder: Path) -> None:
        # The file stays open for as long as this object lives, since lines are read from it while the job runs.
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._offsets = array("Q", [0])  # Line N lies in the file from offset N to offset N + 1.
        numbers: dict[S3Location, int] = {}  # Each object's index in `locations`.
        for line in lines:
            # Data is stored as it is, and an object as its index. An object that is new gets the next index.
            fields = [f if isinstance(f, bytes) else numbers.setdefault(f, len(numbers)) for f in line]
            written_bytes = self._file.write(msgspec.msgpack.encode(fields))
            self._offsets.append(self._offsets[-1] + written_bytes)
        self._file.flush()
        self.locations = list(numbers)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> list[int | bytes]:
        """Return a line's values. A number stands for that entry of `locations`."""
        start = self._offsets[index]
        end = self._offsets[index + 1]
        packed = os.pread(self._file.fileno(), end - start, start)
        return msgspec.msgpack.decode(packed, type=list[int | bytes])
