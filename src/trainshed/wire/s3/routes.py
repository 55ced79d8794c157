"""Picks the S3 operation from a request's method, path and query, and runs it.

A parameter that the operation does not know is refused, never guessed at.
"""

from collections.abc import Awaitable, Callable

from aiohttp import web
from msgspec import Struct

from trainshed.protocol.signatures import verify as sigv4
from trainshed.service.access import Access
from trainshed.service.results.ownership import ObjectGuard
from trainshed.store.objects.object_store import Objects
from trainshed.wire.http.errors import AwsError
from trainshed.wire.s3 import buckets, linked, listing, metadata, reads, tagging, writes
from trainshed.wire.s3.multipart import completion
from trainshed.wire.s3.multipart import uploads as multipart
from trainshed.wire.s3.request import S3Request, not_implemented, require_null_version, split_path


class _Route(Struct, frozen=True):
    name: str  # AWS's name for the operation, which the manual lists.
    operation: Callable[[S3Request], Awaitable[web.StreamResponse]]
    needs: tuple[str, ...] = ()  # The query parameters that choose this operation.
    takes: tuple[str, ...] = ()  # Its optional ones.


_LISTING = ("prefix", "delimiter", "encoding-type")
_READING = ("partNumber", "versionId", *reads.OVERRIDES)
_PART = ("uploadId", "partNumber")
_VERSION = ("versionId",)
# A URL that is presigned with Signature Version 2 may have these. Those of version 4 start with X-.
_SIGNATURE_PARAMETERS = ("AWSAccessKeyId", "Signature", "Expires", "content-md5", "content-type")

# The routes by HTTP method and by what the path names: the "service" (/), a "bucket" or an "object". A PUT that has
# the header x-amz-copy-source counts as PUT-COPY. The first route that fits the query's parameters is taken.
ROUTES = {
    ("GET", "service"): [
        _Route(
            "ListBuckets",
            buckets.list_buckets,
            takes=("prefix", "max-buckets", "continuation-token", "bucket-region"),
        )
    ],
    ("HEAD", "bucket"): [_Route("HeadBucket", buckets.head_bucket)],
    ("GET", "bucket"): [
        _Route(
            "ListObjectsV2",
            listing.list_objects_v2,
            needs=("list-type",),
            takes=(*_LISTING, "max-keys", "continuation-token", "start-after", "fetch-owner"),
        ),
        _Route("ListObjects", listing.list_objects, takes=(*_LISTING, "max-keys", "marker")),
        _Route(
            "ListObjectVersions",
            listing.list_object_versions,
            needs=("versions",),
            takes=(*_LISTING, "max-keys", "key-marker", "version-id-marker"),
        ),
        _Route(
            "ListMultipartUploads",
            listing.list_multipart_uploads,
            needs=("uploads",),
            takes=(*_LISTING, "max-uploads", "key-marker", "upload-id-marker"),
        ),
        _Route("GetBucketLocation", buckets.get_bucket_location, needs=("location",)),
        _Route("GetBucketVersioning", buckets.get_bucket_versioning, needs=("versioning",)),
        _Route("GetBucketTagging", tagging.get_tags, needs=("tagging",)),
    ],
    ("PUT", "bucket"): [
        _Route("CreateBucket", buckets.create_bucket),
        _Route("PutBucketTagging", tagging.put_tags, needs=("tagging",)),
    ],
    ("POST", "bucket"): [_Route("DeleteObjects", writes.delete_objects, needs=("delete",))],
    ("DELETE", "bucket"): [
        _Route("DeleteBucket", buckets.delete_bucket),
        _Route("DeleteBucketTagging", tagging.delete_tags, needs=("tagging",)),
    ],
    ("HEAD", "object"): [_Route("HeadObject", reads.get_object, takes=_READING)],
    ("GET", "object"): [
        _Route("GetObject", reads.get_object, takes=_READING),
        _Route(
            "ListParts", multipart.list_parts, needs=("uploadId",), takes=("max-parts", "part-number-marker")
        ),
        _Route("GetObjectTagging", tagging.get_tags, needs=("tagging",), takes=_VERSION),
        _Route("GetObjectAttributes", reads.get_object_attributes, needs=("attributes",), takes=_VERSION),
    ],
    ("PUT", "object"): [
        _Route("PutObject", writes.put_object),
        _Route("UploadPart", multipart.upload_part, needs=_PART),
        _Route("PutObjectTagging", tagging.put_tags, needs=("tagging",), takes=_VERSION),
    ],
    ("PUT-COPY", "object"): [
        _Route("CopyObject", writes.copy_object),
        _Route("UploadPartCopy", multipart.upload_part_copy, needs=_PART),
    ],
    ("POST", "object"): [
        _Route("CreateMultipartUpload", multipart.create_upload, needs=("uploads",)),
        _Route("CompleteMultipartUpload", completion.complete_upload, needs=("uploadId",)),
    ],
    ("DELETE", "object"): [
        _Route("DeleteObject", writes.delete_object, takes=_VERSION),
        _Route("AbortMultipartUpload", multipart.abort_upload, needs=("uploadId",)),
        _Route("DeleteObjectTagging", tagging.delete_tags, needs=("tagging",), takes=_VERSION),
    ],
}


def access_of(method: str) -> Access:
    """Return the access class of the requests that have this HTTP method."""
    return Access.ANY_KEY if method in ("GET", "HEAD") else Access.WRITE_OBJECTS


async def handle(
    objects: Objects,
    http: web.Request,
    message: sigv4.Message,
    *,
    guard: ObjectGuard,
    payload_sha256: str,
    chunk_signatures: sigv4.ChunkSignatures,
    default_region: str,
    request_id: str,
) -> web.StreamResponse:
    """Answer a request whose signature has been checked. Its body has not been read."""
    bucket, key = split_path(message.url_path.removeprefix("/"))
    if key and not bucket:
        raise AwsError("InvalidURI", "The path must be /BUCKET/KEY.")
    request = S3Request(
        http=http,
        objects=objects,
        guard=guard,
        bucket=bucket,
        key=key,
        query=dict(message.query),
        headers={**sigv4.headers_in_query(message), **message.headers},
        payload_sha256=payload_sha256,
        chunk_signatures=chunk_signatures,
        default_region=default_region,
        request_id=request_id,
    )
    route = _pick(request)
    metadata.refuse_unsupported(request.headers)
    require_null_version(request.query.get("versionId"))
    if key and http.method not in ("GET", "HEAD"):
        guard.require_change(bucket, key)
    if request.link is None:  # The bucket is in our own store, and not in a folder or on another S3 service.
        return await route.operation(request)
    # A linked bucket may be slow, so the client is sent "100 Continue" now and then to keep it waiting.
    async with linked.sending_interim_answers(request):
        return await route.operation(request)


def _pick(request: S3Request) -> _Route:
    """Return the first route whose needs the query meets, and that knows all of its parameters. Raises if none does."""
    method = request.http.method
    verb = "PUT-COPY" if method == "PUT" and "x-amz-copy-source" in request.headers else method
    if request.key:
        target = "object"
    elif request.bucket:
        target = "bucket"
    else:
        target = "service"
    # The signature's parameters, and those that start with x-, such as x-id, have no part in the choice.
    given = {name for name in request.query if name not in _SIGNATURE_PARAMETERS and name[:2].lower() != "x-"}
    for route in ROUTES.get((verb, target), []):
        if given.issuperset(route.needs) and given.issubset(route.needs + route.takes):
            return route
    parameters = f" with ?{'&'.join(sorted(given))}" if given else ""
    raise not_implemented(f"{verb} on the {target}{parameters}")
