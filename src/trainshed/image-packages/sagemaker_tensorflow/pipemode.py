"""Reads a Pipe mode channel as a TensorFlow dataset.

In Pipe mode, a channel is a series of named pipes, CHANNEL_0, CHANNEL_1 and so on, each of which streams all its data
once. The names and arguments here are those of AWS's package.
"""

from __future__ import annotations

import fcntl
import os
import struct
import time
import warnings
from collections.abc import Iterator
from typing import IO, Any

import tensorflow
from _trainshed_readers import recordio
from _trainshed_stand_ins import job_description

_PIPE_WAIT_S = 120
_TF_RECORD_HEADER = struct.Struct("<QI")  # The content's size, and a checksum of that size.
_CHECKSUM_BYTES = 4
# RecordIO's flag is 0 for a whole record, and 1, 2 or 3 for a first, middle or last part.
_MORE_PARTS_FOLLOW = (1, 2)


class PipeModeDatasetException(Exception):
    pass


def PipeModeDataset(
    channel: str,
    record_format: str = "RecordIO",
    state_dir: str | None = None,
    pipe_dir: str | None = None,
    config_dir: str | None = None,
    benchmark: bool = False,
    benchmark_records_interval: int = 0,
    max_corrupted_records_to_skip: int = 0,
) -> Any:
    """Return a dataset of the channel's records, as strings. Each pass over it reads the next pipe.

    `config_dir` and the arguments after it have no effect here, and a warning says so.
    """
    ignored = {
        "config_dir": config_dir,
        "benchmark": benchmark,
        "benchmark_records_interval": benchmark_records_interval,
        "max_corrupted_records_to_skip": max_corrupted_records_to_skip,
    }
    for name, value in ignored.items():
        if value:
            warnings.warn(f"PipeModeDataset's {name} has no effect under trainshed.", stacklevel=2)
    job = job_description()["facts"]
    if job["input_data_config"].get(channel, {}).get("TrainingInputMode") != "Pipe":
        raise PipeModeDatasetException(f"The job has no channel {channel} in Pipe mode.")
    if record_format not in _READERS:
        raise PipeModeDatasetException(f"record_format must be one of {', '.join(_READERS)}.")
    states = state_dir or os.path.join(os.path.dirname(job["input_dir"]), "pipe_state")
    pipes = pipe_dir or os.path.join(job["input_dir"], "data")
    os.makedirs(states, exist_ok=True)

    def records() -> Iterator[bytes]:
        epoch = _take_epoch(os.path.join(states, channel))
        with _open_pipe(os.path.join(pipes, f"{channel}_{epoch}")) as pipe:
            yield from _READERS[record_format](pipe)

    return tensorflow.data.Dataset.from_generator(records, tensorflow.string, tensorflow.TensorShape([]))


def _take_epoch(counter: str) -> int:
    """Return the number of the next unread pipe. The file `counter` has a byte for each that any process took."""
    with open(counter, "ab", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(b".")
        return file.tell() - 1


def _open_pipe(path: str) -> IO[bytes]:
    deadline = time.monotonic() + _PIPE_WAIT_S
    while not os.path.exists(path):
        if time.monotonic() > deadline:
            raise PipeModeDatasetException(f"{path} did not appear. Is the pipe before it still open?")
        time.sleep(0.01)
    return open(path, "rb")


def _lines(pipe: IO[bytes]) -> Iterator[bytes]:
    for line in pipe:
        yield line.rstrip(b"\n")


def _tf_records(pipe: IO[bytes]) -> Iterator[bytes]:
    """Yield the content of each TFRecord.

    A record is its size, a checksum, its content and another checksum. The checksums are not verified.
    """
    for size, _checksum in _headers(pipe, _TF_RECORD_HEADER):
        yield _exactly(pipe, size + _CHECKSUM_BYTES)[:size]


def _record_io(pipe: IO[bytes]) -> Iterator[bytes]:
    """Yield RecordIO's records, joining those that were written in several parts."""
    record = b""
    for magic, flag_and_size in _headers(pipe, recordio.HEADER):
        if magic != recordio.MAGIC:
            raise PipeModeDatasetException("The channel's data is not RecordIO. Check record_format.")
        flag, size = divmod(flag_and_size, 1 << recordio.SIZE_BITS)
        record += _exactly(pipe, size + recordio.padding(size))[:size]
        if flag not in _MORE_PARTS_FOLLOW:
            yield record
            record = b""


def _headers(pipe: IO[bytes], layout: struct.Struct) -> Iterator[tuple[int, ...]]:
    """Yield the fields of each record's header. The caller reads the record before it asks for the next."""
    while True:
        first_byte = pipe.read(1)
        if not first_byte:
            return
        yield layout.unpack(first_byte + _exactly(pipe, layout.size - 1))


def _exactly(pipe: IO[bytes], size: int) -> bytes:
    content = pipe.read(size)
    if len(content) < size:
        raise PipeModeDatasetException("The channel's data ends in the middle of a record.")
    return content


_READERS = {"RecordIO": _record_io, "TFRecord": _tf_records, "TextLine": _lines}
