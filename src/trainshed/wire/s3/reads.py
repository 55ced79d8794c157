"""Answers S3's GetObject, HeadObject and GetObjectAttributes.

An object that came from a multipart upload remembers each part's size and checksum as a `Piece`.
"""

import asyncio
import os
from email.utils import formatdate
from typing import IO

from aiohttp import web

from trainshed.store.objects.blobs import BLOCK_BYTES, off_loop
from trainshed.store.objects.records import Checksum, Piece, StoredObject
from trainshed.wire.http.errors import AwsError
from trainshed.wire.s3 import conditions, linked, metadata
from trainshed.wire.s3.bodies import checksums
from trainshed.wire.s3.listing import MAX_PAGE
from trainshed.wire.s3.request import S3Request, quoted, reply, whole_number

# The query parameters with which a reader replaces a header of the response.
OVERRIDES = tuple(f"response-{name}" for name in metadata.CONTENT_HEADERS)

# Up to here, one write of headers and content beats setting up sendfile.
_SMALL_BYTES = 128 << 10


async def get_object(request: S3Request) -> web.StreamResponse:
    """Answer GetObject or HeadObject."""
    stored = await request.require_object(request.bucket, request.key)
    client_has_it = not conditions.check_read(stored, request.headers)
    if client_has_it:
        return web.Response(status=304, headers=_validators(stored))
    span, checksum = _select(request, stored)
    headers = _headers(request, stored, span, checksum)
    status = 200 if span is None else 206
    if span is None:
        span = range(stored.size)
    if request.http.method == "HEAD":
        return web.Response(status=status, headers={**headers, "Content-Length": str(len(span))})
    if request.link:  # The bucket's objects are in a folder or on another S3 service.
        return await linked.send(request, request.link, stored, span, status=status, headers=headers)

    # Opened with no await since the look-up, so a replacement cannot take the file away.
    with request.objects.path(stored).open("rb", buffering=0) as file:
        if os.fstat(file.fileno()).st_size != stored.size:
            raise AwsError(
                "InternalError", "The object's file was changed on the disk. Upload it again.", 500
            )
        if len(span) <= _SMALL_BYTES:
            content = os.pread(file.fileno(), len(span), span.start)
            return web.Response(body=content, status=status, headers=headers)
        response = web.StreamResponse(
            status=status, headers={**headers, "x-amz-request-id": request.request_id}
        )
        response.content_length = len(span)
        await response.prepare(request.http)
        await _send_file(request.http, response, file, span)
    await response.write_eof()
    return response


async def get_object_attributes(request: S3Request) -> web.Response:
    stored = await request.require_object(request.bucket, request.key)
    attributes = {
        "ETag": stored.etag,
        "Checksum": checksums.as_elements(stored.details.checksum) or None,
        "ObjectParts": _parts_page(request, stored) if stored.details.pieces else None,
        "StorageClass": metadata.storage_class(stored.details),
        "ObjectSize": stored.size,
    }
    wanted = {name.strip() for name in request.headers.get("x-amz-object-attributes", "").split(",")}
    if not wanted <= attributes.keys():
        raise AwsError(
            "InvalidArgument", f"x-amz-object-attributes must list some of {', '.join(attributes)}."
        )
    response = reply("GetObjectAttributesResponse", {n: v for n, v in attributes.items() if n in wanted})
    response.headers["Last-Modified"] = _validators(stored)["Last-Modified"]
    return response


async def _send_file(http: web.Request, response: web.StreamResponse, file: IO[bytes], span: range) -> None:
    if http.transport is None or http.transport.is_closing():
        raise ConnectionResetError("The client has gone.")
    if http.secure:
        # The sendfile system call cannot encrypt. asyncio's fallback for TLS is slow, and leaks a connection
        # that breaks during the transfer.
        for offset in span[::BLOCK_BYTES]:
            size_bytes = min(BLOCK_BYTES, span.stop - offset)
            await response.write(await off_loop(os.pread, file.fileno(), size_bytes, offset))
        return
    try:
        await asyncio.get_running_loop().sendfile(http.transport, file, span.start, len(span))
    except TimeoutError:
        raise ConnectionResetError("The client has stopped reading.") from None


def _select(request: S3Request, stored: StoredObject) -> tuple[range | None, Checksum | None]:
    """Return the bytes that were asked for (None for all), and a checksum if it covers exactly those."""
    if "partNumber" in request.query:
        return _select_part(request, stored)
    headers = request.headers
    # If-Range asks for the whole object if the client's version is no longer the current one.
    is_stale = "if-range" in headers and headers["if-range"] not in _validators(stored).values()
    span = None if is_stale else conditions.byte_range(headers.get("range", ""), stored.size)
    if span is None:
        return None, stored.details.checksum
    return span, None


def _select_part(request: S3Request, stored: StoredObject) -> tuple[range | None, Checksum | None]:
    """Return the bytes and the checksum of the part `partNumber`. An object that was put whole has one part."""
    if "range" in request.headers:
        raise AwsError("InvalidRequest", "Cannot specify both Range header and partNumber query parameter.")
    number = request.part_number()
    pieces = stored.details.pieces or (Piece(stored.size, stored.details.checksum),)
    piece = pieces[number - 1] if number <= len(pieces) else None
    # No Content-Range can name an empty part. So that is served only if the whole object is empty.
    if piece is None or (piece.size == 0 and stored.size > 0):
        raise AwsError("InvalidPartNumber", "The requested partnumber is not satisfiable.", 416)
    start = sum(earlier.size for earlier in pieces[: number - 1])
    span = range(start, start + piece.size) if piece.size else None
    return span, piece.checksum


def _headers(
    request: S3Request, stored: StoredObject, span: range | None, checksum: Checksum | None
) -> dict[str, str]:
    headers = {"content-type": "binary/octet-stream", "Accept-Ranges": "bytes"}
    headers |= stored.details.headers | _validators(stored)
    if metadata.storage_class(stored.details) == "STANDARD":
        headers.pop("x-amz-storage-class", None)
    for parameter in OVERRIDES:
        if parameter in request.query:
            metadata.require_fit_for_header(parameter, request.query[parameter])
            headers[parameter.removeprefix("response-")] = request.query[parameter]
    if span is not None:
        headers["Content-Range"] = f"bytes {span.start}-{span.stop - 1}/{stored.size}"
    if "partNumber" in request.query and stored.details.pieces:
        headers["x-amz-mp-parts-count"] = str(len(stored.details.pieces))
    if stored.details.tags:
        headers["x-amz-tagging-count"] = str(len(stored.details.tags))
    if request.headers.get("x-amz-checksum-mode", "").upper() == "ENABLED":
        headers |= checksums.as_headers(checksum, with_type=False)
        if checksum and stored.details.checksum:
            # The type is the whole object's, also when the value is one part's.
            headers["x-amz-checksum-type"] = checksums.type_name(stored.details.checksum)
    return headers


def _validators(stored: StoredObject) -> dict[str, str]:
    """Return the headers by which a client knows this version of the object."""
    return {"ETag": quoted(stored.etag), "Last-Modified": formatdate(int(stored.modified_at), usegmt=True)}


def _parts_page(request: S3Request, stored: StoredObject) -> dict[str, object]:
    """Return the ObjectParts attribute: the number of parts, and a page of them if they have checksums."""
    pieces = stored.details.pieces
    if not any(piece.checksum for piece in pieces):
        return {"PartsCount": len(pieces)}
    after = whole_number(request.headers.get("x-amz-part-number-marker", "0"), "x-amz-part-number-marker")
    asked = whole_number(request.headers.get("x-amz-max-parts", str(MAX_PAGE)), "x-amz-max-parts")
    limit = min(asked, MAX_PAGE)
    page = [
        {"PartNumber": number, "Size": piece.size, **checksums.as_elements(piece.checksum, with_type=False)}
        for number, piece in enumerate(pieces[after : after + limit], start=after + 1)
    ]
    return {
        "PartsCount": len(pieces),
        "PartNumberMarker": after,
        "NextPartNumberMarker": after + len(page),
        "MaxParts": limit,
        "IsTruncated": after + len(page) < len(pieces),
        "Part": page,
    }
