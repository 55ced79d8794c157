"""Cuts an input object of a transform job into records, and packs whole records into the bodies of requests.

`agent/inference/transform/feeder.py` sends those requests to the model.
Only about one request is in memory at a time, however large the object is.
"""

import struct
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

from trainshed.model.errors import TrainshedError
from trainshed.model.inference.transform.settings import MB, SplitType

# RecordIO is MXNet's binary format of records, and TFRecord is TensorFlow's. The "magic" starts each RecordIO record.
_RECORD_IO_MAGIC = struct.pack("<I", 0xCED7230A)
_RECORD_IO_HEADER = struct.Struct("<4sI")  # The magic, then 3 bits of a flag and 29 of the length.
_RECORD_IO_LENGTH_BITS = 29
_RECORD_IO_LAST_PARTS = (0, 3)  # The flags of a whole record, and of the last part of a divided one.
_TF_RECORD_HEADER = struct.Struct("<Q4x")  # The length, and its checksum.
_TF_RECORD_FOOTER_BYTES = 4


class BadRecord(TrainshedError):
    """A record cannot be transformed. `number` is its place in its object, from 1."""

    def __init__(self, number: int, message: str, hint: str = "") -> None:
        super().__init__(message, hint)
        self.number = number


class Batch(NamedTuple):
    """Records that follow one another in an object, as one request carries them."""

    body: bytes
    first: int  # The number of its first record, from 1. A line's number is that in the file.
    record_count: int

    @property
    def place(self) -> str:
        """Its records, as a message names them."""
        if self.record_count == 1:
            return f"record {self.first:,}"
        return f"records {self.first:,} to {self.first + self.record_count - 1:,}"


class _Framed(NamedTuple):
    """A record of a binary format."""

    whole: bytes
    content: bytes  # Without its header and padding.


def split(
    stream: IO[bytes], split_type: SplitType, max_bytes: int, *, single_record: bool
) -> Iterator[Batch]:
    """Yield an object's requests, in order. Raises BadRecord for a record that is damaged or over `max_bytes`.

    With `single_record`, each request has one record. Otherwise it has as many as fit.
    """
    if split_type is SplitType.NONE:
        return _whole_object(stream, max_bytes)
    if split_type is SplitType.LINE:
        batches = _packed_lines(stream, max_bytes)
        return _single_lines(batches) if single_record else batches
    records = _framed_records(stream, split_type, max_bytes)
    if single_record:
        # A record that is sent alone needs no header to tell it from the next one.
        return (
            Batch(record.content, first=number, record_count=1) for number, record in enumerate(records, 1)
        )
    return _packed((record.whole for record in records), max_bytes)


def record_ends(stream: IO[bytes], split_type: SplitType, max_bytes: int) -> Iterator[int]:
    """Yield the offset after each record in the body of a request that has several.

    When the model refuses a request, the body is cut at these offsets to find the record at fault.
    """
    if split_type is SplitType.LINE:
        sizes = map(len, stream)
    else:
        sizes = map(len, (record.whole for record in _framed_records(stream, split_type, max_bytes)))
    offset = 0
    for size in sizes:
        offset += size
        yield offset


def _whole_object(stream: IO[bytes], max_bytes: int) -> Iterator[Batch]:
    body = stream.read(max_bytes + 1)
    if len(body) > max_bytes:
        raise BadRecord(
            1,
            f"The object is larger than MaxPayloadInMB, {max_bytes / MB:g}, and is not split.",
            "Set SplitType to Line, or raise the limit.",
        )
    if body:
        yield Batch(body, first=1, record_count=1)


def _packed_lines(stream: IO[bytes], max_bytes: int) -> Iterator[Batch]:
    """Yield batches of as many whole lines as fit in `max_bytes`."""
    first = 1
    rest = b""  # What was read but did not fit in the last batch.
    # One byte more than fits shows whether the object goes on.
    while block := rest + stream.read(max_bytes + 1 - len(rest)):
        end = len(block)
        if end > max_bytes:  # Cut it after its last line that fits.
            last_newline = block.rfind(b"\n", 0, max_bytes)
            if last_newline < 0:
                raise _too_large(first, max_bytes)
            end = last_newline + 1
        body = block[:end]
        rest = block[end:]
        count = body.count(b"\n")
        if not body.endswith(b"\n"):
            count += 1
        yield Batch(body, first, count)
        first += count


def _single_lines(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Yield each line that is not blank, with its newline."""
    for batch in batches:
        start = 0
        for number in range(batch.first, batch.first + batch.record_count):
            newline = batch.body.find(b"\n", start)
            end = newline + 1 if newline >= 0 else len(batch.body)
            line = batch.body[start:end]
            if line.strip():
                yield Batch(line, first=number, record_count=1)
            start = end


def _packed(records: Iterable[bytes], max_bytes: int) -> Iterator[Batch]:
    """Yield batches of as many binary records as fit in `max_bytes`."""
    body = bytearray()
    first = 1
    count = 0
    for record in records:
        if len(body) + len(record) > max_bytes:
            yield Batch(bytes(body), first, count)
            body.clear()
            first += count
            count = 0
        body += record
        count += 1
    if count:
        yield Batch(bytes(body), first, count)


def _framed_records(stream: IO[bytes], split_type: SplitType, max_bytes: int) -> Iterator[_Framed]:
    read_record = _read_record_io if split_type is SplitType.RECORD_IO else _read_tf_record
    number = 1
    while start := stream.read(1):
        yield read_record(_RecordReader(stream, start, number, max_bytes))
        number += 1


class _RecordReader:
    """Reads the pieces of one binary record, and keeps it within the limit."""

    def __init__(self, stream: IO[bytes], start: bytes, number: int, max_bytes: int) -> None:
        """Begin record `number`. `start` is its first byte, which was read to see that there is a record."""
        self.number = number
        self.whole = bytearray()
        self._stream = stream
        self._unread = start  # The first call of `read` returns it.
        self._max_bytes = max_bytes

    def read(self, size: int) -> bytes:
        if len(self.whole) + size > self._max_bytes:
            raise _too_large(self.number, self._max_bytes)
        piece = self._unread + self._stream.read(size - len(self._unread))
        self._unread = b""
        if len(piece) < size:
            raise BadRecord(self.number, "The object ends in the middle of it.", "Check SplitType.")
        self.whole += piece
        return piece


def _read_record_io(reader: _RecordReader) -> _Framed:
    parts = []
    while True:
        magic, word = _RECORD_IO_HEADER.unpack(reader.read(_RECORD_IO_HEADER.size))
        if magic != _RECORD_IO_MAGIC:
            raise BadRecord(reader.number, "It does not start as a RecordIO record does.", "Check SplitType.")
        flag, length = divmod(word, 1 << _RECORD_IO_LENGTH_BITS)
        parts.append(reader.read(length))
        reader.read(-length % 4)  # The padding up to a multiple of four bytes.
        if flag in _RECORD_IO_LAST_PARTS:
            # A writer divides a record wherever its content has the magic, and leaves that out.
            return _Framed(bytes(reader.whole), _RECORD_IO_MAGIC.join(parts))


def _read_tf_record(reader: _RecordReader) -> _Framed:
    (length,) = _TF_RECORD_HEADER.unpack(reader.read(_TF_RECORD_HEADER.size))
    content = reader.read(length)
    reader.read(_TF_RECORD_FOOTER_BYTES)
    return _Framed(bytes(reader.whole), content)


def _too_large(number: int, max_bytes: int) -> BadRecord:
    return BadRecord(
        number,
        f"It is larger than MaxPayloadInMB, {max_bytes / MB:g}.",
        "Raise the limit, or check SplitType.",
    )
