"""The records of buckets, objects and multipart uploads, which the object store hands to the S3 API and to jobs."""

import enum
import hashlib
from collections.abc import Sequence

from msgspec import Struct

MIN_PART_BYTES = 5 << 20  # For every part of a multipart upload but the last.


class Bucket(Struct, frozen=True):
    """One bucket. It is our own, or linked: its objects are then kept outside the home."""

    name: str
    created_at: float
    region: str  # Empty when its maker named none.
    tags: dict[str, str]
    size_bytes: int


class Checksum(Struct, frozen=True, omit_defaults=True):
    """One of S3's additional checksums, of an object or a part."""

    algorithm: str
    value: str  # Base64.
    composite: bool = False  # Taken over the parts' checksums, not over the content.


class Piece(Struct, frozen=True, array_like=True):
    """What an object remembers of one of the parts that it was joined from."""

    size: int
    checksum: Checksum | None


class Details(Struct, frozen=True, omit_defaults=True):
    """What is kept with an object besides its content."""

    headers: dict[str, str] = {}  # HTTP headers, which are sent back to whoever gets the object.
    tags: dict[str, str] = {}
    checksum: Checksum | None = None
    pieces: tuple[Piece, ...] = ()
    # Identifies the conditional request that wrote the object, so that a retry of that request is not refused.
    write_id: str = ""


NO_DETAILS = Details()


class StoredObject(Struct, frozen=True):
    """One object's row in the database."""

    bucket: str
    key: str
    size: int
    etag: str  # Without quotes.
    modified_at: float
    blob: str  # The name of the file with its content: see `blobs.py`.
    details: Details


class UploadState(enum.Enum):
    """Whether a multipart upload still takes parts, or how it ended."""

    OPEN = "open"
    COMPLETED = "completed"
    ABORTED = "aborted"


class Receipt(Struct, frozen=True):
    """The outcome of a completed upload. It outlives the object, so a repeated request gets the same answer."""

    part_list_digest: str  # Tells whether a repeated request lists the same parts.
    etag: str
    checksum: Checksum | None


class Upload(Struct, frozen=True):
    """A multipart upload."""

    id: str  # Sorts by starting time.
    bucket: str
    key: str
    state: UploadState
    started_at: float
    details: Details  # Its checksum has no value yet, and says which kind the object will get.
    receipt: Receipt | None


class Part(Struct, frozen=True):
    """One part of an open multipart upload."""

    number: int
    size: int
    etag: str
    modified_at: float
    blob: str
    checksum: Checksum | None
    # The room for each part in a blob that several parts share (see `shared_files.py`), or 0 in a blob of its own.
    slot_bytes: int

    @property
    def start(self) -> int:
        """The part's offset in its blob."""
        return (self.number - 1) * self.slot_bytes


def joined_etag(etags: Sequence[str]) -> str:
    """Return the ETag that S3 gives an object which was joined from parts with these ETags."""
    digest = hashlib.md5(bytes.fromhex("".join(etags)), usedforsecurity=False)
    return f"{digest.hexdigest()}-{len(etags)}"
