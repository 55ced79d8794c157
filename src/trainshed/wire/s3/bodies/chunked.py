"""Takes off the aws-chunked framing, in which a client streams a body and then sends its checksum.

Each chunk is a line with its size in hexadecimal and perhaps a signature, then its data, then a line break. A
chunk of size 0 ends the data. After it come the trailers, which are lines like headers. This is the body "hello":

    5
    hello
    0
    x-amz-checksum-crc32:NhCmhg==
"""

import enum
import hashlib
import re

from trainshed.protocol.signatures.verify import ChunkSignatures
from trainshed.wire.http.errors import AwsError

_MAX_LINE_BYTES = 1024
_MAX_TRAILERS = 8
# The line before each chunk: its size in hexadecimal, and its signature if it has one.
_SIZE_LINE = re.compile(r"([0-9a-fA-F]{1,16})(?:;chunk-signature=([0-9a-f]{64}))?")


class _Expect(enum.Enum):
    """What comes next in the body."""

    SIZE = enum.auto()
    DATA = enum.auto()
    END_OF_DATA = enum.auto()  # The line break after a chunk's data.
    TRAILERS = enum.auto()


class ChunkDecoder:
    """Decodes one body as it arrives.

    What `feed` returns is to be trusted only once `finish` has returned.
    """

    def __init__(self, signatures: ChunkSignatures | None) -> None:
        self._signatures = signatures  # None if the chunks are not signed.
        self._expect = _Expect.SIZE
        self._line = b""  # The start of a line whose end has not arrived yet.
        # Of the current chunk: how much data is still to come, its signature, and the hash of its data so far.
        self._left_bytes = 0
        self._signature = ""
        self._sha256 = hashlib.sha256()
        self._trailer_lines: list[str] = []

    def feed(self, framed: bytes) -> bytes:
        """Return the content in the next bytes of the body. At most one line is held back."""
        view = memoryview(framed)
        content = []
        position = 0
        while position < len(framed):
            if self._expect is _Expect.DATA:
                data = view[position : position + self._left_bytes]
                content.append(data)
                position += len(data)
                self._take_data(data)
                continue
            line_feed = framed.find(b"\n", position)
            end = len(framed) if line_feed == -1 else line_feed + 1
            if len(self._line) + end - position > _MAX_LINE_BYTES:
                raise _malformed("a line is too long")
            self._line += framed[position:end]
            position = end
            if self._line.endswith(b"\n"):
                line = self._line
                self._line = b""
                self._take_line(line.decode("latin-1").removesuffix("\n").removesuffix("\r"))
        return b"".join(content)

    def finish(self) -> dict[str, str]:
        """Check that the body was whole, and return its trailers."""
        if self._expect is not _Expect.TRAILERS or self._line:
            raise _malformed("it ends early")
        pairs = [line.partition(":") for line in self._trailer_lines if line]
        if not all(colon for _, colon, _ in pairs):
            raise _malformed("a trailer has no colon")
        trailers = {name.strip().lower(): value.strip() for name, _, value in pairs}
        signature = trailers.pop("x-amz-trailer-signature", "")
        if self._signatures is not None and trailers:
            signed = "".join(f"{name}:{value}\n" for name, value in sorted(trailers.items()))
            self._signatures.check_trailer(hashlib.sha256(signed.encode()).hexdigest(), signature)
        return trailers

    def _take_data(self, data: memoryview) -> None:
        self._left_bytes -= len(data)
        if self._signatures is not None:
            self._sha256.update(data)
        if not self._left_bytes:
            self._end_chunk(then=_Expect.END_OF_DATA)

    def _take_line(self, line: str) -> None:
        if self._expect is _Expect.TRAILERS:
            self._trailer_lines.append(line)
            if len(self._trailer_lines) > _MAX_TRAILERS:
                raise _malformed("it goes on after the last chunk")
        elif self._expect is _Expect.END_OF_DATA:
            if line:
                raise _malformed("a chunk is longer than its size")
            self._expect = _Expect.SIZE
        else:
            match = _SIZE_LINE.fullmatch(line)
            if match is None:
                raise _malformed("a chunk does not start with its size")
            self._left_bytes = int(match[1], 16)
            self._signature = match[2] or ""
            self._expect = _Expect.DATA
            if not self._left_bytes:
                self._end_chunk(then=_Expect.TRAILERS)

    def _end_chunk(self, then: _Expect) -> None:
        if self._signatures is not None:
            self._signatures.check_chunk(self._sha256.hexdigest(), self._signature)
            self._sha256 = hashlib.sha256()
        self._expect = then


def _malformed(problem: str) -> AwsError:
    return AwsError("IncompleteBody", f"The aws-chunked body is malformed: {problem}.")
