"""PutObject, CopyObject, DeleteObject and DeleteObjects.

An object's content is a blob, which is one immutable file. A write goes in these steps:

1. It checks the request's preconditions, such as If-Match, so that a refused write wastes no upload.
2. It writes the content to a draft, which is a new blob that no object names yet. `off_loop` runs the slow parts in
   a thread.
3. `_store` checks the preconditions again, and makes the draft the object.
4. It waits for `durable()`, so that the object is on the disk before the client is answered.

A bucket may be linked to a folder or to a bucket of another store. Then `request.link` is set, and the changes go
there. `request.guard` protects jobs' files: it refuses a change by the wrong key, and notes who changed a result.
"""

import asyncio
import time
from collections.abc import Sequence
from urllib.parse import parse_qs
from xml.etree.ElementTree import Element

from aiohttp import web
from msgspec.structs import replace

from trainshed.model.errors import TrainshedError
from trainshed.store.links.base import LinkedBucket
from trainshed.store.objects.blobs import BlobWriter, off_loop
from trainshed.store.objects.records import Details, StoredObject
from trainshed.wire.http.errors import AwsError, Dialect, as_aws_error
from trainshed.wire.http.xml import iso_time
from trainshed.wire.s3 import conditions, linked, metadata
from trainshed.wire.s3.bodies import checksums
from trainshed.wire.s3.bodies.payload import MAX_UPLOAD_BYTES, Payload, require_length
from trainshed.wire.s3.bodies.xml_body import malformed_xml, read_xml
from trainshed.wire.s3.copying import copy_range
from trainshed.wire.s3.request import (
    S3Request,
    no_such_key,
    not_implemented,
    quoted,
    reply,
    reply_when_done,
    require_null_version,
    require_short_key,
    split_path,
)

_MAX_KEYS_PER_DELETE = 1000


async def put_object(request: S3Request) -> web.Response:
    """Store the request's body as an object, with the headers and tags that are its `Details`."""
    objects = request.objects
    details = metadata.details_of(request.headers)
    require_length(request)
    payload = Payload(request)
    conditions.check_write(request)
    conditions.check_storable(request, details)  # A linked bucket cannot keep every object.
    with objects.blobs.draft() as draft:
        received = await payload.receive(draft.write)
        await off_loop(draft.finish)
        # By the `write_id`, an SDK's retry of a conditional write knows the object for its own.
        details = replace(details, checksum=received.checksum, write_id=conditions.write_id(request))
        etag, _ = await _store(request, request.link, draft, received.etag, details)
    await objects.durable()
    headers = checksums.as_headers(received.checksum) | metadata.encryption_headers(details.headers)
    return web.Response(headers={"ETag": quoted(etag), **headers})


async def copy_object(request: S3Request) -> web.StreamResponse:
    """Copy an object. If that takes long, the answer begins early, so that the client does not time out."""
    headers = metadata.encryption_headers(metadata.details_of(request.headers).headers)
    return await reply_when_done(request, "CopyObjectResult", _copy(request), headers)


async def delete_object(request: S3Request) -> web.Response:
    request.require_bucket()
    _check_delete(request, request.key, request.headers.get("if-match"))
    if request.link:
        await request.link.delete(request.key)
    else:
        request.objects.delete(request.bucket, request.key)
    request.guard.record_change(request.bucket, request.key)
    await request.objects.durable()
    return web.Response(status=204)


async def delete_objects(request: S3Request) -> web.Response:
    """Delete each object that the request lists, and answer with those that were deleted and those that failed."""
    request.require_bucket()
    document = await read_xml(request, "Delete")
    entries = _entries_to_delete(document)
    errors = await _delete_entries(request, entries)
    deleted = []
    failed = []
    for entry, error in zip(entries, errors, strict=True):
        named = {"Key": entry.findtext("Key"), "VersionId": entry.findtext("VersionId")}
        if error is None:
            deleted.append(named)
            request.guard.record_change(request.bucket, entry.findtext("Key", ""))
        else:
            failed.append({**named, "Code": error.code, "Message": error.message})
    await request.objects.durable()
    is_quiet = document.findtext("Quiet", "").strip().lower() == "true"
    return reply("DeleteResult", {"Deleted": None if is_quiet else deleted, "Error": failed})


async def copy_source(request: S3Request) -> StoredObject:
    """Return the object that a copy reads.

    The caller must protect its blob with `blobs.hold` before the next `await`, or another request may delete the file.
    """
    path, _, query = request.headers["x-amz-copy-source"].partition("?")
    bucket, key = split_path(path.removeprefix("/"))
    if not bucket or not key:
        raise AwsError("InvalidArgument", "x-amz-copy-source must be BUCKET/KEY.")
    require_null_version(parse_qs(query).get("versionId", ["null"])[0])
    source = await request.require_object(bucket, key)
    # Where a GET would be answered with 304 Not Modified, a copy fails.
    is_modified = conditions.check_read(source, request.headers, prefix="x-amz-copy-source-")
    if not is_modified:
        raise conditions.precondition_failed("x-amz-copy-source-If-None-Match or -If-Modified-Since")
    return source


def require_copyable(size_bytes: int) -> None:
    if size_bytes > MAX_UPLOAD_BYTES:
        raise AwsError(
            "InvalidRequest",
            f"The specified copy source is larger than the maximum allowable size: {MAX_UPLOAD_BYTES}."
            " Copy it in parts, as boto3's `copy` does.",
        )


async def _copy(request: S3Request) -> dict[str, object]:
    """Make the copy, and return the fields of the CopyObjectResult."""
    objects = request.objects
    source = await copy_source(request)
    require_copyable(source.size)
    details = _details_of_copy(request, source)
    algorithm_name = request.headers.get("x-amz-checksum-algorithm")
    algorithm = None if algorithm_name is None else checksums.algorithm_named(algorithm_name)
    conditions.check_write(request)
    conditions.check_storable(request, details)

    link = request.link  # Read once, so that the draft is stored in the kind of bucket that it was made for.
    with objects.blobs.draft() as draft:
        # Within our own store, the copy can be a hard link to the source's file. If either bucket is linked, the
        # bytes are copied, since a user may edit a linked folder's files.
        if link or objects.links.get(source.bucket):
            copied = await copy_range(request, source, range(source.size), draft, algorithm)
            etag = copied.etag
            # `pieces` lists the parts of a multipart upload. This copy was written in one part.
            details = replace(details, checksum=copied.checksum, pieces=())
        else:
            etag = source.etag
            with objects.blobs.hold([source.blob]):
                if algorithm is not None:
                    checksum = await off_loop(checksums.of_file, objects.path(source), algorithm)
                    details = replace(details, checksum=checksum)
                await off_loop(draft.link_or_copy, objects.path(source))
        etag, modified_at = await _store(request, link, draft, etag, details)
    await objects.durable()
    return {
        "ETag": quoted(etag),
        "LastModified": iso_time(modified_at),
        **checksums.as_elements(details.checksum),
    }


async def _store(
    request: S3Request, link: LinkedBucket | None, draft: BlobWriter, etag: str, details: Details
) -> tuple[str, float]:
    """Make a finished draft the request's object, and return its ETag and time.

    The object goes into `link`, which gives it an ETag of its own, or with None into our own store.
    """
    # Another request may have changed the object while the draft was written.
    conditions.check_write(request)
    if link:
        etag = await linked.put(request, link, draft, details)
        modified_at = time.time()
    else:
        stored = request.objects.put(request.bucket, request.key, draft, etag=etag, details=details)
        modified_at = stored.modified_at
    request.guard.record_change(request.bucket, request.key)
    return etag, modified_at


def _details_of_copy(request: S3Request, source: StoredObject) -> Details:
    """Return the copy's headers and tags. They are the source's, unless the request replaces them."""
    given = metadata.details_of(request.headers)
    if _asks_to_replace(request, "x-amz-metadata-directive"):
        headers = given.headers
    else:
        headers = _inherited_headers(request, source, given)
    tags = given.tags if _asks_to_replace(request, "x-amz-tagging-directive") else source.details.tags
    return replace(source.details, headers=headers, tags=tags, write_id=conditions.write_id(request))


def _inherited_headers(request: S3Request, source: StoredObject, given: Details) -> dict[str, str]:
    """Return the headers of a copy that keeps its source's. Raises if such a copy would change nothing.

    The headers for the storage class, encryption and redirects are never inherited, and come from `given`.
    """
    storage = metadata.storage_headers(given.headers)
    is_onto_itself = (source.bucket, source.key) == (request.bucket, request.key)
    changes_something = bool(storage) or "x-amz-checksum-algorithm" in request.headers
    if is_onto_itself and not changes_something:
        raise AwsError(
            "InvalidRequest",
            "This copy request is illegal because it is trying to copy an object to itself without"
            " changing its metadata, storage class, website redirect location or encryption attributes.",
        )
    inherited = source.details.headers.items()
    return {name: value for name, value in inherited if name not in metadata.STORAGE_HEADERS} | storage


def _asks_to_replace(request: S3Request, directive: str) -> bool:
    choice = request.headers.get(directive, "COPY")
    if choice not in ("COPY", "REPLACE"):
        raise AwsError("InvalidArgument", f"{directive} must be COPY or REPLACE.")
    return choice == "REPLACE"


def _entries_to_delete(document: Element) -> list[Element]:
    """Return the `Object` elements of a DeleteObjects request, or raise if it is malformed."""
    entries = document.findall("Object")
    if 1 <= len(entries) <= _MAX_KEYS_PER_DELETE and all(entry.findtext("Key") for entry in entries):
        return entries
    raise malformed_xml(f"it must name 1 to {_MAX_KEYS_PER_DELETE} objects, each with a Key")


async def _delete_entries(request: S3Request, entries: list[Element]) -> Sequence[AwsError | None]:
    """Delete the entries' objects. Return for each entry its error, or None if it was deleted."""
    if link := request.link:
        link.require_writable()
        return await asyncio.gather(*(_delete_linked(request, link, entry) for entry in entries))
    with request.objects.database.transaction():
        return [_delete_own(request, entry) for entry in entries]


def _delete_own(request: S3Request, entry: Element) -> AwsError | None:
    """Delete one entry of a DeleteObjects request from our own store. Return its error, if it has one."""
    try:
        request.objects.delete(request.bucket, _key_to_delete(request, entry))
    except TrainshedError as error:
        return as_aws_error(error, Dialect.S3, request.request_id)
    return None


async def _delete_linked(request: S3Request, link: LinkedBucket, entry: Element) -> AwsError | None:
    """Do as `_delete_own` does, in a linked bucket."""
    try:
        await link.delete(_key_to_delete(request, entry))
    except TrainshedError as error:
        return as_aws_error(error, Dialect.S3, request.request_id)
    return None


def _key_to_delete(request: S3Request, entry: Element) -> str:
    """Return the key in an entry of a DeleteObjects request. Raises if that object must not be deleted."""
    require_null_version(entry.findtext("VersionId"))
    if entry.find("Size") is not None or entry.find("LastModifiedTime") is not None:
        raise not_implemented("deleting on the condition of a size or a time")
    key = entry.findtext("Key", "")
    require_short_key(key)
    request.guard.require_change(request.bucket, key)
    _check_delete(request, key, entry.findtext("ETag"))
    return key


def _check_delete(request: S3Request, key: str, wanted_etag: str | None) -> None:
    """Raise if the delete is conditional on an ETag, and the object does not have that."""
    if wanted_etag is None:
        return
    if request.link:
        raise not_implemented("conditional deletes in a linked bucket")
    current = request.objects.find(request.bucket, key)
    if current is None:
        if request.is_retry:  # The SDK's first try may have deleted the object.
            return
        raise no_such_key(key)
    if not conditions.etag_matches(wanted_etag, current):
        raise conditions.precondition_failed("If-Match")
