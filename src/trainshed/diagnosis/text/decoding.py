"""Turns a log in any encoding into blocks of UTF-8 whose lines end in LF."""

import codecs
from collections.abc import Iterable, Iterator

BLOCK_BYTES = 1 << 20

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def utf8_blocks(log: str | bytes | Iterable[bytes]) -> Iterator[bytes]:
    """Yield blocks of about BLOCK_BYTES, however the input was divided."""
    decoder: codecs.IncrementalDecoder | None = None
    ends_lines_with_cr = False
    for index, block in enumerate(_regrouped(_chunks(log))):
        if index == 0 and (encoding := _wide_encoding(block)):
            decoder = codecs.getincrementaldecoder(encoding)("replace")
        if decoder:
            block = decoder.decode(block).encode("utf-8", "replace")
        if index == 0:
            block = block.removeprefix(codecs.BOM_UTF8)
            # A progress bar, which has "%|" in it, prints carriage returns that end no line.
            ends_lines_with_cr = b"\n" not in block and b"\r" in block and b"%|" not in block[:200]
        if ends_lines_with_cr and b"\n" in block:
            ends_lines_with_cr = False  # It was a long progress bar after all.
        yield block.replace(b"\r", b"\n") if ends_lines_with_cr else block


def _chunks(log: str | bytes | Iterable[bytes]) -> Iterator[bytes]:
    for chunk in [log] if isinstance(log, str | bytes) else log:
        for start in range(0, len(chunk), BLOCK_BYTES):
            part = chunk[start : start + BLOCK_BYTES]
            yield part.encode("utf-8", "replace") if isinstance(part, str) else part


def _regrouped(chunks: Iterable[bytes]) -> Iterator[bytes]:
    pending = bytearray()
    for chunk in chunks:
        pending += chunk
        if len(pending) >= BLOCK_BYTES:
            yield bytes(pending)
            pending.clear()
    if pending:
        yield bytes(pending)


def _wide_encoding(start: bytes) -> str | None:
    """Return the UTF-16 or UTF-32 encoding of a log that opens with `start`, or None for any other."""
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows as a zero in every other byte. `json.detect_encoding` looks at only four
    # bytes, and so would take a UTF-8 log that opens with a stray zero for UTF-16.
    sample = start[:2048]
    even = sample[0::2].count(0)
    odd = sample[1::2].count(0)
    if max(even, odd) > len(sample) / 4 and min(even, odd) < len(sample) / 40:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None
