"""Reads, computes and formats the checksums that S3 clients send with an upload, or ask for with a download.

A multipart object's checksum is of one of two types. A composite one is the checksum of its parts' checksums,
and a full-object one is that of all its bytes.
"""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import anycrc

from trainshed.store.objects.blobs import BLOCK_BYTES
from trainshed.store.objects.records import Checksum, Part
from trainshed.wire.http.errors import AwsError
from trainshed.wire.s3.request import not_implemented

PREFIX = "x-amz-checksum-"
# By S3's name for a CRC: anycrc's name for it, and its size in bytes.
CRCS = {"CRC32": ("CRC32", 4), "CRC32C": ("CRC32C", 4), "CRC64NVME": ("CRC64-NVME", 8)}
ALGORITHMS = (*CRCS, "SHA1", "SHA256", "SHA512", "MD5")
# Headers that start with PREFIX but carry no checksum.
_NOT_VALUES = (f"{PREFIX}algorithm", f"{PREFIX}mode", f"{PREFIX}type")


class Hasher(Protocol):
    """What hashlib's objects and our CRCs have in common."""

    def update(self, data: bytes, /) -> None: ...

    def digest(self) -> bytes: ...


def hasher(algorithm: str) -> Hasher:
    return _Crc(algorithm) if algorithm in CRCS else hashlib.new(algorithm.lower(), usedforsecurity=False)


def algorithm_named(name: str) -> str:
    """Return an algorithm's name in upper case, or raise if we do not have it."""
    if name.upper().startswith("XXHASH"):
        raise not_implemented(f"the checksum {name}; use one of {', '.join(ALGORITHMS)}")
    if name.upper() not in ALGORITHMS:
        raise AwsError("InvalidRequest", f"There is no checksum {name}; use one of {', '.join(ALGORITHMS)}.")
    return name.upper()


def declared(headers: Mapping[str, str]) -> Checksum | None:
    """Return the checksum among these headers or trailers, or None."""
    names = [name for name in headers if name.startswith(PREFIX) and name not in _NOT_VALUES]
    if len(names) > 1:
        raise AwsError("InvalidRequest", f"Expecting a single {PREFIX} header, not {', '.join(names)}.")
    if not names:
        return None
    return Checksum(algorithm_named(names[0].removeprefix(PREFIX)), headers[names[0]])


def encode(digest: bytes) -> str:
    return base64.b64encode(digest).decode()


def is_digest(text: str, algorithm: str) -> bool:
    """Return whether `text` is the base64 of a digest of the right length."""
    try:
        return len(base64.b64decode(text, validate=True)) == len(hasher(algorithm).digest())
    except ValueError:
        return False


def mismatch(name: str) -> AwsError:
    return AwsError("BadDigest", f"The {name} you specified did not match the calculated checksum.")


def of_file(path: Path, algorithm: str) -> Checksum:
    """Return the checksum of a file. This blocks."""
    running = hasher(algorithm)
    with path.open("rb", buffering=0) as file:
        while block := file.read(BLOCK_BYTES):
            running.update(block)
    return Checksum(algorithm, encode(running.digest()))


def of_parts(kind: Checksum, parts: Sequence[Part]) -> Checksum:
    """Return a multipart object's checksum, worked out from those of its parts.

    `kind` gives the algorithm and the type, and its value is ignored. All parts' checksums have that algorithm.
    """
    digests = [base64.b64decode(part.checksum.value) for part in parts if part.checksum]
    if kind.composite:
        running = hasher(kind.algorithm)
        running.update(b"".join(digests))
        return Checksum(kind.algorithm, f"{encode(running.digest())}-{len(parts)}", composite=True)
    # Only a CRC can be of the full-object type, because the parts' CRCs combine without reading the bytes again.
    crc = _Crc(kind.algorithm)
    for digest, part in zip(digests, parts, strict=True):
        crc.extend(digest, part.size)
    return Checksum(kind.algorithm, encode(crc.digest()))


def type_name(checksum: Checksum) -> str:
    return "COMPOSITE" if checksum.composite else "FULL_OBJECT"


def as_headers(checksum: Checksum | None, *, with_type: bool = True) -> dict[str, str]:
    """Return a checksum as HTTP headers, such as `x-amz-checksum-crc32` and `x-amz-checksum-type`."""
    if checksum is None:
        return {}
    value = {PREFIX + checksum.algorithm.lower(): checksum.value}
    return {**value, f"{PREFIX}type": type_name(checksum)} if with_type else value


def as_elements(checksum: Checksum | None, *, with_type: bool = True) -> dict[str, str]:
    """Return a checksum as XML elements, such as `ChecksumCRC32` and `ChecksumType`."""
    if checksum is None:
        return {}
    value = {f"Checksum{checksum.algorithm}": checksum.value}
    return {**value, "ChecksumType": type_name(checksum)} if with_type else value


def kind_elements(checksum: Checksum | None) -> dict[str, str]:
    """Return the XML elements that name a checksum's algorithm and type, without its value."""
    return {"ChecksumAlgorithm": checksum.algorithm, "ChecksumType": type_name(checksum)} if checksum else {}


class _Crc:
    """A running CRC, with the methods of hashlib's objects."""

    def __init__(self, algorithm: str) -> None:
        name, self._width_bytes = CRCS[algorithm]
        self._model = _crc_model(name)
        self._value: int = self._model.calc(b"")

    def update(self, data: bytes, /) -> None:
        self._value = self._model.calc(data, self._value)

    def extend(self, digest: bytes, size_bytes: int) -> None:
        """Act as `update` would on content of that size and checksum."""
        if size_bytes:
            self._value = self._model.combine(self._value, int.from_bytes(digest, "big"), size_bytes)

    def digest(self) -> bytes:
        return self._value.to_bytes(self._width_bytes, "big")


@cache
def _crc_model(name: str) -> Any:
    return anycrc.Model(name)
