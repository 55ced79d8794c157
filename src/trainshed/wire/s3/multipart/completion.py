"""CompleteMultipartUpload, which can be repeated at any moment and then gives the same answer.

A receipt records the result of a completed upload, and is committed together with the object. So a repeat finds
either the receipt, or the untouched parts, which it joins again.

A blob is a file in the store that holds the bytes of an object or of parts. A draft is a blob that is still being
written. If an upload was created with a checksum, that is either of the whole content, or composite, which means
that it is a checksum of the parts' checksums.
"""

import asyncio
import hashlib
from collections.abc import Sequence
from itertools import pairwise
from weakref import WeakValueDictionary
from xml.etree.ElementTree import Element

from aiohttp import web
from msgspec import Struct
from msgspec.structs import replace

from trainshed.store.objects.blobs import Blobs, BlobWriter, off_loop
from trainshed.store.objects.records import (
    MIN_PART_BYTES,
    Checksum,
    Details,
    Part,
    Piece,
    Receipt,
    Upload,
    UploadState,
    joined_etag,
)
from trainshed.wire.http.errors import AwsError
from trainshed.wire.s3 import conditions, linked, metadata
from trainshed.wire.s3.bodies import checksums
from trainshed.wire.s3.bodies.xml_body import malformed_xml, read_xml
from trainshed.wire.s3.multipart.uploads import bucket_and_key, no_such_upload, require_upload
from trainshed.wire.s3.request import MAX_PART_NUMBER, S3Request, quoted, reply_when_done, whole_number

# By the upload's id. A repeat that comes during the join waits here, and then finds the receipt.
_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


class _ListedPart(Struct, frozen=True):
    """A part as the client names it."""

    number: int
    etag: str
    checksums: list[Checksum]


async def complete_upload(request: S3Request) -> web.StreamResponse:
    """Answer CompleteMultipartUpload for an upload that is open, or that has been completed already."""
    upload = require_upload(request, or_state=UploadState.COMPLETED)
    headers = metadata.encryption_headers(upload.details.headers)
    # The request's checksum headers describe the joined object, and not this XML.
    listed = _listed_parts(await read_xml(request, "CompleteMultipartUpload", has_own_checksum=False))
    # A join may take long. `reply_when_done` keeps the client from timing out meanwhile.
    return await reply_when_done(
        request, "CompleteMultipartUploadResult", _complete(request, listed), headers
    )


def _listed_parts(document: Element) -> list[_ListedPart]:
    """Return the parts that the request's XML lists. Raise unless their count and their order are valid."""
    listed = [_listed_part(entry) for entry in document.findall("Part")]
    if not 1 <= len(listed) <= MAX_PART_NUMBER:
        raise malformed_xml(f"it must list 1 to {MAX_PART_NUMBER} parts")
    if any(first.number >= second.number for first, second in pairwise(listed)):
        raise AwsError("InvalidPartOrder", "The list of parts was not in ascending order of PartNumber.")
    return listed


def _listed_part(entry: Element) -> _ListedPart:
    """Read one <Part>. An element in it such as <ChecksumCRC32> gives a checksum with the algorithm CRC32."""
    return _ListedPart(
        number=whole_number(entry.findtext("PartNumber", "").strip(), "PartNumber"),
        etag=entry.findtext("ETag", "").strip().strip('"'),
        checksums=[
            Checksum(child.tag.removeprefix("Checksum"), child.text.strip())
            for child in entry
            if child.tag.startswith("Checksum") and child.text
        ],
    )


async def _complete(request: S3Request, listed: Sequence[_ListedPart]) -> dict[str, object]:
    """Make the object unless an earlier request has made it, and return the elements of the answer."""
    # The receipt keeps this digest, to tell whether a repeat lists the same parts.
    digest = hashlib.sha256(repr([(part.number, part.etag) for part in listed]).encode()).hexdigest()
    async with _locks.setdefault(request.query["uploadId"], asyncio.Lock()):
        # Read it again, since another request may have completed it while we waited.
        upload = require_upload(request, or_state=UploadState.COMPLETED)
        receipt = upload.receipt or await _assemble(request, upload, listed, digest)
    if receipt.part_list_digest != digest:
        raise no_such_upload(request, "The specified upload was completed with another list of parts.")
    await request.objects.durable()
    return {
        "Location": f"{request.http.scheme}://{request.http.host}{request.http.rel_url.raw_path}",
        **bucket_and_key(request),
        "ETag": quoted(receipt.etag),
        **checksums.as_elements(receipt.checksum),
    }


async def _assemble(
    request: S3Request, upload: Upload, listed: Sequence[_ListedPart], digest: str
) -> Receipt:
    """Join the listed parts into the object, and commit it together with the upload's receipt."""
    objects = request.objects
    parts = _match_parts(upload, listed, objects.uploads.parts(upload, limit=MAX_PART_NUMBER))
    size_bytes = sum(part.size for part in parts)
    # The algorithm and the type of checksum that the upload was created with, if any. Its `value` is not used.
    checksum_kind = upload.details.checksum
    _check_headers(request, checksum_kind, size_bytes)
    declared = checksums.declared(request.headers)  # What the client says the whole object's checksum is.
    checksum = checksums.of_parts(checksum_kind, parts) if checksum_kind else None
    etag = joined_etag([part.etag for part in parts])

    # Preconditions such as If-None-Match are checked early, to spare the join.
    conditions.check_write(request)
    with (
        objects.blobs.hold([part.blob for part in parts]),  # Keeps the parts' files from removal meanwhile.
        # Keeps new parts out of the file that these parts may share, so that `is_one_file` stays right.
        objects.shared_files.completing(upload.id, parts) as is_one_file,
        objects.blobs.draft() as draft,
    ):
        await _fill_draft(draft, objects.blobs, parts, is_one_file=is_one_file)
        if declared is not None:
            checksum = checksum or await _checksum_of_draft(objects.blobs, draft, declared.algorithm)
            _check_declared(declared, checksum)
        # These raise if an abort, or another writer, has come during the join.
        require_upload(request)
        conditions.check_write(request)
        details = _details_of_object(upload, parts, checksum)
        receipt = await _commit(request, upload, draft, details, etag=etag, digest=digest)
    # If the object has replaced one of a job's results, note who replaced it.
    request.guard.record_change(upload.bucket, upload.key)
    return receipt


def _match_parts(upload: Upload, listed: Sequence[_ListedPart], uploaded: Sequence[Part]) -> list[Part]:
    """Return the uploaded part for each one that the client lists. Raise if they break S3's rules."""
    by_number = {part.number: part for part in uploaded}
    checksum_kind = upload.details.checksum
    parts = []
    for entry in listed:
        part = by_number.get(entry.number)
        if part is None:
            raise AwsError("InvalidPart", f"Part {entry.number} was not uploaded.")
        if part.etag != entry.etag or any(given != part.checksum for given in entry.checksums):
            raise AwsError("InvalidPart", f"Part {entry.number} was uploaded with another ETag or checksum.")
        if checksum_kind is not None and checksum_kind.composite and not entry.checksums:
            raise AwsError(
                "InvalidRequest",
                f"The upload has a {checksum_kind.algorithm} checksum. The complete request must include"
                f" the checksum for each part. It was missing for part {entry.number}.",
            )
        parts.append(part)
    for part in parts[:-1]:
        if part.size < MIN_PART_BYTES:
            raise AwsError(
                "EntityTooSmall",
                f"Part {part.number} has {part.size} bytes, and all but the last need {MIN_PART_BYTES}.",
            )
    return parts


def _check_headers(request: S3Request, checksum_kind: Checksum | None, size_bytes: int) -> None:
    """Raise if the request's headers state another size, or another type of checksum, than the upload has."""
    name = "x-amz-mp-object-size"
    if name in request.headers and whole_number(request.headers[name], name) != size_bytes:
        raise AwsError("InvalidRequest", f"The parts have {size_bytes} bytes, which is not what {name} says.")
    asked_type = request.headers.get("x-amz-checksum-type")
    if checksum_kind is not None and asked_type not in (None, checksums.type_name(checksum_kind)):
        raise AwsError(
            "BadDigest",
            f"The upload was created with the checksum type {checksums.type_name(checksum_kind)}.",
        )


async def _fill_draft(draft: BlobWriter, blobs: Blobs, parts: Sequence[Part], *, is_one_file: bool) -> None:
    """Give the draft the parts' bytes, in a thread."""
    if is_one_file:  # The parts lie end to end in one blob already, so nothing need be copied.
        await off_loop(draft.link_or_copy, blobs.path(parts[0].blob))
    else:
        await off_loop(_join, draft, blobs, parts)


def _join(draft: BlobWriter, blobs: Blobs, parts: Sequence[Part]) -> None:
    """Copy the parts into the draft, and finish it."""
    for part in parts:
        draft.append(blobs.path(part.blob), range(part.start, part.start + part.size))
    draft.finish()
    size_bytes = sum(part.size for part in parts)
    if draft.size != size_bytes:
        raise OSError(f"The parts' files have {draft.size} bytes, and the index says {size_bytes}.")


async def _checksum_of_draft(blobs: Blobs, draft: BlobWriter, algorithm: str) -> Checksum:
    return await off_loop(checksums.of_file, blobs.path(draft.name), algorithm)


def _check_declared(declared: Checksum, actual: Checksum) -> None:
    """Raise unless the checksum that the client declares for the whole object is the actual one."""
    # A composite checksum ends in its count of parts, as in `BASE64-3`. The client may leave that out.
    spellings = (actual.value, actual.value.partition("-")[0])
    if declared.algorithm != actual.algorithm or declared.value not in spellings:
        raise checksums.mismatch(declared.algorithm)


def _details_of_object(upload: Upload, parts: Sequence[Part], checksum: Checksum | None) -> Details:
    """Return the upload's details with the object's checksum, and with the size and the checksum of each part."""
    has_checksums = upload.details.checksum is not None
    pieces = tuple(Piece(part.size, part.checksum if has_checksums else None) for part in parts)
    return replace(upload.details, checksum=checksum, pieces=pieces)


async def _commit(
    request: S3Request, upload: Upload, draft: BlobWriter, details: Details, *, etag: str, digest: str
) -> Receipt:
    """Make the draft the object, and store and return the upload's receipt."""
    objects = request.objects
    if link := request.link:
        # The bucket is served from a folder or an outside bucket. The object goes there, and not into our store.
        etag = await linked.put(request, link, draft, details)
    receipt = Receipt(part_list_digest=digest, etag=etag, checksum=details.checksum)
    with objects.database.transaction():
        if link is None:
            objects.put(upload.bucket, upload.key, draft, etag=etag, details=details)
        objects.uploads.complete(upload.id, receipt)
    return receipt
