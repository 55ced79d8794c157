"""What the readers of CSV and libsvm share: reading a file in blocks of whole lines, and the pattern of a number."""

from __future__ import annotations

import codecs
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy

from _trainshed_readers.batch import BadData

BLOCK_BYTES = 4 << 20
NUMBER = rb"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf|infinity))"
_LONGEST_QUOTE = 40
# By the bytes with which such a file begins: what it is, and what to do about it.
_OTHER_FORMATS = {
    b"PAR1": ("Parquet", 'Set content_type="application/x-parquet" on the channel'),
    b"\x0a\x23\xd7\xce": (
        "RecordIO-protobuf",
        'Set content_type="application/x-recordio-protobuf" on the channel',
    ),
    b"\x1f\x8b": ("compressed with gzip", "Unpack it before you upload it"),
    b"PK\x03\x04": ("a zip archive or a spreadsheet", "Upload the data as plain CSV"),
}


@dataclass
class Block:
    """Whole lines of a file, each of which ends in a line feed."""

    file: str
    first_line: int
    text: bytes

    def lines(self) -> Iterator[tuple[str, bytes]]:
        """Yield the place, such as "a.csv, line 7", and the text of each line that is not blank."""
        start = 0
        number = self.first_line
        while start < len(self.text):
            end = self.text.index(b"\n", start)
            if self.text[start:end].strip():
                yield f"{self.file}, line {number}", self.text[start:end]
            start = end + 1
            number += 1

    def place_of(self, row: int) -> str:
        """Name the line that holds this row, if each line that is not blank holds one."""
        return list(self.lines())[row][0]


def read_blocks(stream: IO[bytes], file: str) -> Iterator[Block]:
    """Yield a text file in blocks, whatever its line endings, and without its byte-order mark."""
    first_line = 1
    rest = b""  # The start of a line that the last chunk cut off.
    for chunk in _utf8_chunks(stream, file):
        text = rest + chunk
        # Cut after the last line ending. A carriage return in the last byte does not count: a line feed may follow.
        end = max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1
        rest = text[end:]
        if end:
            block = Block(file, first_line, _tidied(text[:end]))
            first_line += int(numpy.count_nonzero(numpy.frombuffer(block.text, numpy.uint8) == ord("\n")))
            yield block
    if rest:
        yield Block(file, first_line, _tidied(rest + b"\n"))


def quoted(text: bytes) -> str:
    """Return the start of a text, in quotes, for a message."""
    decoded = text.decode(errors="replace").strip()
    if len(decoded) > _LONGEST_QUOTE:
        decoded = decoded[:_LONGEST_QUOTE] + "..."
    return repr(decoded)


def _utf8_chunks(stream: IO[bytes], file: str) -> Iterator[bytes]:
    """Yield the file in chunks, converted if it is UTF-16. Raises BadData for a known binary format."""
    chunk = stream.read(BLOCK_BYTES)
    for signature, (kind, fix) in _OTHER_FORMATS.items():
        if chunk.startswith(signature):
            raise BadData(file, f"the file is {kind}, and the channel's content type says text", fix)
    utf16: Any = None
    if chunk.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        utf16 = codecs.getincrementaldecoder("utf-16")(errors="replace")
    while chunk:
        yield utf16.decode(chunk).encode() if utf16 else chunk
        chunk = stream.read(BLOCK_BYTES)


def _tidied(text: bytes) -> bytes:
    """Return whole lines with plain line feeds, and without byte-order marks."""
    # Looking for one byte is far quicker than a replacement that finds nothing.
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if codecs.BOM_UTF8[:1] in text:
        # Files that were joined, as in Pipe mode, have a mark at the start of each. The line feed that is put
        # in front for a moment lets the same replacement find a mark on the first line.
        text = (b"\n" + text).replace(b"\n" + codecs.BOM_UTF8, b"\n")[1:]
    return text
