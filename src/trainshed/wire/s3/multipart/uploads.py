"""The S3 operations that start a multipart upload, add and list its parts, and abort it.

A part's bytes first go to a draft: space on the disk that no reader sees until `put_part` records it as the part. The
upload is looked up again at that point, since it may have been completed or aborted while the bytes arrived.
"""

import re

from aiohttp import web
from msgspec.structs import replace

from trainshed.store.objects.blobs import off_loop
from trainshed.store.objects.records import Checksum, Upload, UploadState
from trainshed.wire.http.errors import AwsError
from trainshed.wire.http.xml import iso_time
from trainshed.wire.s3 import conditions, metadata
from trainshed.wire.s3.bodies import checksums
from trainshed.wire.s3.bodies.payload import Payload, require_length
from trainshed.wire.s3.copying import copy_range
from trainshed.wire.s3.listing import MAX_PAGE
from trainshed.wire.s3.request import OWNER, S3Request, quoted, reply, reply_when_done
from trainshed.wire.s3.writes import copy_source, require_copyable


async def create_upload(request: S3Request) -> web.Response:
    request.require_bucket()
    kind = _checksum_kind(request)
    details = replace(metadata.details_of(request.headers), checksum=kind)
    conditions.check_storable(request, details)
    upload = request.objects.uploads.start(request.bucket, request.key, details)
    await request.objects.durable()
    response = reply("InitiateMultipartUploadResult", {**bucket_and_key(request), "UploadId": upload.id})
    response.headers.update(metadata.encryption_headers(details.headers))
    if kind is not None:
        response.headers["x-amz-checksum-algorithm"] = kind.algorithm
        response.headers["x-amz-checksum-type"] = checksums.type_name(kind)
    return response


async def upload_part(request: S3Request) -> web.Response:
    objects = request.objects
    number = request.part_number()
    upload = require_upload(request)
    require_length(request)
    payload = Payload(request, algorithm=_algorithm(upload))
    # So that the clean-up does not take an old upload for abandoned while this part is on its way.
    objects.uploads.touch(upload)
    with objects.shared_files.part_writer(upload.id, number, payload.declared_bytes) as draft:
        received = await payload.receive(draft.write)
        await off_loop(draft.finish)
        objects.uploads.put_part(
            require_upload(request), number, draft, etag=received.etag, checksum=received.checksum
        )
    await objects.durable()
    checksum = checksums.as_headers(received.checksum, with_type=False)
    encryption = metadata.encryption_headers(upload.details.headers)
    return web.Response(headers={"ETag": quoted(received.etag), **checksum, **encryption})


async def upload_part_copy(request: S3Request) -> web.StreamResponse:
    """Make a part from a stored object. The answer may start before the copy ends, so that the client keeps waiting."""
    headers = metadata.encryption_headers(require_upload(request).details.headers)
    return await reply_when_done(request, "CopyPartResult", _copy_part(request), headers)


async def list_parts(request: S3Request) -> web.Response:
    upload = require_upload(request)
    after = request.number("part-number-marker", 0)
    limit = min(request.number("max-parts", MAX_PAGE), MAX_PAGE)
    # One part more than the page holds shows whether there is another page.
    parts = request.objects.uploads.parts(upload, after=after, limit=limit + 1)
    page = parts[:limit]
    content = {
        **bucket_and_key(request),
        "UploadId": upload.id,
        "Initiator": OWNER,
        "Owner": OWNER,
        "StorageClass": metadata.storage_class(upload.details),
        **checksums.kind_elements(upload.details.checksum),
        "PartNumberMarker": after,
        "NextPartNumberMarker": page[-1].number if page else after,
        "MaxParts": limit,
        "IsTruncated": limit > 0 and len(parts) > limit,
        "Part": [
            {
                "PartNumber": part.number,
                "LastModified": iso_time(part.modified_at),
                "ETag": quoted(part.etag),
                "Size": part.size,
                **checksums.as_elements(part.checksum, with_type=False),
            }
            for part in page
        ],
    }
    return reply("ListPartsResult", content)


async def abort_upload(request: S3Request) -> web.Response:
    request.objects.uploads.abort(require_upload(request, or_state=UploadState.ABORTED).id)
    await request.objects.durable()
    return web.Response(status=204)


def require_upload(request: S3Request, *, or_state: UploadState | None = None) -> Upload:
    """Return the request's upload if it is open, or else raise NoSuchUpload.

    An upload in `or_state` is accepted too. That lets a client repeat a request, such as an abort, that has succeeded.
    """
    upload = request.objects.uploads.find(request.query["uploadId"])
    if upload is None or (upload.bucket, upload.key) != (request.bucket, request.key):
        request.require_bucket()  # If the bucket is missing too, that is the error to report.
        raise no_such_upload(request, "The specified upload does not exist.")
    if upload.state not in (UploadState.OPEN, or_state):
        raise no_such_upload(request, f"The specified upload was {upload.state.value}.")
    return upload


def no_such_upload(request: S3Request, message: str) -> AwsError:
    return AwsError("NoSuchUpload", message, 404, details={"UploadId": request.query["uploadId"]})


def bucket_and_key(request: S3Request) -> dict[str, str]:
    """Return the answer's Bucket and Key. A key that XML cannot hold is left out, as no client needs it."""
    if re.search("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", request.key):
        return {"Bucket": request.bucket}
    return {"Bucket": request.bucket, "Key": request.key}


def _checksum_kind(request: S3Request) -> Checksum | None:
    """Return the kind of checksum that a new upload asks for, as a Checksum with no value."""
    name = request.headers.get("x-amz-checksum-algorithm")
    type_name = request.headers.get("x-amz-checksum-type")
    if name is None:
        if type_name is not None:
            raise AwsError("InvalidRequest", "x-amz-checksum-type needs x-amz-checksum-algorithm.")
        return None
    algorithm = checksums.algorithm_named(name)
    # A COMPOSITE checksum is taken over the parts' checksums, and a FULL_OBJECT one over the content. The first
    # possible type is the default.
    possible = []
    if algorithm != "CRC64NVME":
        possible.append("COMPOSITE")
    if algorithm in checksums.CRCS:
        possible.append("FULL_OBJECT")
    if type_name not in (None, *possible):
        raise AwsError(
            "InvalidRequest", f"The checksum type for {algorithm} must be {' or '.join(possible)}."
        )
    return Checksum(algorithm, "", composite=(type_name or possible[0]) == "COMPOSITE")


def _algorithm(upload: Upload) -> str | None:
    return upload.details.checksum.algorithm if upload.details.checksum else None


async def _copy_part(request: S3Request) -> dict[str, object]:
    objects = request.objects
    number = request.part_number()
    upload = require_upload(request)
    source = await copy_source(request)
    span = _source_range(request.headers.get("x-amz-copy-source-range"), source.size)
    require_copyable(len(span))
    objects.uploads.touch(upload)
    with objects.shared_files.part_writer(upload.id, number, len(span)) as draft:
        copied = await copy_range(request, source, span, draft, _algorithm(upload))
        part = objects.uploads.put_part(
            require_upload(request), number, draft, etag=copied.etag, checksum=copied.checksum
        )
    await objects.durable()
    return {
        "ETag": quoted(part.etag),
        "LastModified": iso_time(part.modified_at),
        **checksums.as_elements(part.checksum, with_type=False),
    }


def _source_range(header: str | None, size_bytes: int) -> range:
    """Return the offsets to copy: `bytes=0-9` gives range(0, 10), and no header gives the whole source."""
    if header is None:
        return range(size_bytes)
    match = re.fullmatch("bytes=([0-9]{1,18})-([0-9]{1,18})", header)
    if match is None or not int(match[1]) <= int(match[2]) < size_bytes:
        raise AwsError(
            "InvalidArgument",
            f"x-amz-copy-source-range must be bytes=FIRST-LAST, within the source's {size_bytes} bytes.",
        )
    return range(int(match[1]), int(match[2]) + 1)
