"""Reads Parquet data for built-in XGBoost. The first column is the label. As on AWS, a pandas index is not a column."""

from __future__ import annotations

import functools
import io
from collections.abc import Iterator
from typing import IO, Any

import numpy

from _trainshed_readers.batch import Array, BadData, Batch, as_float32

_MAGIC = b"PAR1"  # It opens and closes each file.
_FIX_FOR_NON_NUMBERS = (
    "Encode the column as numbers, for example with pandas.get_dummies(dtype=int), or drop it"
)


def read_parquet(stream: IO[bytes], file: str) -> Iterator[Batch]:
    """Yield the rows, a batch for each row group. `file` is the name for messages. Raises BadData."""
    import pyarrow

    rows_before = 0
    try:
        for frame in _row_groups(stream):
            if len(frame):
                yield _batch(frame, file, rows_before)
                rows_before += len(frame)
    except (pyarrow.ArrowException, OSError) as error:
        fix = (
            "Check the channel's content_type, and that the file is whole."
            ' For an image before 1.5, write it with version="1.0" and data_page_version="1.0"'
        )
        # pyarrow's first line, without the "Could not open ... 'SOURCE': " that may start it.
        reason = str(error).partition("\n")[0].rpartition("': ")[2][:100].rstrip(".")
        raise BadData(file, f"the file cannot be read as Parquet ({reason})", fix) from None


def _row_groups(stream: IO[bytes]) -> Iterator[Any]:
    """Yield each row group as a DataFrame."""
    import pyarrow.parquet

    sources = [stream] if stream.seekable() else _files_in_pipe(stream.read())
    for source in sources:
        parquet = pyarrow.parquet.ParquetFile(source)
        for number in range(parquet.num_row_groups):
            yield parquet.read_row_group(number).to_pandas()


def _files_in_pipe(content: bytes) -> Iterator[IO[bytes]]:
    """Yield each of the files that SageMaker's Pipe input mode has joined into one stream.

    One ends and the next begins where `_MAGIC` comes twice in a row.
    """
    start = 0
    while start < len(content):
        joint = content.find(_MAGIC + _MAGIC, start)
        end = joint + len(_MAGIC) if joint >= 0 else len(content)
        yield io.BytesIO(content[start:end])
        start = end


def _place(file: str, rows_before: int, row: int) -> str:
    return f"{file}, row {rows_before + row + 1}"


def _batch(frame: Any, file: str, rows_before: int) -> Batch:
    if frame.shape[1] < 2:
        raise BadData(file, "the file has no features", "Put the label first, and the features after it")
    table = numpy.empty(frame.shape, numpy.float32, order="F")  # Laid out by column, as it is filled.
    for number in range(frame.shape[1]):
        table[:, number] = _numbers(frame.iloc[:, number], file, rows_before)
    place_of = functools.partial(_place, file, rows_before)
    return Batch(
        features=table[:, 1:],
        labels=table[:, 0],
        place_of=place_of,
        column_names=[str(name) for name in frame.columns[1:]],
    )


def _numbers(column: Any, file: str, rows_before: int) -> Array:
    """Return a pandas column as float32, with NaN for what is missing. Raises BadData for any other non-number."""
    if isinstance(column.dtype, numpy.dtype) and column.dtype.kind in "biuf":  # Booleans, integers or floats.
        return as_float32(column.values)
    # Decimals, categories, and numbers that were stored as text or with gaps.
    numbers = numpy.full(len(column), numpy.nan)
    for row, (value, is_missing) in enumerate(zip(column.astype(object), column.isna())):
        if is_missing:
            continue
        try:
            numbers[row] = float(value)
        except (TypeError, ValueError):
            problem = f"the column {column.name!r} holds {str(value)[:40]!r}, which is not a number"
            raise BadData(_place(file, rows_before, row), problem, _FIX_FOR_NON_NUMBERS) from None
    return as_float32(numbers)
