"""Reads RecordIO-protobuf, as the SDK's `write_numpy_to_dense_tensor` and `write_spmatrix_to_sparse_tensor` write it.

`recordio.py` describes the format. Of a record's maps, only the name "values" is read. The messages are decoded here,
since generated protobuf code suits only some versions of that library.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy

from _trainshed_readers import recordio
from _trainshed_readers.batch import Array, BadData, Batch, SparseRows, as_float32, in_column_order

_MAX_WIDTH = 1 << 31
_BATCH_ROWS = 4096
# Protobuf's wire types, which say how long a field is. A varint is a number with seven bits in each byte.
_VARINT = 0
_SIZED = 2
_FIXED_BYTES = {1: 8, 5: 4}  # The other two wire types, and their sizes.
_WRITE_AGAIN = "Write the file again with the SDK's write_numpy_to_dense_tensor(file, features, labels)"


class _Tensor(NamedTuple):
    values: Array
    columns: list[int] | None  # None for a dense one.
    width: int


class _Record(NamedTuple):
    place: str  # Names the record in an error, as in "train.rec, record 7".
    features: _Tensor
    label: float


def read_protobuf(stream: IO[bytes], file: str, *, labelled: bool = True) -> Iterator[Batch]:
    """Yield the rows. Raises BadData."""
    rows: list[_Record] = []
    for place, message in _messages(stream, file):
        record = _record(place, message, labelled)
        # A batch has one layout. Whether the batches fit together is for the caller to judge.
        if rows and (len(rows) == _BATCH_ROWS or _dense_width(record) != _dense_width(rows[0])):
            yield _batch(rows, labelled)
            rows = []
        rows.append(record)
    if rows:
        yield _batch(rows, labelled)


def _dense_width(record: _Record) -> int | None:
    """Return the width of a dense record, or None for a sparse one. Sparse rows of any width can share a batch."""
    return record.features.width if record.features.columns is None else None


def _batch(rows: list[_Record], labelled: bool) -> Batch:
    def place_of(row: int) -> str:
        return rows[row].place

    tensors = [row.features for row in rows]
    values = as_float32(numpy.concatenate([tensor.values for tensor in tensors]))
    labels = as_float32([row.label for row in rows]) if labelled else None
    if tensors[0].columns is None:
        return Batch(values.reshape(len(rows), -1), labels, place_of)
    columns = numpy.array([column for tensor in tensors for column in tensor.columns or ()], numpy.int64)
    lengths = numpy.array([len(tensor.values) for tensor in tensors])
    sparse = SparseRows(values, columns, lengths, max(tensor.width for tensor in tensors))
    return Batch(in_column_order(sparse, place_of), labels, place_of)


def _messages(stream: IO[bytes], file: str) -> Iterator[tuple[str, bytes]]:
    """Yield each record's place and content."""
    for number in itertools.count(1):
        place = f"{file}, record {number}"
        header = stream.read(recordio.HEADER.size)
        if not header:
            return
        # A short header is padded, so that a file in another format is told from one that was cut off.
        magic, size = recordio.HEADER.unpack(header.ljust(recordio.HEADER.size, b"\0"))
        if magic != recordio.MAGIC or size >= 1 << recordio.SIZE_BITS:
            fix = "Set the channel's content_type to the file's format" if number == 1 else _WRITE_AGAIN
            raise BadData(place, "this is not the start of a RecordIO record", fix)
        message = stream.read(size)
        if len(header) < recordio.HEADER.size or len(message) < size:
            raise BadData(place, "the file ends within the record", "Upload the whole file again")
        stream.read(recordio.padding(size))
        yield place, message


def _record(place: str, message: bytes, labelled: bool) -> _Record:
    try:
        record = _fields(message)
        features = _tensor(record.get(recordio.FEATURES, []))
        label = _tensor(record.get(recordio.LABEL, []))
    except (ValueError, IndexError):
        raise BadData(place, "the record is damaged", _WRITE_AGAIN) from None
    if features is None or not features.width:
        raise BadData(place, 'the record has no features under the key "values"', _WRITE_AGAIN)
    if not labelled:
        return _Record(place, features, numpy.nan)
    if label is None or len(label.values) != 1:
        raise BadData(place, "the record does not have exactly one label", _WRITE_AGAIN)
    return _Record(place, features, label.values[0])


def _tensor(entries: list[bytes]) -> _Tensor | None:
    """Return the tensor that a map has under the key `values`.

    A map is a list of entries. Each has a key and a Value, and the number of the Value's field tells the tensor's type.
    """
    for entry in map(_fields, entries):
        if entry.get(recordio.ENTRY_KEY) != [b"values"]:
            continue
        for kind, parts in _fields(b"".join(entry.get(recordio.ENTRY_VALUE, []))).items():
            if kind in (recordio.FLOAT32, recordio.FLOAT64, recordio.INT32):
                return _decode_tensor(kind, _fields(b"".join(parts)))
    return None


def _decode_tensor(kind: int, tensor: dict[int, list[bytes]]) -> _Tensor:
    # Joined, the parts of a repeated field read the same whether or not it was packed.
    packed = b"".join(tensor.get(recordio.VALUES, []))
    keys = b"".join(tensor.get(recordio.KEYS, []))
    shape = b"".join(tensor.get(recordio.SHAPE, []))
    values: Array
    if kind == recordio.INT32:
        # A negative number is written with 64 bits, of which the lower 32 are its int32.
        values = numpy.array([number & 0xFFFFFFFF for number in _varints(packed)], numpy.uint32)
        values = values.view(numpy.int32)
    else:
        values = numpy.frombuffer(packed, "<f4" if kind == recordio.FLOAT32 else "<f8")
    is_dense = len(values) > 0 and not keys  # A tensor with no values is a sparse row of zeros.
    if is_dense:
        return _Tensor(values, None, len(values))
    columns = _varints(keys)
    least_width = max(columns, default=-1) + 1
    width = _varints(shape)[0] if shape else least_width
    if len(columns) != len(values) or not least_width <= width < _MAX_WIDTH:
        raise ValueError("The keys do not fit the values or the shape.")
    return _Tensor(values, columns, width)


def _fields(message: bytes) -> dict[int, list[bytes]]:
    """Return the undecoded contents of a message's fields, by their numbers."""
    fields: dict[int, list[bytes]] = {}
    position = 0
    while position < len(message):
        tag, start = _varint(message, position)
        number, wire_type = divmod(tag, 8)
        if wire_type == _SIZED:
            size, start = _varint(message, start)
            position = start + size
        elif wire_type == _VARINT:
            _, position = _varint(message, start)
        elif wire_type in _FIXED_BYTES:
            position = start + _FIXED_BYTES[wire_type]
        else:
            raise ValueError("The wire type is unknown.")
        if position > len(message):
            raise ValueError("A field runs past the message's end.")
        fields.setdefault(number, []).append(message[start:position])
    return fields


def _varints(packed: bytes) -> list[int]:
    numbers = []
    position = 0
    while position < len(packed):
        number, position = _varint(packed, position)
        numbers.append(number)
    return numbers


def _varint(message: bytes, position: int) -> tuple[int, int]:
    """Return the number that starts at this position, and the position after it."""
    number = 0
    for shift in range(0, 70, 7):  # Ten bytes at most. The top bit of each says whether another follows.
        byte = message[position]
        position += 1
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number, position
    raise ValueError("A number is too long.")
