"""Receives the body of an S3 request, and checks it against every hash and length that the client declared.

A client may declare three hashes: Content-MD5, the SHA-256 that it signed in x-amz-content-sha256, and a checksum in
an algorithm of its choice, such as x-amz-checksum-crc32. The MD5 is always computed, since it is the object's ETag.

A body may be aws-chunked, which means cut into chunks that each have a size and perhaps a signature. Then
x-amz-content-sha256 holds a word that starts with STREAMING- and no hash, and the checksum may come in a trailer,
which is a header after the last chunk. A body's content is what is left without that framing.
"""

import asyncio
import hashlib
import re
from collections.abc import AsyncIterator, Callable

from msgspec import Struct

from trainshed.protocol.signatures.sign import UNSIGNED_PAYLOAD
from trainshed.store.objects.blobs import BLOCK_BYTES, UNWRITTEN_BYTES, off_loop
from trainshed.store.objects.records import Checksum
from trainshed.wire.http import body
from trainshed.wire.http.errors import AwsError
from trainshed.wire.s3.bodies import checksums
from trainshed.wire.s3.bodies.chunked import ChunkDecoder
from trainshed.wire.s3.request import S3Request, not_implemented, whole_number

MAX_UPLOAD_BYTES = 5 << 30

_UNSIGNED_CHUNKS = "STREAMING-UNSIGNED-PAYLOAD-TRAILER"
_SIGNED_CHUNKS = ("STREAMING-AWS4-HMAC-SHA256-PAYLOAD", "STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER")
_WORTH_A_SECOND_THREAD_BYTES = 128 << 10
_MAX_PIECES_PER_BLOCK = 1024  # So that a body that comes in tiny pieces cannot make a huge list.
_SHA256_HEX_LENGTH = 64


class Received(Struct, frozen=True):
    """The hashes of a body that has arrived whole."""

    etag: str
    checksum: Checksum | None


class Payload:
    """A request's body.

    Making one checks the headers, so that a bad request is refused before its body is sent.
    """

    def __init__(
        self,
        request: S3Request,
        *,
        limit_bytes: int = MAX_UPLOAD_BYTES,
        algorithm: str | None = None,
        has_own_checksum: bool = True,
    ) -> None:
        """Check the headers.

        `algorithm` names a checksum to compute even if the client sends none. `has_own_checksum` is False for
        CompleteMultipartUpload, whose checksum headers describe the joined object and not this body.
        """
        headers = request.headers
        self._request = request
        self._limit_bytes = limit_bytes
        self._decoder = _decoder(request)
        self.declared_bytes = self._declared_size()
        self._content_md5 = headers.get("content-md5")
        if self._content_md5 is not None and not checksums.is_digest(self._content_md5, "MD5"):
            raise AwsError("InvalidDigest", "Content-MD5 must be the base64 of 16 bytes.")
        self._header_checksum = checksums.declared(headers) if has_own_checksum else None
        self._algorithm = self._pick_algorithm(algorithm, has_own_checksum)

        self._md5 = checksums.hasher("MD5")
        # A client may sign a word, such as UNSIGNED-PAYLOAD, in the place of the hash.
        has_signed_hash = len(request.payload_sha256) == _SHA256_HEX_LENGTH
        self._sha256 = hashlib.sha256() if has_signed_hash else None
        self._checksum_hasher = checksums.hasher(self._algorithm) if self._algorithm else None

    async def receive(self, write: Callable[[bytes], None]) -> Received:
        """Pass the content to `write`, and check it. On an error, the caller must discard what was written.

        While the body is under UNWRITTEN_BYTES, which is as much as the store keeps in memory, `write` is called on the
        event loop, and must not block. From then on it is called in a thread. It is never called after this returns.
        """
        size_bytes = 0
        # The calls in threads for the latest block that needed any. Awaiting one that has ended returns at once.
        working: list[asyncio.Future[None]] = []
        try:
            # `off_loop` starts a call in a thread at once. So while one block is hashed and written, the next is
            # read from the socket.
            async for block in _blocks(body.stream(self._request.http)):
                content = await off_loop(self._decoder.feed, block) if self._decoder else block
                size_bytes += len(content)
                self._check_size(size_bytes)
                # Blocks must be hashed and written in order, so the previous one is finished first.
                for work in working:
                    await work
                if size_bytes < UNWRITTEN_BYTES:
                    self._digest_and_write(content, write)
                else:
                    working = [off_loop(self._digest_and_write, content, write)]
                # The MD5 of a large block is computed in a second thread, beside the other hashes.
                if len(content) < _WORTH_A_SECOND_THREAD_BYTES:
                    self._md5.update(content)
                else:
                    working.append(off_loop(self._md5.update, content))
            for work in working:
                await work
        except Exception:
            # No thread may still be writing when the caller discards what was written.
            await asyncio.gather(*working, return_exceptions=True)
            raise
        return self._verify(size_bytes)

    def _declared_size(self) -> int | None:
        """Return the content's size without any framing, or None if it is not declared. Raises if it is too large."""
        name = "x-amz-decoded-content-length"
        size_bytes = self._request.http.content_length
        if self._decoder is not None:
            text = self._request.headers.get(name)
            size_bytes = None if text is None else whole_number(text, name)
        self._check_size(size_bytes or 0)
        return size_bytes

    def _check_size(self, size_bytes: int) -> None:
        if size_bytes > self._limit_bytes:
            advice = (
                " Upload it in parts, as upload_file does." if self._limit_bytes == MAX_UPLOAD_BYTES else ""
            )
            raise AwsError(
                "EntityTooLarge", f"The body is over the limit of {self._limit_bytes} bytes.{advice}"
            )

    def _pick_algorithm(self, required: str | None, has_own_checksum: bool) -> str | None:
        """Return the algorithm of the checksum to compute: the one that the client sends, or else the required one.

        The client sends its checksum in a trailer or in a header. Raises AwsError if the headers about that are bad,
        or if its algorithm is not the required one.
        """
        sent = None
        trailer = self._request.headers.get("x-amz-trailer")
        if trailer is not None:
            if self._decoder is None or self._header_checksum is not None:
                raise AwsError("InvalidRequest", "x-amz-trailer needs aws-chunked, and no checksum header.")
            sent = checksums.algorithm_named(trailer.strip().lower().removeprefix(checksums.PREFIX))
        elif self._header_checksum is not None:
            sent = self._header_checksum.algorithm
            if not checksums.is_digest(self._header_checksum.value, sent):
                raise AwsError(
                    "InvalidRequest", f"Value for {checksums.PREFIX}{sent.lower()} header is invalid."
                )
        # `http.headers` leaves out the headers that a presigned URL carries in its query.
        elif has_own_checksum and "x-amz-sdk-checksum-algorithm" in self._request.http.headers:
            raise AwsError(
                "InvalidRequest",
                "x-amz-sdk-checksum-algorithm needs the checksum itself, in a header or trailer.",
            )
        if required and sent and sent != required:
            raise AwsError(
                "InvalidRequest",
                f"Checksum Type mismatch occurred: the upload was created with {required}, and the part has"
                f" {sent}. Give each part the same ChecksumAlgorithm as the upload.",
            )
        return sent or required

    def _digest_and_write(self, content: bytes, write: Callable[[bytes], None]) -> None:
        """Feed a block to the hashes other than the MD5, and write it."""
        for hasher in (self._sha256, self._checksum_hasher):
            if hasher is not None:
                hasher.update(content)
        write(content)

    def _verify(self, size_bytes: int) -> Received:
        """Check the whole body's size, hashes and trailers against what the client declared."""
        trailers = self._decoder.finish() if self._decoder else {}
        if self.declared_bytes is not None and self.declared_bytes != size_bytes:
            raise AwsError("IncompleteBody", f"The body has {size_bytes} bytes, not {self.declared_bytes}.")
        if self._sha256 and self._sha256.hexdigest() != self._request.payload_sha256.lower():
            raise AwsError("XAmzContentSHA256Mismatch", "The body does not match x-amz-content-sha256.")
        if self._content_md5 is not None and self._content_md5 != checksums.encode(self._md5.digest()):
            raise checksums.mismatch("Content-MD5")
        announced = self._request.headers.get("x-amz-trailer", "").strip().lower()
        expected_trailers = [announced] if announced else []
        if list(trailers) != expected_trailers:
            raise AwsError("MalformedTrailerError", "The trailers are not those that x-amz-trailer names.")

        actual = None
        if self._algorithm and self._checksum_hasher:
            actual = Checksum(self._algorithm, checksums.encode(self._checksum_hasher.digest()))
        declared = self._header_checksum or checksums.declared(trailers)
        if declared is not None and declared != actual:
            raise checksums.mismatch(declared.algorithm)
        return Received(self._md5.digest().hex(), actual)


def require_length(request: S3Request) -> None:
    """Raise unless the body has a length or a framing. Otherwise it would be stored as an empty object."""
    if "content-length" not in request.headers and "transfer-encoding" not in request.headers:
        raise AwsError("MissingContentLength", "You must provide the Content-Length HTTP header.", 411)


def _decoder(request: S3Request) -> ChunkDecoder | None:
    """Return a decoder if the body is aws-chunked, and else None. Refuses a framing that we do not know."""
    signed_as = request.payload_sha256  # The body's hash, or the word that was signed in its place.
    if signed_as in _SIGNED_CHUNKS:
        return ChunkDecoder(request.chunk_signatures)
    # A presigned URL always signs UNSIGNED-PAYLOAD, and leaves the framing to the header.
    framing = request.headers.get("x-amz-content-sha256", signed_as)
    if framing == _UNSIGNED_CHUNKS:
        return ChunkDecoder(None)
    if framing.startswith("STREAMING-"):
        raise not_implemented(f"{framing} with this kind of signature")
    if signed_as != UNSIGNED_PAYLOAD and not re.fullmatch("[0-9a-fA-F]{64}", signed_as):
        raise AwsError("InvalidArgument", f"x-amz-content-sha256 must be a SHA-256 or {UNSIGNED_PAYLOAD}.")
    return None


async def _blocks(pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Gather what the socket gives into blocks that are worth a trip to a thread."""
    gathered: list[bytes] = []
    size_bytes = 0
    async for piece in pieces:
        gathered.append(piece)
        size_bytes += len(piece)
        if size_bytes >= BLOCK_BYTES or len(gathered) >= _MAX_PIECES_PER_BLOCK:
            block = b"".join(gathered)
            gathered = []
            size_bytes = 0
            yield block
    if gathered:
        yield b"".join(gathered)
