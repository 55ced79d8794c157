"""Turns a log in any encoding, gzipped or not, into blocks of UTF-8 whose lines end in LF."""

import codecs
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain

from trainshed.model.errors import TrainshedError

BLOCK_BYTES = 1 << 20

_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_FORMAT = 16 + zlib.MAX_WBITS  # Adding 16 tells zlib to expect gzip's header and trailer.
_MAX_UNPACKED_BYTES = 4 << 30  # A small upload must not keep the service busy for long.
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive, or a document of Excel or Word",
    b"%PDF-": "a PDF",
    b"\x89PNG": "a picture",
    b"\xff\xd8\xff": "a picture",
    b"BZh91AY": "packed with bzip2",
    b"\xfd7zXZ": "packed with xz",
    b"\x28\xb5\x2f\xfd": "packed with zstd",
}
# Byte order marks. That of UTF-32 starts like that of UTF-16, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def unpacked(log: str | bytes | Iterable[bytes]) -> Iterator[bytes]:
    """Return a file's bytes, unpacked if it is gzipped. Raises TrainshedError if it is known not to be text."""
    blocks = _regrouped(_chunks(log))
    first = next(blocks, b"")
    for magic, kind in _NOT_TEXT.items():
        if first.startswith(magic):
            raise TrainshedError(f"The file is {kind}.", "Give the log as text, CSV or JSON, gzipped or not.")
    blocks = chain([first], blocks)
    return _gunzipped(blocks) if first.startswith(_GZIP_MAGIC) else blocks


def utf8_blocks(log: str | bytes | Iterable[bytes]) -> Iterator[bytes]:
    """Yield the log as UTF-8, in blocks of about BLOCK_BYTES, however the input was divided.

    The first block tells the encoding. If it has carriage returns and no line feed, those are taken for the ends of
    lines and become line feeds, until a block with a real line feed comes.
    """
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


def _gunzipped(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Yield what one gzip file holds, or several that were joined, as CloudWatch's exports to S3 often are."""
    member = zlib.decompressobj(_GZIP_FORMAT)  # Unpacks one of the joined files, which gzip calls members.
    size = 0
    for packed in blocks:
        while packed:
            if member.eof:
                member = zlib.decompressobj(_GZIP_FORMAT)
            try:
                block = member.decompress(packed, BLOCK_BYTES)
            except zlib.error as error:
                raise TrainshedError(f"Cannot unpack the file: {error}.", "Download it again.") from None
            size += len(block)
            if size > _MAX_UNPACKED_BYTES:
                raise TrainshedError(
                    f"The file unpacks to over {_MAX_UNPACKED_BYTES >> 30} GiB.",
                    "Run `zcat FILE | trainshed why -`, which reads any size.",
                )
            yield block
            packed = member.unused_data if member.eof else member.unconsumed_tail
    if not member.eof:
        raise TrainshedError("Cannot unpack the file: it is cut off.", "Download it again.")


def _chunks(log: str | bytes | Iterable[bytes]) -> Iterator[bytes]:
    """Yield the log as bytes, in parts of at most BLOCK_BYTES bytes or characters."""
    for chunk in [log] if isinstance(log, str | bytes) else log:
        for start in range(0, len(chunk), BLOCK_BYTES):
            part = chunk[start : start + BLOCK_BYTES]
            yield part.encode("utf-8", "replace") if isinstance(part, str) else part


def _regrouped(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Join small chunks, so that every block but the last has at least BLOCK_BYTES."""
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
