"""The format of the spool, the file to which an agent appends its events and the job's output.

Each entry is a line of JSON. After a `Printed` entry come the bytes that the job printed.
"""

from collections.abc import Iterator

import msgspec

from trainshed.model.data.escapes import plain
from trainshed.model.jobs.events import Printed, SpoolEntry

MAX_OUTPUT_BYTES = 512 * 1024  # In one entry.
REMARK_PREFIX = b"[trainshed] "
_decode = msgspec.json.Decoder(SpoolEntry).decode


def encode_entry(entry: SpoolEntry, payload: bytes = b"") -> bytes:
    return b"".join((msgspec.json.encode(entry), b"\n", payload))


def decode_entries(data: bytes) -> Iterator[tuple[SpoolEntry, bytes, int]]:
    """Yield each whole entry, its payload and the offset after it.

    The payload is the job's output for a `Printed` entry, and is empty for any other. Decoding stops at an entry
    that is not fully written yet, or that a power cut garbled.
    """
    position = 0
    while (newline := data.find(b"\n", position)) >= 0:
        try:
            entry = _decode(data[position:newline])
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return
        payload_bytes = entry.event.size if isinstance(entry.event, Printed) else 0
        position = newline + 1 + payload_bytes
        if payload_bytes < 0 or position > len(data):
            return
        yield entry, data[newline + 1 : position], position


def remark(text: str) -> bytes:
    """Return our own words as lines for a job's log. Control codes are removed, since the text may quote a user."""
    lines = text.encode(errors="backslashreplace").splitlines()
    return b"".join(REMARK_PREFIX + plain(line.decode()).encode() + b"\n" for line in lines)
